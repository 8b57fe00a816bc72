package doctor

import "slices"

const injectorType = "CredentialInjector"

// isUpstreamSetup reports whether f only prepares the upstream request. Envoy Gateway puts these filters
// last. They neither authorise a caller nor change a response, so a replay loses nothing by skipping them.
func isUpstreamSetup(f *filter) bool {
	typeURL := f.config.lookup("@type").text()
	return f.typeName == injectorType ||
		typeURL == "type.googleapis.com/envoy.extensions.filters.http.dynamic_forward_proxy.v3.FilterConfig" ||
		typeURL == "type.googleapis.com/envoy.extensions.filters.http.alternate_protocols_cache.v3.FilterConfig"
}

func isRouter(f *filter) bool {
	return f.typeName == "Router" || f.name == "envoy.filters.http.router"
}

// findGuardedRoute returns the first guarded route that enables f, or nil.
func (in *instance) findGuardedRoute(f *filter) *route {
	for r := range in.guardedRoutes {
		if r.enables(f) {
			return r.route
		}
	}
	return nil
}

func (in *instance) checkFilterOrder() {
	for index, f := range in.chain.filters {
		if index == in.index || isRouter(f) {
			continue
		}
		r := in.findGuardedRoute(f)
		switch {
		case r == nil:
		case index < in.index:
			if f.typeName == injectorType {
				in.reportf(r, f.entry, "move the credential injector %q after idemgate: all callers have the injected credential, so one can receive another's response", f.name)
			}
		case !isUpstreamSetup(f):
			in.reportf(r, f.entry, "move filter %q before idemgate: replays and relayed attempts skip every filter between idemgate and the router", f.name)
		case in.settings != nil && in.settings.Relay.Address != "" && !in.relayListenerHas(f):
			in.reportf(r, f.entry, "relayed attempts skip filter %q; use a relay listener that has it too, or no relay", f.name)
		}
	}
}

func (in *instance) relayListenerHas(f *filter) bool {
	return in.settings.Relay.Cluster == "" && slices.ContainsFunc(in.findRelayChains(), func(relay *chain) bool {
		return slices.ContainsFunc(relay.filters, func(other *filter) bool { return other.name == f.name })
	})
}
