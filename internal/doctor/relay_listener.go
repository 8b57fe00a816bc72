package doctor

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"
)

// retryHeaders disable the router's retries and hedging when their value is 0.
var retryHeaders = []string{"x-envoy-max-retries", "x-envoy-upstream-rq-per-try-timeout-ms"}

// firstHopOperator matches the format operators whose value comes from the client's connection or from earlier filters.
var firstHopOperator = regexp.MustCompile(`%(DOWNSTREAM_[A-Z0-9_]+|DYNAMIC_METADATA|METADATA\(DYNAMIC|FILTER_STATE|PER_REQUEST_STATE|REQUESTED_SERVER_NAME|TLS_JA[34]_FINGERPRINT|PROTOCOL)`)

func listAddresses(listener *node) []*node {
	addresses := []*node{listener.get("address")}
	for _, additional := range listener.get("additional_addresses").items() {
		addresses = append(addresses, additional.get("address"))
	}
	return addresses
}

// findRelayChains returns the connection managers that receive the relay's connections.
func (in *instance) findRelayChains() []*chain {
	target := in.settings.Relay.Address
	_, targetPort, _ := net.SplitHostPort(target)
	return slices.DeleteFunc(slices.Clone(in.chains), func(ch *chain) bool {
		return !slices.ContainsFunc(listAddresses(ch.listener), func(address *node) bool {
			host, port, _ := net.SplitHostPort(formatAddress(address))
			return isSameAddress(formatAddress(address), target) || port == targetPort && net.ParseIP(host).IsUnspecified()
		})
	})
}

// checkRelayListener checks relay: {listener}, under which Envoy routes a first attempt a second time.
func (in *instance) checkRelayListener() {
	relays := in.findRelayChains()
	if len(relays) == 0 {
		in.reportf(nil, in.settingsNode, "relay.listener is %s, but no HTTP listener has that address", in.settings.Relay.Address)
	}
	for _, relay := range relays {
		in.checkRelayConnection(relay)
		in.checkRelayFilters(relay)
		in.checkLocalReplies(relay)
		switch {
		case relay.routeTable == nil:
			in.report(relay, nil, relay.manager.get("rds"), "the relay listener's route table is not in this input; for RDS, check Envoy's /config_dump")
		case in.chain.routeTable != nil:
			if difference := findDifference(in.chain.routeTable, relay.routeTable, "name", "@type"); difference != nil {
				in.report(relay, findEnclosingRoute(relay.routeTable, difference), difference,
					"the relay listener's route table differs from that of listener %q; give both one YAML anchor or one RDS name", in.chain.listenerName())
			}
		}
	}
	if headers := in.chain.routeTable.get("internal_only_headers"); headers.isSet() {
		in.reportf(nil, headers, "remove internal_only_headers: the relay listener classifies every request as external, and strips them")
	}
	for _, r := range in.routes {
		if r.isRelayed() {
			in.checkSecondHop(r.route)
		}
	}
}

func findEnclosingRoute(table, target *node) *route {
	for _, virtualHost := range table.get("virtual_hosts").items() {
		for _, r := range listRoutes(table, virtualHost) {
			if r.entry.find(func(n *node) bool { return n == target }) != nil {
				return r
			}
		}
	}
	return nil
}

func (in *instance) checkRelayConnection(relay *chain) {
	for _, address := range listAddresses(relay.listener) {
		if address.get("pipe") == nil && !isLoopback(address.get("socket_address", "address").text()) {
			in.report(relay, nil, address, "bind the relay listener to loopback or a Unix socket: a client that reaches %s skips authentication", formatAddress(address))
		}
	}
	socket := relay.filterChain.get("transport_socket")
	if typeName, _ := socket.get("typed_config").unpack(); socket != nil && typeName != "RawBuffer" {
		in.report(relay, nil, socket, "remove transport_socket from the relay listener: the relay uses cleartext")
	}
	if details := relay.manager.get("forward_client_cert_details"); details.enum() != "ALWAYS_FORWARD_ONLY" {
		in.report(relay, nil, details, "set forward_client_cert_details: ALWAYS_FORWARD_ONLY, or the relay listener removes x-forwarded-client-cert")
	}
	if remote := relay.manager.get("use_remote_address"); remote.isTrue() {
		in.report(relay, nil, remote, "remove use_remote_address: the relay listener would record the relay's address as the client's")
	}
}

