package doctor

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"
)

const useRelayListener = "use relay: {listener: ...}"

// forwardingFields are the fields of a RouteAction that make no difference to a first attempt sent to a
// single address. The filter disables retries and hedging for a first attempt that Envoy forwards, too.
var forwardingFields = []string{
	"cluster", "cluster_not_found_response_code", "priority", "hash_policy", "upgrade_configs", "early_data_policy",
	"retry_policy", "retry_policy_typed_config", "hedge_policy", "cors",
	// Other checks report these.
	"timeout", "request_mirror_policies", "internal_redirect_policy", "internal_redirect_action",
}

// scopeRules are the fields of a route, a virtual host or a route table that only the router applies.
var scopeRules = []string{
	"request_headers_to_add", "request_headers_to_remove", "response_headers_to_add", "response_headers_to_remove",
	"rate_limits", "include_request_attempt_count", "include_attempt_count_in_response",
}

// checkDirectRelay checks relay: {service, cluster}, under which first attempts bypass the router and the cluster.
func (in *instance) checkDirectRelay() {
	name := in.settings.Relay.Cluster
	if cluster := in.clusters[name]; cluster != nil {
		in.checkRelayCluster(name, cluster)
	} else {
		in.reportf(nil, in.settingsNode, "relay.cluster is %q, but no cluster has that name, so no request would be relayed", name)
	}
	for r := range in.guardedRoutes {
		if r.isRelayed() && canSelectCluster(r.route, name) {
			in.checkOnlyForwards(r.route)
		}
	}
}

func canSelectCluster(r *route, name string) bool {
	if cluster := r.action().get("cluster"); cluster != nil {
		return cluster.text() == name
	}
	// A header or a plugin can select any cluster.
	return r.weightedClusters() == nil || slices.ContainsFunc(r.weightedClusters(), func(cluster *node) bool {
		return cluster.get("name") == nil || cluster.get("name").text() == name
	})
}

func (in *instance) checkOnlyForwards(r *route) {
	reportRule := func(field string, rule *node) {
		in.reportf(r, rule, "a direct relay skips %s; remove it, or %s", field, useRelayListener)
	}
	for field, value := range r.action().entries {
		isAllowed := slices.ContainsFunc(forwardingFields, func(allowed string) bool { return isSameField(allowed, field) })
		if !isAllowed && value.isSet() && !isUnlimited(field, value) {
			reportRule(field, value)
		}
	}
	if timeout := r.action().get("timeout"); timeout.duration(15*time.Second) != 0 {
		in.reportf(r, cmp.Or(timeout, r.action()), "a direct relay skips the route's timeout of %v; set timeout: 0s, or %s", timeout.duration(15*time.Second), useRelayListener)
	}
	for _, scope := range r.scopes() {
		for _, field := range scopeRules {
			if rule := scope.get(field); rule.isSet() {
				reportRule(field, rule)
			}
		}
	}
}

// isUnlimited reports whether field is a time limit that is set to zero, as on Istio's inbound routes.
func isUnlimited(field string, value *node) bool {
	if isSameField(field, "max_stream_duration") {
		return !slices.ContainsFunc(value.children, func(limit *node) bool { return limit.duration(1) != 0 })
	}
	return strings.HasSuffix(strings.ToLower(field), "timeout") && value.duration(1) == 0
}

func (in *instance) checkRelayCluster(name string, cluster *node) {
	reportRule := func(description string, rule *node) {
		in.reportf(nil, rule, "a direct relay skips %s of cluster %q; %s", description, name, useRelayListener)
	}
	for _, holder := range append([]*node{cluster}, cluster.get("transport_socket_matches").items()...) {
		socket := holder.get("transport_socket")
		if typeName, _ := socket.get("typed_config").unpack(); socket != nil && typeName != "RawBuffer" {
			reportRule("the transport socket (TLS)", socket)
		}
	}
	options := getHTTPOptions(cluster)
	upstreamFilters := slices.Concat(cluster.get("filters").items(), options.get("http_filters").items())
	for _, f := range in.chain.filters {
		if isRouter(f) {
			upstreamFilters = append(upstreamFilters, f.config.get("upstream_http_filters").items()...)
		}
	}
	for _, entry := range upstreamFilters {
		if f := in.loadFilter(entry); f.typeName != "UpstreamCodec" {
			reportRule("the upstream filter "+f.name, entry)
		}
	}
	if limit := options.get("common_http_protocol_options", "max_stream_duration"); limit.duration(0) != 0 {
		reportRule("the max_stream_duration", limit)
	}
	for _, locality := range cluster.get("load_assignment", "endpoints").items() {
		for _, endpoint := range locality.get("lb_endpoints").items() {
			if address := endpoint.get("endpoint", "address"); !isSameAddress(formatAddress(address), in.settings.Relay.Address) {
				in.reportf(nil, address, "cluster %q has the endpoint %s, but relay.service is %s; make them equal, or %s",
					name, formatAddress(address), in.settings.Relay.Address, useRelayListener)
			}
		}
	}
}

func isSameAddress(a, b string) bool {
	hostA, portA, errA := net.SplitHostPort(a)
	hostB, portB, errB := net.SplitHostPort(b)
	if errA != nil || errB != nil {
		return a == b
	}
	ipA := net.ParseIP(hostA)
	return portA == portB && (strings.EqualFold(hostA, hostB) || ipA != nil && ipA.Equal(net.ParseIP(hostB)) ||
		(hostA == "localhost" || hostB == "localhost") && isLoopback(hostA) && isLoopback(hostB))
}

func isLoopback(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }
