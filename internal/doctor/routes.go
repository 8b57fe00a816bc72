package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/policy"
)

// matchedRoute is an Envoy route with the policy routes whose requests can match it.
type matchedRoute struct {
	*route
	// policyRoutes is nil if the policies are not available.
	policyRoutes []*policy.Route
	// shadowed is set if earlier routes match the canonical path of every policy route. Other
	// representations of a path, such as /V1/Payments, still reach this route and are guarded.
	shadowed bool
}

func listRoutes(table, virtualHost *node) []*route {
	var routes []*route
	for index, entry := range virtualHost.get("routes").items() {
		routes = append(routes, &route{entry: entry, virtualHost: virtualHost, table: table, index: index})
	}
	return routes
}

func (in *instance) matchRoutes() {
	table := in.chain.routeTable
	if table == nil {
		in.reportf(nil, cmp.Or(in.chain.manager.get("rds"), in.chain.manager.get("scoped_routes")),
			"the route table is not in this input, so it cannot be checked; for RDS, check Envoy's /config_dump")
		return
	}
	exactDomains := map[string]bool{}
	for _, virtualHost := range table.get("virtual_hosts").items() {
		for _, domain := range virtualHost.get("domains").items() {
			exactDomains[strings.ToLower(domain.text())] = true
		}
	}
	policyRoutes, isEnabledAnywhere := in.activePolicyRoutes(), false
	for _, virtualHost := range table.get("virtual_hosts").items() {
		if matcher := virtualHost.get("matcher"); matcher != nil {
			in.reportf(nil, matcher, "a virtual host's matcher tree cannot be checked; list its routes under routes")
		}
		routes := listRoutes(table, virtualHost)
		isEnabled := slices.ContainsFunc(routes, func(r *route) bool { return r.enables(in.filter) })
		isEnabledAnywhere = isEnabledAnywhere || isEnabled
		// On a shared gateway, a filter that routes opt in to applies to another virtual host only if the policy names it.
		needsNamedHost := !isEnabled && in.filter.entry.get("disabled").isTrue()
		applicable := slices.DeleteFunc(slices.Clone(policyRoutes), func(policyRoute *policy.Route) bool {
			hosts := in.policies.Hosts(policyRoute)
			return needsNamedHost && (len(hosts) == 0 || slices.Contains(hosts, "*")) || !servesAnyHost(virtualHost, hosts, exactDomains)
		})
		if needsNamedHost && len(applicable) == 0 {
			continue
		}
		covered := map[*policy.Route]bool{}
		for _, r := range routes {
			matched := matchedRoute{route: r, shadowed: in.policies != nil}
			for _, policyRoute := range applicable {
				pattern, _ := in.policies.Pattern(policyRoute)
				coverage := computeCoverage(r.entry.get("match"), pattern)
				if coverage != matchesNone {
					matched.policyRoutes = append(matched.policyRoutes, policyRoute)
					matched.shadowed = matched.shadowed && covered[policyRoute]
					covered[policyRoute] = covered[policyRoute] || coverage == matchesAll
				}
			}
			if matched.policyRoutes != nil || in.policies == nil {
				in.routes = append(in.routes, matched)
			}
		}
	}
	if disabled := in.filter.entry.get("disabled"); disabled.isTrue() && !isEnabledAnywhere {
		in.reportf(nil, disabled, "idemgate is disabled, and no route enables it")
	}
}

// guardedRoutes iterates over the routes on which the filter can claim a key.
func (in *instance) guardedRoutes(yield func(matchedRoute) bool) {
	for _, r := range in.routes {
		if r.action() != nil && r.enables(in.filter) && !yield(r) {
			return
		}
	}
}

func (r matchedRoute) isRelayed() bool {
	return r.policyRoutes == nil || slices.ContainsFunc(r.policyRoutes, func(p *policy.Route) bool { return p.Relay })
}