func (in *instance) checkRelayFilters(relay *chain) {
	overwritten := map[string]bool{}
	for _, f := range relay.filters {
		switch {
		case in.isIdemgate(f):
			in.report(relay, nil, f.entry, "remove idemgate from the relay listener: a relayed attempt would conflict with its own claim")
		case f.typeName == "HeaderMutation":
			in.collectRetryHeaders(relay, f, overwritten)
		case !isRouter(f) && !isUpstreamSetup(f):
			in.report(relay, nil, f.entry, "remove filter %q from the relay listener: it would run in addition to the public listener's filters, and only for keyed requests", f.name)
		}
	}
	for _, name := range retryHeaders {
		if !overwritten[name] {
			in.report(relay, nil, relay.manager.get("http_filters"),
				"add an envoy.filters.http.header_mutation filter that sets the request header %s to 0 with OVERWRITE_IF_EXISTS_OR_ADD, or Envoy can repeat a relayed attempt", name)
		}
	}
}

// collectRetryHeaders records in overwritten which retryHeaders are 0 after the header mutation filter f.
func (in *instance) collectRetryHeaders(relay *chain, f *filter, overwritten map[string]bool) {
	setsRetryHeader := false
	for _, mutation := range f.config.get("mutations", "request_mutations").items() {
		header := mutation.get("append", "header")
		name := strings.ToLower(cmp.Or(header.get("key"), mutation.get("remove")).text())
		overwritten[name] = header.get("value").text() == "0" && mutation.get("append", "append_action").enum() == "OVERWRITE_IF_EXISTS_OR_ADD"
		setsRetryHeader = setsRetryHeader || slices.Contains(retryHeaders, name)
	}
	for r := range in.guardedRoutes {
		if disabled := r.disabledAt(f); disabled != nil && setsRetryHeader {
			in.report(relay, r.route, disabled, "enable filter %q on this route, or Envoy can repeat a relayed attempt", f.name)
		}
	}
}

func (in *instance) checkLocalReplies(relay *chain) {
	const requirement = `set idemgate-local-reply to "%RESPONSE_CODE_DETAILS%", or idemgate stores Envoy's own error as the upstream's response`
	config := relay.manager.get("local_reply_config")
	matchesEveryStatus := false
	for _, mapper := range config.get("mappers").items() {
		if !slices.ContainsFunc(mapper.get("headers_to_add").items(), func(option *node) bool {
			return strings.EqualFold(option.get("header", "key").text(), "idemgate-local-reply") && option.get("header", "value").text() == "%RESPONSE_CODE_DETAILS%"
		}) {
			in.report(relay, nil, mapper, "this mapper's headers_to_add must %s", requirement)
		}
		comparison := mapper.get("filter", "status_code_filter", "comparison")
		matchesEveryStatus = matchesEveryStatus || comparison.get("op").enum() == "GE" && comparison.get("value", "default_value").number(0) <= 200
	}
	if !matchesEveryStatus {
		in.report(relay, nil, config, "add a local_reply_config mapper for every status (status_code_filter, GE 0) to %s", requirement)
	}
}

// checkSecondHop reports what a route reads from the client's connection or from the public listener's filters.
func (in *instance) checkSecondHop(r *route) {
	reportInput := func(name string, input *node) {
		in.reportf(r, input, "%s has another value on the relay listener; copy the value into a request header before idemgate and use that, or set relay: false in the policy", name)
	}
	for _, field := range []string{"tls_context", "dynamic_metadata", "filter_state", "runtime_fraction"} {
		if input := r.entry.get("match", field); input.isSet() {
			reportInput("match."+field, input)
		}
	}
	for _, hash := range r.action().get("hash_policy").items() {
		for _, field := range []string{"connection_properties", "filter_state"} {
			if input := hash.get(field); input != nil {
				reportInput("hash_policy."+field, input)
			}
		}
	}
	for _, scope := range append(r.scopes(), r.weightedClusters()...) {
		for _, option := range slices.Concat(scope.get("request_headers_to_add").items(), scope.get("response_headers_to_add").items()) {
			value := option.get("header", "value")
			if operator := firstHopOperator.FindStringSubmatch(value.text()); operator != nil {
				reportInput("the header operator "+operator[1], value)
			}
		}
	}
}
