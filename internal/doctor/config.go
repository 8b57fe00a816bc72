package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
)

// envoyConfig indexes the resources of a bootstrap or a config dump.
type envoyConfig struct {
	listeners []*node
	// rejectedUpdates are the error_state entries of dynamic listeners.
	rejectedUpdates []rejectedUpdate
	// These are keyed by resource name.
	clusters, routeTables, extensions map[string]*node
}

type rejectedUpdate struct {
	listener string
	details  *node
}

func loadConfig(root *node) (*envoyConfig, error) {
	if cmp.Or(root.get("static_resources"), root.get("dynamic_resources"), root.get("configs")) == nil {
		return nil, errors.New("expected an Envoy bootstrap (static_resources) or the whole output of /config_dump (configs)")
	}
	c := &envoyConfig{clusters: map[string]*node{}, routeTables: map[string]*node{}, extensions: map[string]*node{}}
	add := func(index map[string]*node, list *node, path ...string) {
		for _, item := range list.items() {
			index[item.get(path...).get("name").text()] = item.get(path...)
		}
	}
	c.listeners = root.get("static_resources", "listeners").items()
	add(c.clusters, root.get("static_resources", "clusters"))
	// Each section of a dump has its own field names, so its type is not needed.
	for _, section := range root.get("configs").items() {
		for _, static := range section.get("static_listeners").items() {
			c.listeners = append(c.listeners, static.get("listener"))
		}
		for _, dynamic := range section.get("dynamic_listeners").items() {
			c.listeners = append(c.listeners, dynamic.get("active_state", "listener"), dynamic.get("warming_state", "listener"))
			if details := dynamic.get("error_state", "details"); details != nil {
				c.rejectedUpdates = append(c.rejectedUpdates, rejectedUpdate{dynamic.get("name").text(), details})
			}
		}
		add(c.clusters, section.get("static_clusters"), "cluster")
		add(c.clusters, section.get("dynamic_warming_clusters"), "cluster")
		add(c.clusters, section.get("dynamic_active_clusters"), "cluster")
		add(c.routeTables, section.get("dynamic_route_configs"), "route_config")
		add(c.extensions, section.get("ecds_filters"), "ecds_filter")
	}
	return c, nil
}

// filter is a network or HTTP filter, with ECDS and TypedStruct resolved.
type filter struct {
	entry          *node
	name, typeName string
	config         *node
}

func (c *envoyConfig) loadFilter(entry *node) *filter {
	f := &filter{entry: entry, name: entry.get("name").text()}
	packed := entry.get("typed_config")
	if discovery := entry.get("config_discovery"); discovery != nil {
		packed = cmp.Or(c.extensions[f.name].get("typed_config"), discovery.get("default_config"))
	}
	f.typeName, f.config = packed.unpack()
	return f
}

// chain is one HTTP connection manager of a listener.
type chain struct {
	listener, filterChain, manager *node
	filters                        []*filter
	// routeTable is nil if the routes are not in the input.
	routeTable *node
}

func (c *envoyConfig) loadChains(listener *node) []*chain {
	var chains []*chain
	for _, filterChains := range []*node{listener.get("filter_chains"), listener.get("default_filter_chain")} {
		for _, filterChain := range filterChains.items() {
			for _, entry := range filterChain.get("filters").items() {
				manager := c.loadFilter(entry)
				if manager.typeName != "HttpConnectionManager" {
					continue
				}
				ch := &chain{listener: listener, filterChain: filterChain, manager: manager.config, routeTable: manager.config.get("route_config")}
				if rds := ch.manager.get("rds"); rds != nil {
					ch.routeTable = c.routeTables[rds.get("route_config_name").text()]
				}
				for _, entry := range ch.manager.get("http_filters").items() {
					ch.filters = append(ch.filters, c.loadFilter(entry))
				}
				chains = append(chains, ch)
			}
		}
	}
	return chains
}

func (ch *chain) listenerName() string {
	return cmp.Or(ch.listener.get("name").text(), formatAddress(ch.listener.get("address")))
}

// formatAddress returns a Unix socket's path, or HOST:PORT.
func formatAddress(address *node) string {
	if pipe := address.get("pipe"); pipe != nil {
		return pipe.get("path").text()
	}
	socket := address.get("socket_address")
	return net.JoinHostPort(socket.get("address").text(), strconv.Itoa(int(socket.get("port_value").number(0))))
}

// route is an entry of a virtual host's routes.
type route struct {
	entry, virtualHost, table *node
	index                     int
}

// action is nil for a redirect or a direct response, which idemgate passes to the router unchanged.
func (r *route) action() *node { return r.entry.get("route") }

// scopes returns the levels that configure the route, most specific first.
func (r *route) scopes() []*node { return []*node{r.entry, r.virtualHost, r.table} }

func (r *route) weightedClusters() []*node {
	return r.action().get("weighted_clusters", "clusters").items()
}

func (r *route) String() string {
	if name := r.entry.get("name").text(); name != "" {
		return name
	}
	return fmt.Sprintf("%s[%d]", r.virtualHost.get("name").text(), r.index)
}

// filterOverride returns the most specific typed_per_filter_config for f, or nil.
func (r *route) filterOverride(f *filter) *node {
	for _, scope := range r.scopes() {
		if override := scope.get("typed_per_filter_config").lookup(f.name); override != nil {
			return override
		}
	}
	return nil
}

// disabledAt returns the node that disables f on this route, or nil if f is enabled.
func (r *route) disabledAt(f *filter) *node {
	overrides := []*node{r.filterOverride(f)}
	if overrides[0] == nil && f.entry.get("disabled").isTrue() {
		return r.entry
	}
	for _, cluster := range r.weightedClusters() {
		overrides = append(overrides, cluster.get("typed_per_filter_config").lookup(f.name))
	}
	for _, override := range overrides {
		_, fields := override.unpack()
		_, inner := fields.get("config").unpack()
		if disabled := cmp.Or(fields.get("disabled"), inner.get("disabled")); disabled.isTrue() {
			return disabled
		}
	}
	return nil
}

func (r *route) enables(f *filter) bool { return r.disabledAt(f) == nil }