// checkCoverage reports the routes through which a guarded request reaches its upstream without the filter.
func (in *instance) checkCoverage(siblings []*instance) {
	var hint string
	if in.policies == nil {
		hint = " (the policies were not found, so every route counts as guarded; pass --policies)"
	}
	// The virtual hosts that have a guarded route, each with one example.
	guarded := map[*node]*route{}
	for r := range in.guardedRoutes {
		guarded[r.virtualHost] = cmp.Or(guarded[r.virtualHost], r.route)
	}
	matchesPolicy := map[*node]bool{}
	for _, r := range in.routes {
		matchesPolicy[r.entry] = !r.shadowed
		isGuardedBySibling := func(sibling *instance) bool {
			return r.enables(sibling.filter) && slices.ContainsFunc(sibling.routes, func(other matchedRoute) bool { return other.entry == r.entry })
		}
		if disabled := r.disabledAt(in.filter); disabled != nil && r.action() != nil && !r.shadowed && !slices.ContainsFunc(siblings, isGuardedBySibling) {
			in.reportf(r.route, disabled, "idemgate is disabled on a route that guarded requests match; enable filter %q here%s", in.filter.name, hint)
		}
	}
	rerouting := slices.DeleteFunc(slices.Clone(in.chain.filters), func(f *filter) bool {
		recomputes, _ := describeRerouting(f)
		return !recomputes || in.isIdemgate(f)
	})
	// Envoy selects a request's filters from its first route, and keeps them when the route is recomputed.
	for _, virtualHost := range in.chain.routeTable.get("virtual_hosts").items() {
		if guarded[virtualHost] == nil {
			continue
		}
		for _, r := range listRoutes(in.chain.routeTable, virtualHost) {
			disabled := r.disabledAt(in.filter)
			if disabled == nil {
				continue
			}
			for _, f := range rerouting {
				if _, rewritesPath := describeRerouting(f); r.enables(f) && (rewritesPath || matchesPolicy[r.entry]) {
					in.reportf(r, disabled, "filter %q can recompute this route to the guarded route %q, which then runs without idemgate; enable filter %q here too",
						f.name, guarded[virtualHost], in.filter.name)
				}
			}
		}
	}
}

// describeRerouting reports whether f can clear Envoy's route cache, and whether it can also change the path.
func describeRerouting(f *filter) (recomputes, rewritesPath bool) {
	switch f.typeName {
	case "Lua":
		return f.config.get("clear_route_cache") == nil || f.config.get("clear_route_cache").isTrue(), true
	case processorType:
		return !f.config.get("disable_clear_route_cache").isTrue() && f.config.get("route_cache_action").enum() != "RETAIN", true
	case "GrpcJsonTranscoder":
		return !f.config.get("match_incoming_request_route").isTrue(), true
	case "Wasm", "Config", moduleType: // Config is the Golang filter.
		return true, true
	}
	return f.config.find(func(n *node) bool { return n.get("clear_route_cache").isTrue() }) != nil, false
}

// checkRepeatedRequests reports the router features that send a request again below the filter.
func (in *instance) checkRepeatedRequests() {
	for r := range in.guardedRoutes {
		scopes := []*node{r.action(), r.virtualHost, r.table}
		for _, target := range append([]*node{r.action()}, r.weightedClusters()...) {
			scopes = append(scopes, getHTTPOptions(in.clusters[cmp.Or(target.get("cluster"), target.get("name")).text()]))
		}
		for _, scope := range scopes {
			if mirror := scope.get("request_mirror_policies"); mirror.isSet() {
				in.reportf(r.route, mirror, "remove request_mirror_policies: the mirror executes a guarded request a second time")
			}
		}
		redirect := r.action().get("internal_redirect_policy")
		if legacy := r.action().get("internal_redirect_action"); legacy.enum() == "HANDLE_INTERNAL_REDIRECT" {
			redirect = legacy
		}
		if redirect != nil {
			in.reportf(r.route, redirect, "remove the internal redirect: Envoy sends the request again without passing the first response to idemgate")
		}
	}
}

func getHTTPOptions(cluster *node) *node {
	_, options := cluster.get("typed_extension_protocol_options").lookup("envoy.extensions.upstreams.http.v3.HttpProtocolOptions").unpack()
	return options
}
