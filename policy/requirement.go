package policy

import (
	"cmp"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
)

// The apiVersion and kind of a requirement's manifest.
const (
	RequirementAPIVersion = "idemgate.io/v1alpha1"
	RequirementKind       = "IdempotencyRequirement"
)

const maxRules = 100

// Requirement is a platform's minimum for the policies of some namespaces.
type Requirement struct {
	Name string
	// WarnOnly is action: Warn.
	WarnOnly   bool
	Rules      []Rule
	Exemptions []Exemption
}

// Rule is the minimum for the requests that Pattern matches.
type Rule struct {
	Pattern Pattern
	// Hosts is empty if the rule applies to every host.
	Hosts []string
	// Mode is Enforce or Observe. Enforce also requires enforcePercent: 100 and failurePolicy: Fail.
	Mode         Mode
	KeyRequired  bool
	MinRetention time.Duration
}

// Exemption suspends a requirement in one namespace until Expires.
type Exemption struct {
	Namespace string
	// Policy and Route restrict the exemption, if they are set. Policy is a policy document's name.
	Policy, Route string
	Reason        string
	Expires       time.Time
}

// IsExpired reports whether the exemption no longer applies at now.
func (e *Exemption) IsExpired(now time.Time) bool { return !now.Before(e.Expires) }

// ParseRequirements parses one or more IdempotencyRequirement manifests. name identifies data in errors.
// It does not interpret spec.namespaceSelector.
func ParseRequirements(name string, data []byte) ([]*Requirement, error) {
	var report strict.Report
	var requirements []*Requirement
	for _, value := range report.Documents(name, data) {
		requirements = append(requirements, readRequirement(value))
	}
	if len(requirements) == 0 && report.Count() == 0 {
		report.Add(strict.Position{File: name}.Errorf("contains no requirement"))
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	return requirements, nil
}

func readRequirement(value strict.Value) *Requirement {
	root := value.Object("apiVersion", "kind", "metadata", "spec", "status")
	root.Require("apiVersion", "write apiVersion: "+RequirementAPIVersion).Choice(RequirementAPIVersion)
	root.Require("kind", "write kind: "+RequirementKind).Choice(RequirementKind)
	spec := root.Require("spec", "list the rules under spec.rules").Object("namespaceSelector", "action", "rules", "exemptions")
	requirement := &Requirement{WarnOnly: spec.Get("action").Choice("Deny", "Warn") == "Warn"}
	for _, member := range root.Require("metadata", "write metadata: {name: NAME}").Members() {
		if member.Name == "name" {
			requirement.Name, _ = member.Text()
		}
	}
	rules := spec.Require("rules", `write rules: [{match: "POST /payments/{rest...}"}]`)
	items := rules.Items()
	if rules.IsList() && (len(items) == 0 || len(items) > maxRules) {
		rules.Errorf("expected 1 to %d rules, found %d", maxRules, len(items))
	}
	for _, item := range items {
		requirement.Rules = append(requirement.Rules, readRule(item))
	}
	for _, item := range spec.Get("exemptions").Items() {
		requirement.Exemptions = append(requirement.Exemptions, readExemption(item))
	}
	return requirement
}

func readRule(value strict.Value) Rule {
	fields := value.Object("match", "hosts", "mode", "key", "minRetention")
	var hosts document
	hosts.readHosts(fields.Get("hosts"))
	rule := Rule{
		Hosts:        hosts.hosts,
		Mode:         cmp.Or(Mode(fields.Get("mode").Choice(string(Enforce), string(Observe))), Enforce),
		KeyRequired:  fields.Get("key").Choice("optional", "required") == "required",
		MinRetention: fields.Get("minRetention").Duration(0, 0, 365*strict.Day),
	}
	match := fields.Require("match", matchField.missingHint)
	if text, ok := match.Text(); ok {
		var err error
		if rule.Pattern, err = ParsePattern(text); err != nil {
			match.Errorf("%v", err)
		}
	}
	return rule
}

func readExemption(value strict.Value) Exemption {
	fields := value.Object("namespace", "policy", "route", "reason", "expires")
	// An empty policy or route would widen the exemption.
	readText := func(value strict.Value) string {
		text, ok := value.Text()
		if ok && text == "" {
			value.Errorf("must not be empty")
		}
		return text
	}
	exemption := Exemption{
		Namespace: readText(fields.Require("namespace", "name the Kubernetes namespace")),
		Policy:    readText(fields.Get("policy")),
		Route:     readText(fields.Get("route")),
		Reason:    readText(fields.Require("reason", "state why the exemption is needed")),
	}
	expires := fields.Require("expires", "write a time such as 2027-03-01T00:00:00Z")
	if text, ok := expires.Text(); ok {
		var err error
		if exemption.Expires, err = time.Parse(time.RFC3339, text); err != nil {
			expires.Errorf("expected a time such as 2027-03-01T00:00:00Z, found %s", strict.Quote(text))
		}
	}
	return exemption
}
