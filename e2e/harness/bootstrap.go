package harness

import (
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const (
	typePrefix   = "type.googleapis.com/envoy.extensions."
	extProcFile  = "examples/extproc/envoy.yaml"
	extProcType  = typePrefix + "filters.http.ext_proc.v3.ExternalProcessor"
	moduleType   = typePrefix + "filters.http.dynamic_modules.v3.DynamicModuleFilter"
	bufferLimit  = "per_connection_buffer_limit_bytes"
	clusterLimit = 100000
)

// Cluster returns an entry for Config.Clusters: one endpoint, and circuit breakers out of the way.
func Cluster(name, addr string, protocol Protocol) string {
	options := "http_protocol_options: {enable_trailers: true}"
	if protocol == HTTP2 {
		options = "http2_protocol_options: {}"
	}
	return fmt.Sprintf(`
- name: %[1]s
  connect_timeout: 30s
  circuit_breakers: {thresholds: [{max_connections: %[4]d, max_pending_requests: %[4]d, max_requests: %[4]d, max_retries: %[4]d}]}
  typed_extension_protocol_options:
    envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
      "@type": %[5]supstreams.http.v3.HttpProtocolOptions
      explicit_http_config: {%[3]s}
  load_assignment: {cluster_name: %[1]s, endpoints: [{lb_endpoints: [{endpoint: {address: %[2]s}}]}]}
`, name, address(addr), options, clusterLimit, typePrefix)
}

// address writes host:port, or else a Unix socket's path, as Envoy takes it.
func address(addr string) string {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return fmt.Sprintf("{pipe: {path: %q}}", addr)
	}
	return fmt.Sprintf("{socket_address: {address: %q, port_value: %s}}", host, port)
}

// settings returns the filter's settings document.
func (g *Gateway) settings(t testing.TB, c Config) string {
	t.Helper()
	settings := object{
		"policies": g.PolicyPath,
		"store":    object{"url": cmp.Or(c.Store, "memory://"), "timeout": "20s", "secretsFile": testutil.SecretsFile(t)},
		"admin":    g.Admin,
	}
	switch c.Relay {
	case RelayToService:
		settings["relay"] = object{"service": "http://" + c.Service, "cluster": "service"}
	case RelayToListener:
		settings["relay"] = object{"listener": "http://" + g.relayAddr}
	case RelayToSocket:
		settings["relay"] = object{"listener": "unix://" + g.relayAddr}
	}
	return encode(t, merge(t, settings, c.Settings))
}

// bootstrap returns Envoy's configuration. Under c.LDS it writes the listeners to their file.
func (g *Gateway) bootstrap(t testing.TB, c Config) string {
	t.Helper()
	filters := parse[[]object](t, c.Before)
	clusters := parse[[]object](t, Cluster("service", c.Service, HTTP1))
	switch c.Host {
	case Module:
		filter := shipped(t, "envoy.yaml", "@type", moduleType)
		overlay(filter, object{"filter_config": object{"value": ReadFile(t, g.SettingsPath)}})
		filters = append(filters, object{"name": "idemgate", "typed_config": merge(t, filter, c.Filter)})
	case ExtProc:
		filter := shipped(t, extProcFile, "@type", extProcType)
		search(filter, "cluster_name", "")["cluster_name"] = "idemgate"
		filters = append(filters, object{"name": "envoy.filters.http.ext_proc", "typed_config": merge(t, filter, c.Filter)})
		clusters = append(clusters, parse[[]object](t, Cluster("idemgate", g.ProcessorAddr, HTTP2))...)
	}
	public := manager(t, "public", c.Routes, append(filters, parse[[]object](t, c.After)...))
	if c.AccessLog {
		merge(t, public, accessLog)
	}
	merge(t, public, c.Manager)

	listeners := []object{listener(t, "public", g.Addr, public, nil)}
	if c.TLS != nil {
		listeners = append(listeners, listener(t, "tls", g.TLSAddr, public, c.TLS))
	}
	for _, listener := range listeners {
		if c.Host == ExtProc {
			listener[bufferLimit] = shipped(t, extProcFile, bufferLimit, "")[bufferLimit]
		}
		merge(t, listener, c.Listener)
	}
	if g.relayAddr != "" {
		private := shipped(t, "envoy.yaml", "stat_prefix", "relay")
		private["route_config"] = public["route_config"]
		listeners = append(listeners, listener(t, "relay", g.relayAddr, private, nil))
	}
	resources := object{"clusters": slices.Concat(clusters, parse[[]object](t, c.Clusters))}
	document := object{"static_resources": resources}
	if c.LDS {
		for _, listener := range listeners {
			listener["@type"] = "type.googleapis.com/envoy.config.listener.v3.Listener"
		}
		path := WriteFile(t, filepath.Join(filepath.Dir(g.SettingsPath), "listeners.json"), encode(t, object{"resources": listeners}))
		overlay(document, parsef(t, "{node: {id: test, cluster: test}, dynamic_resources: {lds_config: {path_config_source: {path: %q}}}}", path))
	} else {
		resources["listeners"] = listeners
	}
	return encode(t, merge(t, document, c.Bootstrap))
}

const accessLog = `
access_log:
  - name: envoy.access_loggers.stdout
    typed_config:
      "@type": ` + typePrefix + `access_loggers.stream.v3.StdoutAccessLog
      log_format:
        text_format_source:
          inline_string: "%REQ(:PATH)% %RESPONSE_CODE% request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% outcome=%DYNAMIC_METADATA(idemgate:outcome)% details=%RESPONSE_CODE_DETAILS%\n"
`

func manager(t testing.TB, name, routes string, filters []object) object {
	t.Helper()
	router := parsef(t, `{name: envoy.filters.http.router, typed_config: {"@type": %sfilters.http.router.v3.Router}}`, typePrefix)
	rest := parse[object](t, "{match: {prefix: /}, route: {cluster: service, timeout: 0s}}")
	host := object{"name": "all", "domains": []string{"*"}, "routes": append(parse[[]object](t, routes), rest)}
	return object{
		"@type":                 typePrefix + "filters.network.http_connection_manager.v3.HttpConnectionManager",
		"stat_prefix":           name,
		"http_protocol_options": object{"enable_trailers": true},
		"route_config":          object{"validate_clusters": false, "virtual_hosts": []object{host}},
		"http_filters":          append(filters, router),
	}
}

func listener(t testing.TB, name, addr string, manager object, secure *testserver.Authority) object {
	t.Helper()
	chain := object{"filters": []object{{"name": "envoy.filters.network.http_connection_manager", "typed_config": manager}}}
	if secure != nil {
		certificate := secure.Issue(t, "127.0.0.1")
		chain["transport_socket"] = parsef(t, `
name: envoy.transport_sockets.tls
typed_config:
  "@type": %stransport_sockets.tls.v3.DownstreamTlsContext
  common_tls_context:
    alpn_protocols: [h2, http/1.1]
    tls_certificates: [{certificate_chain: {filename: %q}, private_key: {filename: %q}}]
    validation_context: {trusted_ca: {filename: %q}}
`, typePrefix, certificate.CertFile, certificate.KeyFile, secure.CAFile)
	}
	return object{"name": name, "address": parse[object](t, address(addr)), "filter_chains": []object{chain}}
}
