package charts

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil/testserver"

	// The types that the charts' fragments name.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/dynamic_modules/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/downstream_connections/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/fixed_heap/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/resource_monitors/injected_resource/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
)

// decodeStrictly rejects unknown fields and constraint violations at any depth.
// Istio would silently drop an unknown field.
func decodeStrictly(text []byte, into proto.Message) error {
	data, err := yaml.YAMLToJSONStrict(text)
	if err != nil {
		return err
	}
	if err := protojson.Unmarshal(data, into); err != nil {
		return err
	}
	return protorange.Range(into.ProtoReflect(), func(path protopath.Values) error {
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if checked, ok := message.Interface().(interface{ Validate() error }); ok {
				return checked.Validate()
			}
		}
		return nil
	})
}

// proxyConfig is what a control plane takes from the charts' resources. Each part is JSON.
type proxyConfig struct {
	// filter goes just before the router.
	filter string
	// cluster is the name of the service's cluster.
	cluster string
	// clusterPatch has fields that replace those of the service's cluster.
	clusterPatch string
	// buildListener returns the LDS response for a port.
	buildListener func(config proxyConfig, port string) string
	clusters      []string
	bufferBytes   int
}

// meshProxy is an Envoy in a pod whose listener comes from a control plane: here, from a watched file.
type meshProxy struct {
	*testserver.Process
	pod         *pod
	container   container
	addr, admin string
	// listener is the current LDS response; updates is the number of responses written.
	listener string
	updates  int
}

const meshBootstrap = `{
  node: {id: test, cluster: test},
  admin: {address: {socket_address: {address: 127.0.0.1, port_value: %s}}},
  dynamic_resources: {lds_config: {path_config_source: {path: %q}}},
  static_resources: {clusters: [%s]}}`

// istioListener has the route that istiod generates for an inbound port.
const istioListener = `{resources: [{
  "@type": type.googleapis.com/envoy.config.listener.v3.Listener,
  name: inbound, address: {socket_address: {address: 127.0.0.1, port_value: %s}}, per_connection_buffer_limit_bytes: %d,
  filter_chains: [{filters: [{name: manager, typed_config: {
    "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
    stat_prefix: inbound,
    route_config: {virtual_hosts: [{name: all, domains: ["*"],
      routes: [{match: {prefix: /}, route: {cluster: %q, timeout: 0s, retry_policy: {retry_on: reset-before-request, num_retries: 2},
        max_stream_duration: {max_stream_duration: 0s, grpc_timeout_header_max: 0s}}}]}]},
    http_filters: [%s, {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]}]}`

func buildIstioListener(config proxyConfig, port string) string {
	return fmt.Sprintf(istioListener, port, config.bufferBytes, config.cluster, config.filter)
}

func startMeshProxy(t *testing.T, p *pod, mounts []mount, namespace objects, service string, config proxyConfig) *meshProxy {
	m := &meshProxy{pod: p, addr: testserver.FreeAddr(t), admin: testserver.FreeAddr(t)}
	serviceCluster := parse[[]map[string]json.RawMessage](t, harness.Cluster(config.cluster, service, harness.HTTP1))[0]
	maps.Copy(serviceCluster, parse[map[string]json.RawMessage](t, config.clusterPatch))
	clusters := toJSON(t, serviceCluster)
	for _, cluster := range config.clusters {
		clusters += ", " + cluster
	}
	m.container = container{VolumeMounts: mounts, Command: []string{"envoy", "--disable-hot-restart", "--concurrency", "1", "--log-level", "warn",
		"--config-yaml", fmt.Sprintf(meshBootstrap, getPort(m.admin), filepath.Join(p.dir, "listeners.yaml"), clusters)}}
	m.write(config)
	m.Process = testserver.Run(t, p.command(m.container, namespace))
	waitForPort(m.Process, m.admin)
	m.waitForListener()
	return m
}

// update returns once new connections get the given configuration.
func (m *meshProxy) update(config proxyConfig) {
	m.write(config)
	m.waitForListener()
}

func (m *meshProxy) write(config proxyConfig) {
	listener := m.pod.rewriter(m.container).Replace(config.buildListener(config, getPort(m.addr)))
	if listener != m.listener {
		m.listener = listener
		m.updates++
		harness.WriteFile(m.pod.t, filepath.Join(m.pod.dir, "listeners.yaml"), listener)
	}
}

func (m *meshProxy) waitForListener() {
	m.WaitUntilReady("the listener", func() error {
		stats := harness.Scrape(m.pod.t, "http://"+m.admin+"/stats/prometheus?filter=listener_manager")
		if got := stats.Sum("envoy_listener_manager_listener_create_success"); int(got) < m.updates {
			return fmt.Errorf("%v of %d listeners reached the worker", got, m.updates)
		}
		return nil
	})
}
