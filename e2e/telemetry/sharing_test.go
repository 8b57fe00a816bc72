package telemetry_test

import (
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// listenerResource takes a name, a port and idemgate's settings.
const listenerResource = `
- "@type": type.googleapis.com/envoy.config.listener.v3.Listener
  name: %s
  address: {socket_address: {address: 127.0.0.1, port_value: %s}}
  filter_chains:
    - filters:
        - name: envoy.filters.network.http_connection_manager
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
            stat_prefix: dynamic
            route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: service}}]}]}
            http_filters:
              - name: idemgate
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
                  dynamic_module_config: {name: idemgate, do_not_close: true}
                  filter_name: idemgate
                  filter_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: %q}
              - name: envoy.filters.http.router
                typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
`

func TestConfigurationsShareAndRelease(t *testing.T) {
	t.Parallel()
	r, valkey, dir := newFixture(t), testserver.StartValkey(t), t.TempDir()
	admin, secretsFile := testserver.FreeAddr(t), testutil.SecretsFile(t)
	policy := harness.WriteFile(t, filepath.Join(dir, "policy.yaml"), newPolicy("key: required"))
	gates := map[string]*harness.Gateway{}
	for _, name := range []string{"a", "b", "c"} {
		gates[name] = &harness.Gateway{Addr: testserver.FreeAddr(t)}
	}
	serve := func(names ...string) string {
		resources := ""
		for _, name := range names {
			_, port, _ := strings.Cut(gates[name].Addr, ":")
			settings := fmt.Sprintf("{namespace: %s, policies: %q, admin: %q, store: {url: %q, timeout: 20s, secretsFile: %q}}", name, policy, admin, valkey.URL, secretsFile)
			resources += fmt.Sprintf(listenerResource, name, port, settings)
		}
		if resources == "" {
			resources = "[]"
		}
		return harness.WriteFile(t, filepath.Join(dir, "listeners.yaml"), "resources: "+resources)
	}
	pay := func(name, key string) {
		t.Helper()
		testutil.WaitUntil(t, "listener "+name, func() bool { return isListening(gates[name].Addr) })
		waitForPage(t, admin, "/readyz?strict", http.StatusOK)
		request := newPayment(key, 1)
		request.Header = http.Header{"Connection": {"close"}}
		r.send(gates[name], request, 201)
	}
	connections := func() int { return strings.Count(valkey.Nodes[0].Do("CLIENT", "LIST"), "addr=") }
	idle := connections()

	startWithListeners(t, r, serve("a"))
	pay("a", "first")
	withOne := connections()
	serve("a", "b")
	pay("b", "second")
	waitForMetric(t, admin, 2, "idemgate_policy_valid")
	waitForMetric(t, admin, 2, "idemgate_requests_total", "outcome=miss")
	// Both configurations have the policy "payments".
	for _, gate := range []string{"a", "b"} {
		waitForMetric(t, admin, 1, "idemgate_requests_total", "gate="+gate, "policy=payments", "outcome=miss")
	}
	if withTwo := connections(); withTwo != withOne || withOne <= idle {
		t.Errorf("the store's connections went from %d to %d to %d", idle, withOne, withTwo)
	}
	instance := func(key string) string { return r.span(key, "miss").Resource["service.instance.id"] }
	if instance("first") != instance("second") {
		t.Error("the configurations have an exporter each")
	}

	serve("b")
	waitForMetric(t, admin, 1, "idemgate_policy_valid")
	pay("b", "third")
	waitForMetric(t, admin, 3, "idemgate_requests_total", "outcome=miss")

	serve()
	testutil.WaitUntil(t, "the admin port to close", func() bool { return !isListening(admin) })
	testutil.WaitUntil(t, "the store's connections to close", func() bool { return connections() == idle })

	serve("c")
	pay("c", "fourth")
	waitForMetric(t, admin, 1, "idemgate_requests_total", "outcome=miss")
	if instance("fourth") == instance("first") {
		t.Error("the exporter outlived the last configuration")
	}
}

// startWithListeners runs an Envoy that watches a file of listeners, and drains old ones at once.
func startWithListeners(t *testing.T, r *fixture, path string) {
	harness.Launch(t, harness.Config{
		Host: harness.Bare, Service: r.service.Addr,
		Bootstrap: fmt.Sprintf("{node: {id: test, cluster: test}, dynamic_resources: {lds_config: {path_config_source: {path: %q}}}}", path),
		Env: []string{
			"ENVOY_DYNAMIC_MODULES_SEARCH_PATH=" + filepath.Dir(harness.Library(t)),
			"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.collector.URL, "OTEL_BSP_SCHEDULE_DELAY=20",
		},
	}, "--drain-time-s", "0")
}

func isListening(addr string) bool {
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
