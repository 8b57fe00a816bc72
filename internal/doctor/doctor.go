// Package doctor finds the parts of an Envoy configuration that break idemgate's guarantees.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/policy"
)

// Options holds the inputs that an Envoy configuration does not contain.
type Options struct {
	// ProcessorSettings is the settings document of "idemgate serve". An ext_proc filter requires it.
	ProcessorSettings []byte
	// Policies replaces the policy path in the settings. If it is nil and that path does not exist,
	// every route is treated as guarded.
	Policies *policy.Set
	// Directory is the base of a relative policy path. The default is the working directory.
	Directory string
}

// Finding is one misconfiguration.
type Finding struct {
	// Line is the 1-based line to change.
	Line int
	// Listener is empty if the finding concerns the whole configuration.
	Listener string
	// Route is empty if the finding concerns the whole listener.
	Route   string
	Message string
}

func (f Finding) String() string {
	var location string
	if f.Listener != "" {
		location = fmt.Sprintf("listener %q: ", f.Listener)
	}
	if f.Route != "" {
		location += fmt.Sprintf("route %q: ", f.Route)
	}
	return fmt.Sprintf("%d: %s%s", f.Line, location, f.Message)
}

// Check returns the findings for a bootstrap or a /config_dump, in YAML or JSON, ordered by line.
// It returns an error only if config is neither.
func Check(config []byte, options Options) ([]Finding, error) {
	root, err := parseDocument(config)
	if err != nil {
		return nil, err
	}
	resources, err := loadConfig(root)
	if err != nil {
		return nil, err
	}
	c := &checker{envoyConfig: resources, options: options, reported: map[Finding]bool{}}
	for _, listener := range c.listeners {
		c.chains = append(c.chains, c.loadChains(listener)...)
	}
	c.checkAll(root)
	slices.SortStableFunc(c.findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return c.findings, nil
}

type checker struct {
	*envoyConfig
	options  Options
	chains   []*chain
	findings []Finding
	// reported removes duplicates: Istio repeats one connection manager in several filter chains.
	reported map[Finding]bool
}

func (c *checker) checkAll(root *node) {
	found := false
	for _, ch := range c.chains {
		var instances []*instance
		for index, f := range ch.filters {
			if c.isIdemgate(f) {
				instances = append(instances, c.loadInstance(ch, index))
			} else if nested := f.config.find(isNestedIdemgate); nested != nil {
				found = true
				c.report(ch, nil, nested, "idemgate is inside filter %q, whose matcher can skip it; list it directly in http_filters", f.name)
			}
		}
		for _, in := range instances {
			found = true
			in.check(instances)
		}
	}
	for _, update := range c.rejectedUpdates {
		if !found || strings.Contains(update.details.text(), "idemgate") || c.hasIdemgate(update.listener) {
			c.add(Finding{Line: update.details.line, Listener: update.listener,
				Message: fmt.Sprintf("Envoy rejected the last update of this listener: %q", update.details.text())})
		}
	}
	if !found {
		c.add(Finding{Line: root.line, Message: "no listener has the idemgate filter; if a control plane supplies the listeners, check Envoy's /config_dump"})
	}
}

func (c *checker) hasIdemgate(listenerName string) bool {
	return slices.ContainsFunc(c.chains, func(ch *chain) bool {
		return ch.listenerName() == listenerName && slices.ContainsFunc(ch.filters, c.isIdemgate)
	})
}

// report adds a finding at the line of position. The route may be nil.
func (c *checker) report(ch *chain, r *route, position *node, format string, args ...any) {
	finding := Finding{Line: cmp.Or(position, ch.manager, ch.listener).line, Listener: ch.listenerName(), Message: fmt.Sprintf(format, args...)}
	if r != nil {
		finding.Route = r.String()
	}
	c.add(finding)
}

func (c *checker) add(finding Finding) {
	if !c.reported[finding] {
		c.reported[finding] = true
		c.findings = append(c.findings, finding)
	}
}
