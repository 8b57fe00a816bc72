package doctor

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/policy"
)

const (
	moduleType    = "DynamicModuleFilter"
	processorType = "ExternalProcessor"
)

// instance is one idemgate filter in one chain.
type instance struct {
	*checker
	chain  *chain
	filter *filter
	// index is the position of filter in chain.filters.
	index int
	// settings is nil if they are missing or invalid; settingsNode is where they are written.
	settings     *settings.Settings
	settingsNode *node
	// policies is nil if they are not available.
	policies *policy.Set
	// routes are the Envoy routes that a guarded request can match, whether or not they enable filter.
	routes []matchedRoute
}

func namesIdemgate(n *node) bool {
	return n.find(func(n *node) bool { return strings.Contains(n.scalar, "idemgate") }) != nil
}

func isNestedIdemgate(n *node) bool {
	typeName, config := n.unpack()
	return hasIdemgateConfig(typeName, config)
}

func hasIdemgateConfig(typeName string, config *node) bool {
	return typeName == moduleType && (namesIdemgate(config.get("filter_name")) || config.get("dynamic_module_config", "name").text() == "idemgate") ||
		typeName == processorType && (namesIdemgate(config.get("grpc_service")) || namesIdemgate(config.get("metadata_options", "receiving_namespaces")))
}

func (c *checker) isIdemgate(f *filter) bool {
	return f.name == "idemgate" || hasIdemgateConfig(f.typeName, f.config)
}

func (c *checker) loadInstance(ch *chain, index int) *instance {
	in := &instance{checker: c, chain: ch, filter: ch.filters[index], index: index}
	in.loadSettings()
	in.matchRoutes()
	return in
}

func (in *instance) reportf(r *route, position *node, format string, args ...any) {
	in.report(in.chain, r, cmp.Or(position, in.filter.entry), format, args...)
}

func (in *instance) check(siblings []*instance) {
	if optional := in.filter.entry.get("is_optional"); optional.isTrue() {
		in.reportf(nil, optional, "remove is_optional: an Envoy without this extension would forward every request unguarded")
	}
	switch in.filter.typeName {
	case moduleType:
		in.checkModule()
	case processorType:
		in.checkProcessor()
	}
	in.checkCoverage(siblings)
	in.checkFilterOrder()
	in.checkRepeatedRequests()
	switch {
	case in.settings == nil || in.settings.Relay.Address == "":
	case in.settings.Relay.Cluster != "":
		in.checkDirectRelay()
	default:
		in.checkRelayListener()
	}
}

func (in *instance) checkModule() {
	module := in.filter.config.get("dynamic_module_config")
	if remote := module.get("module", "remote"); remote != nil {
		in.reportf(nil, remote, "load the module from a local file: if a remote fetch fails, Envoy omits the filter and forwards every request")
	}
	if !module.get("do_not_close").isTrue() {
		in.reportf(nil, cmp.Or(module.get("do_not_close"), module), "set do_not_close: true; unloading a Go library crashes Envoy")
	}
}

func (in *instance) loadSettings() {
	document := in.options.ProcessorSettings
	switch in.filter.typeName {
	case moduleType:
		in.settingsNode = in.filter.config.get("filter_config")
		document = readFilterConfig(in.settingsNode)
		in.settingsNode = cmp.Or(in.settingsNode.get("value"), in.settingsNode)
	case processorType:
		if document == nil {
			in.reportf(nil, nil, "pass the processor's settings with --config, so that its relay and policies can be checked")
			return
		}
	default:
		in.reportf(nil, nil, "the filter has no dynamic module or ext_proc configuration; if ECDS supplies it, check Envoy's /config_dump")
		return
	}
	var err error
	if in.settings, err = settings.Parse(document); err == nil {
		err = errors.Join(checkStore(in.settings.Store), in.loadPolicies())
	}
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			in.reportf(nil, in.settingsNode, "the filter rejects its settings: %s", strings.TrimSpace(line))
		}
	}
}

// checkStore opens no secret file: those are on Envoy's host, which may not be this one.
func checkStore(store settings.Store) error {
	if store.SecretsFile == "" && !app.IsMemoryStore(store) {
		return errors.New("store.secretsFile: missing; a shared store requires a secret")
	}
	store.PasswordFile, store.CAFile = "", ""
	return app.CheckBackend(store)
}

func (in *instance) loadPolicies() (err error) {
	origin := in.settings.Policies
	if origin.Inline == nil {
		if in.policies = in.options.Policies; in.policies != nil {
			return nil
		}
		if !filepath.IsAbs(origin.Path) {
			origin.Path = filepath.Join(in.options.Directory, origin.Path)
		}
		if _, err := os.Stat(origin.Path); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	in.policies, err = origin.Load()
	return err
}

// readFilterConfig returns the bytes that Envoy passes to a module.
func readFilterConfig(packed *node) []byte {
	value := packed.get("value")
	switch typeName, _ := packed.unpack(); typeName {
	case "StringValue":
		return []byte(value.text())
	case "BytesValue":
		decoded, _ := base64.StdEncoding.DecodeString(value.text())
		return decoded
	}
	return appendFlowYAML(nil, value)
}

// appendFlowYAML serialises a Struct.
func appendFlowYAML(out []byte, n *node) []byte {
	switch {
	case n == nil:
		return out
	case n.kind == scalarNode && !n.isString:
		return append(out, n.scalar...)
	case n.kind == scalarNode:
		quoted, _ := json.Marshal(n.scalar)
		return append(out, quoted...)
	case n.kind == listNode:
		out = append(out, '[')
		for _, child := range n.children {
			out = append(appendFlowYAML(out, child), ',')
		}
		return append(out, ']')
	}
	out = append(out, '{')
	for key, child := range n.entries {
		out = append(appendFlowYAML(out, &node{scalar: key, isString: true}), ": "...)
		out = append(appendFlowYAML(out, child), ',')
	}
	return append(out, '}')
}

// activePolicyRoutes returns the policy routes that are enforced or observed.
func (in *instance) activePolicyRoutes() []*policy.Route {
	if in.policies == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(in.policies.Routes()), func(r *policy.Route) bool { return r.Mode == policy.Off })
}
