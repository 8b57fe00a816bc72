package doctor

import (
	"cmp"
	"slices"
	"time"

	"github.com/idemgate/idemgate/policy"
)

const (
	defaultBufferLimit     = 1 << 20
	defaultMaxRequestBytes = 1 << 20
	defaultAttemptTimeout  = time.Minute
	defaultMessageTimeout  = 200 * time.Millisecond
)

var (
	routeAttributes    = []string{"xds.cluster_name", "has(xds.cluster_name)"}
	versionAttributes  = []string{"xds.node.user_agent_build_version.version.minor_number", "xds.node.user_agent_build_version.version.patch"}
	peerAttributes     = []string{"connection.uri_san_peer_certificate", "connection.dns_san_peer_certificate", "connection.subject_peer_certificate"}
	responseAttributes = []string{"response.code_details", "upstream.request_attempt_count"}

	// forbiddenProcessorFields lists each field with the effect of setting it.
	forbiddenProcessorFields = []struct{ name, effect string }{
		{"failure_mode_allow", "Envoy forwards requests unguarded when the processor fails"},
		{"allowed_override_modes", "Envoy ignores the processor's request for a body"},
		{"send_body_without_waiting_for_header_response", "Envoy ignores the processor's request for a body"},
		{"observability_mode", "Envoy ignores the processor's decisions"},
		{"forward_rules", "the processor does not receive every header"},
		{"disable_immediate_response", "no replay or error reaches a client"},
	}
)

func (in *instance) checkProcessor() {
	config := in.filter.config
	if allow := config.get("allow_mode_override"); !allow.isTrue() {
		in.reportf(nil, allow, "set allow_mode_override: true, or the processor receives no request body")
	}
	in.checkProcessorModes(nil, config)
	for r := range in.guardedRoutes {
		_, perRoute := r.filterOverride(in.filter).unpack()
		if _, wrapped := perRoute.get("config").unpack(); wrapped != nil {
			perRoute = wrapped
		}
		in.checkProcessorModes(r.route, perRoute.get("overrides"))
		in.checkBufferLimit(r)
	}
	in.checkMessageTimeout()
	in.checkFiltersBeforeProcessor()
	for _, name := range retryHeaders {
		if rules := config.get("mutation_rules"); !allowsMutation(rules, name) {
			in.reportf(nil, rules, "allow %s in mutation_rules.allow_expression, or the router can repeat a first attempt", name)
		}
	}
	requireItems := func(list *node, field string, names []string, effect string) {
		for _, name := range names {
			if !list.contains(name) {
				in.reportf(nil, list, "add %s to %s, or %s", name, field, effect)
			}
		}
	}
	requireItems(config.get("request_attributes"), "request_attributes", routeAttributes, "the processor cannot tell whether Envoy rejects the request")
	if slices.ContainsFunc(in.activePolicyRoutes(), func(r *policy.Route) bool { return r.RPC != nil }) {
		requireItems(config.get("request_attributes"), "request_attributes", versionAttributes, "keyed gRPC calls are rejected")
	}
	if in.usesPeerScope() {
		requireItems(config.get("request_attributes"), "request_attributes", peerAttributes, "routes with scope: [peer] return 400")
	}
	requireItems(config.get("response_attributes"), "response_attributes", responseAttributes, "the outcome of a forwarded attempt is unknown")
	requireItems(config.get("metadata_options", "receiving_namespaces", "untyped"), "metadata_options.receiving_namespaces.untyped",
		[]string{"idemgate"}, "access logs have no fingerprint or outcome")
}

// checkProcessorModes checks the filter's configuration or a route's overrides.
func (in *instance) checkProcessorModes(r *route, config *node) {
	for _, field := range forbiddenProcessorFields {
		if value := config.get(field.name); value.isSet() {
			in.reportf(r, value, "remove %s: %s", field.name, field.effect)
		}
	}
	for _, field := range []string{"request_body_mode", "response_body_mode"} {
		if mode := config.get("processing_mode", field); mode != nil && mode.enum() != "NONE" {
			in.reportf(r, mode, "set %s to NONE: the processor requests the bodies that it needs", field)
		}
	}
	if mode := config.get("processing_mode", "request_header_mode"); mode.enum() == "SKIP" {
		in.reportf(r, mode, "set request_header_mode to SEND, or no request is guarded")
	}
}

func (in *instance) checkMessageTimeout() {
	var required time.Duration
	if in.policies == nil {
		required = defaultAttemptTimeout
	}
	for _, r := range in.activePolicyRoutes() {
		required = max(required, r.Wait+r.Timeout)
	}
	limit := in.filter.config.get("max_message_timeout")
	if limit.duration(0) < time.Hour && in.filter.config.get("message_timeout").duration(defaultMessageTimeout) <= required {
		in.reportf(nil, limit, "set max_message_timeout: 3600s, or a message_timeout above %v (wait plus timeout); otherwise a slow attempt returns 504", required)
	}
}

func (in *instance) checkBufferLimit(r matchedRoute) {
	required := 0
	if r.policyRoutes == nil {
		required = defaultMaxRequestBytes
	}
	for _, policyRoute := range r.policyRoutes {
		required = max(required, policyRoute.MaxRequestBytes)
	}
	var routeLimit *node
	for _, scope := range r.scopes() {
		routeLimit = cmp.Or(routeLimit, scope.get("request_body_buffer_limit"), scope.get("per_request_buffer_limit_bytes"))
	}
	if limit := cmp.Or(routeLimit, in.chain.listener.get("per_connection_buffer_limit_bytes")); limit.number(defaultBufferLimit) <= float64(required) {
		in.reportf(r.route, cmp.Or(limit, in.chain.listener),
			"raise per_connection_buffer_limit_bytes or request_body_buffer_limit above maxRequestBytes (%d), or permitted bodies get 413", required)
	}
	if window := in.chain.manager.get("http2_protocol_options", "initial_stream_window_size"); routeLimit == nil && window != nil && window.number(0) <= float64(required) {
		in.reportf(r.route, window, "raise initial_stream_window_size or request_body_buffer_limit above maxRequestBytes (%d), or permitted HTTP/2 bodies get 413", required)
	}
}

func (in *instance) usesPeerScope() bool {
	return in.policies == nil || slices.ContainsFunc(in.activePolicyRoutes(), func(r *policy.Route) bool {
		return slices.ContainsFunc(r.Scope, func(source policy.Source) bool { return source.Name == "peer" })
	})
}

// allowsMutation evaluates HeaderMutationRules for an x-envoy header, in Envoy's order of precedence.
func allowsMutation(rules *node, name string) bool {
	switch {
	case matchesRegex(rules.get("disallow_expression", "regex").text(), name):
		return false
	case matchesRegex(rules.get("allow_expression", "regex").text(), name):
		return true
	}
	return rules.get("allow_envoy").isTrue() && !rules.get("disallow_all").isTrue()
}
