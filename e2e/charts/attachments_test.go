package charts

import (
	"encoding/json"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// testEnvironment is a service with free ports for its proxy.
type testEnvironment struct {
	service                                      *harness.Service
	listener, metrics, admin, extProc, lifecycle string
}

func newTestEnvironment(t *testing.T) testEnvironment {
	return testEnvironment{harness.NewService(t), testserver.FreeAddr(t), testserver.FreeAddr(t), testserver.FreeAddr(t), testserver.FreeAddr(t), testserver.FreeAddr(t)}
}

// values gives the parent chart this testEnvironment's addresses.
func (s testEnvironment) values(t *testing.T, storeURL string) string {
	return writeValues(t, `idemgate: {
		store: {url: %q, timeout: 20s}, service: {port: %s}, metricsPort: %s, lifecyclePort: %s,
		sidecar: {address: 127.0.0.1, port: %s, adminPort: %s, concurrency: 1},
		istio: {extProcPort: %s}}`,
		storeURL, getPort(s.service.Addr), getPort(s.metrics), getPort(s.lifecycle), getPort(s.listener), getPort(s.admin), getPort(s.extProc))
}

// attachment is a running enforcement point.
type attachment struct {
	// addr receives the service's traffic.
	addr string
	// sync delivers a namespace's current objects, as the kubelet or the control plane would.
	sync func(objects)
	// doctorArgs are the arguments of "idemgate doctor" for the running Envoy.
	doctorArgs []string
}

func startSidecar(t *testing.T, s testEnvironment, namespace objects) attachment {
	testutil.Must(t, decodeStrictly([]byte(namespace.find(t, "ConfigMap", "-config").Data["envoy.yaml"]), new(bootstrapv3.Bootstrap)))
	p := newPod(t, getPodTemplate(t, namespace.find(t, "Deployment", "")))
	envoy, process := p.initialize(namespace)
	service := parse[struct{ Ports []struct{ TargetPort int } }](t, namespace.find(t, "Service", "").Spec)
	addr := "127.0.0.1:" + strconv.Itoa(service.Ports[0].TargetPort)
	waitForPort(process, addr)
	return attachment{addr, func(namespace objects) { p.mount(envoy, namespace) }, []string{"http://" + s.admin}}
}

// startIstio runs the service's pod with the named release of Envoy as its proxy.
func startIstio(t *testing.T, s testEnvironment, namespace objects, envoy string) attachment {
	p := newPod(t, getPodTemplate(t, namespace.find(t, "Deployment", "")))
	p.envoy = envoy
	p.edits = append(p.edits, `\"admin\": \":`, `\"admin\": \"127.0.0.1:`)
	server, process := p.initialize(namespace)
	if process != nil {
		waitForPort(process, s.extProc)
	}
	var mounts []mount
	for name, m := range parse[map[string]mount](t, p.Metadata.Annotations["sidecar.istio.io/userVolumeMount"]) {
		mounts = append(mounts, mount{name, m.MountPath})
	}
	proxy := startMeshProxy(t, p, mounts, namespace, s.service.Addr, collectIstioConfig(t, p.podTemplate, namespace, getPort(s.service.Addr)))
	doctorArgs := []string{"http://" + proxy.admin}
	if process != nil {
		doctorArgs = append(doctorArgs, "--config", filepath.Join(p.volumeDir("idemgate-config"), "settings.json"))
	}
	return attachment{proxy.addr, func(namespace objects) {
		p.mount(server, namespace)
		p.mount(proxy.container, namespace)
		proxy.update(collectIstioConfig(t, p.podTemplate, namespace, getPort(s.service.Addr)))
	}, doctorArgs}
}

type envoyFilter struct {
	Priority         int
	WorkloadSelector struct{ Labels map[string]string }
	ConfigPatches    []struct {
		ApplyTo string
		Match   struct {
			Context  string
			Cluster  struct{ PortNumber int }
			Listener struct {
				PortNumber  int
				FilterChain struct {
					Filter struct{ SubFilter struct{ Name string } }
				}
			}
		}
		Patch struct {
			Operation string
			Value     json.RawMessage
		}
	}
}

func matchesSelector(selector, labels map[string]string) bool {
	for name, value := range selector {
		if labels[name] != value {
			return false
		}
	}
	return true
}

// collectIstioConfig collects the patches for a pod's inbound port. Exactly one must add a filter.
func collectIstioConfig(t *testing.T, p podTemplate, namespace objects, servicePort string) proxyConfig {
	t.Helper()
	config := proxyConfig{cluster: "inbound|" + servicePort + "||", bufferBytes: 1 << 20, buildListener: buildIstioListener}
	for _, o := range namespace.ofKind("EnvoyFilter") {
		filter := parse[envoyFilter](t, o.Spec)
		if !matchesSelector(filter.WorkloadSelector.Labels, p.Metadata.Labels) {
			continue
		}
		if filter.Priority != math.MaxInt32 {
			t.Errorf("%s has priority %d, so another EnvoyFilter could insert a filter after idemgate", o.Metadata.Name, filter.Priority)
		}
		for _, patch := range filter.ConfigPatches {
			value, match := patch.Patch.Value, patch.Match.Listener
			switch fmt.Sprintln(patch.Match.Context, patch.ApplyTo, patch.Patch.Operation) {
			case "SIDECAR_INBOUND HTTP_FILTER INSERT_BEFORE\n":
				if config.filter != "" || strconv.Itoa(match.PortNumber) != servicePort || match.FilterChain.Filter.SubFilter.Name != "envoy.filters.http.router" {
					t.Fatalf("%s adds a second filter, or not before the router of port %s: %+v", o.Metadata.Name, servicePort, match)
				}
				testutil.Must(t, decodeStrictly(value, new(managerv3.HttpFilter)))
				config.filter = string(value)
			case "SIDECAR_INBOUND CLUSTER ADD\n":
				testutil.Must(t, decodeStrictly(value, new(clusterv3.Cluster)))
				config.clusters = append(config.clusters, string(value))
			case "SIDECAR_INBOUND CLUSTER MERGE\n":
				testutil.Must(t, decodeStrictly(append([]byte(`{"name": "merged", `), value[1:]...), new(clusterv3.Cluster)))
				if strconv.Itoa(patch.Match.Cluster.PortNumber) == servicePort {
					config.clusterPatch = string(value)
				}
			case "SIDECAR_INBOUND LISTENER MERGE\n":
				var listener listenerv3.Listener
				testutil.Must(t, decodeStrictly(value, &listener))
				config.bufferBytes = int(listener.GetPerConnectionBufferLimitBytes().GetValue())
			default:
				t.Fatalf("%s has an unexpected patch: %+v", o.Metadata.Name, patch)
			}
		}
	}
	if config.filter == "" {
		t.Fatalf("no EnvoyFilter selects a pod with the labels %v", p.Metadata.Labels)
	}
	return config
}
