package charts

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func renderIstio(t *testing.T, istio string, args ...string) (objects, podTemplate) {
	t.Helper()
	rendered := render(t, parentChart(t), append(args, writeValues(t, "idemgate: {attach: istio, istio: %s}", istio))...)
	return rendered, getPodTemplate(t, rendered.find(t, "Deployment", ""))
}

func TestIstioPodsStayGuardedWhileTheHostChanges(t *testing.T) {
	t.Parallel()
	_, old := renderIstio(t, `{version: 1.30.3}`)
	upgraded, updated := renderIstio(t, `{version: 1.31.0-rc.0}`)
	for expected, p := range map[string]podTemplate{"ExternalProcessor": old, "DynamicModuleFilter": updated} {
		if filter := collectIstioConfig(t, p, upgraded, "8080").filter; !strings.Contains(filter, expected) {
			t.Errorf("a pod that is built for %s gets %s", expected, filter)
		}
	}
	for _, o := range upgraded.ofKind("EnvoyFilter") {
		if matchesSelector(parse[envoyFilter](t, o.Spec).WorkloadSelector.Labels, map[string]string{"app": "payments"}) {
			t.Errorf("%s selects a pod that has neither the module nor the server", o.Metadata.Name)
		}
	}
}

func TestIstioExtProcMatchesTheExample(t *testing.T) {
	t.Parallel()
	type filter struct {
		TypedConfig map[string]any `json:"typed_config"`
	}
	type manager struct {
		TypedConfig struct {
			HTTPFilters []filter `json:"http_filters"`
		} `json:"typed_config"`
	}
	shipped := parse[struct {
		StaticResources struct {
			Listeners []struct {
				FilterChains []struct{ Filters []manager } `json:"filter_chains"`
			}
		} `json:"static_resources"`
	}](t, harness.ReadFile(t, filepath.Join(testutil.Root(), "examples", "extproc", "envoy.yaml")))
	expected := shipped.StaticResources.Listeners[0].FilterChains[0].Filters[0].TypedConfig.HTTPFilters[0]

	rendered, p := renderIstio(t, `{version: "1.32", host: extProc}`, "--set="+route+"maxRequestBytes=2.5 MiB")
	config := collectIstioConfig(t, p, rendered, "8080")
	if diff := cmp.Diff(expected, parse[filter](t, config.filter)); diff != "" {
		t.Errorf("(-example +chart):\n%s", diff)
	}
	if config.bufferBytes != 7<<19 {
		t.Errorf("the buffer for a 2.5 MiB body is %d bytes", config.bufferBytes)
	}
}

func TestIstioAnnotationsPreserveUserValues(t *testing.T) {
	t.Parallel()
	_, p := renderIstio(t, `{version: "1.31", excludeInboundPorts: [9090], volumeMounts: {own: {mountPath: /own}},
		proxyConfig: {concurrency: 4, proxyMetadata: {OWN: kept}}}`,
		writeValues(t, `idemgate: {env: [{name: OTEL_SERVICE_NAME, value: "a \"b\"\n{c}"}]}`))
	annotations := p.Metadata.Annotations
	mounts := parse[map[string]mount](t, annotations["sidecar.istio.io/userVolumeMount"])
	got := []string{string(parse[json.RawMessage](t, annotations["proxy.istio.io/config"])), mounts["own"].MountPath, mounts["idemgate-module"].MountPath,
		annotations["traffic.sidecar.istio.io/excludeInboundPorts"], annotations["sidecar.istio.io/nativeSidecar"]}
	expected := []string{`{"concurrency":4,"proxyMetadata":{"OTEL_SERVICE_NAME":"a \"b\"\n{c}","OWN":"kept"},"terminationDrainDuration":"675s"}`, "/own", "/opt/idemgate",
		"9090,9464,9465", "false"}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

func TestEnvoyProxyMergesUserSpec(t *testing.T) {
	t.Parallel()
	proxy := parse[envoyProxy](t, render(t, platformChart, exampleValues(platformChart, "everything"), writeValues(t, `envoyGateway: {drainSeconds: 200, spec: {
		filterOrder: [{name: envoy.filters.http.lua, before: envoy.filters.http.cors}],
		provider: {kubernetes: {envoyDeployment: {pod: {labels: {team: edge}, volumes: [{name: own, emptyDir: {}}]}}}}}}`)).find(t, "EnvoyProxy", "").Spec)
	deployment := proxy.Provider.Kubernetes.EnvoyDeployment
	var volumes []string
	for _, v := range deployment.Pod.Volumes {
		volumes = append(volumes, v.Name)
	}
	got := []any{proxy.FilterOrder[len(proxy.FilterOrder)-1].Name, volumes, deployment.Replicas, deployment.Pod.Labels["team"], proxy.Shutdown.MinDrainDuration}
	expected := []any{
		"envoy.filters.http.lua",
		[]string{"own", "idemgate-module", "idemgate-secret"}, 3, "edge", "200s",
	}
	if diff := cmp.Diff(expected, got); diff != "" {
		t.Errorf("(-expected +got):\n%s", diff)
	}
}

// The charts are installed separately, and are connected only by names and labels.
func TestChartsAreCompatible(t *testing.T) {
	t.Parallel()
	platform := render(t, platformChart, exampleValues(platformChart, "everything"), "--namespace=platform")
	serviceValues := writeValues(t, "%s", platform.find(t, "ConfigMap", "-service-values").Data["values.yaml"])
	s, _ := loadRendered(t, render(t, policyChart, exampleValues(policyChart, "envoy-gateway"), serviceValues))
	if expected := "redis://" + platform.find(t, "Service", "").Metadata.Name + ".platform.svc:6379"; s.Store.URL != expected {
		t.Errorf("services are sent to %s, not %s", s.Store.URL, expected)
	}

	admitted := parse[struct {
		Ingress []struct {
			From []struct {
				PodSelector struct{ MatchLabels map[string]string }
			}
		}
	}](t, platform.find(t, "NetworkPolicy", "").Spec).Ingress[0].From[0].PodSelector.MatchLabels
	monitored := parse[struct {
		Selector struct{ MatchExpressions []struct{ Key string } }
	}](t, platform.find(t, "PodMonitor", "").Spec).Selector.MatchExpressions[0].Key
	for _, labels := range []map[string]string{
		parse[envoyProxy](t, platform.find(t, "EnvoyProxy", "").Spec).Provider.Kubernetes.EnvoyDeployment.Pod.Labels,
		getPodTemplate(t, render(t, parentChart(t)).find(t, "Deployment", "")).Metadata.Labels,
	} {
		if len(admitted) == 0 || !matchesSelector(admitted, labels) || ":"+labels[monitored] != s.Admin {
			t.Errorf("a pod with %v is not admitted by %v, or not scraped on %s", labels, admitted, s.Admin)
		}
	}
}

func TestMonitoringFilesAreUnchanged(t *testing.T) {
	t.Parallel()
	platform := render(t, platformChart, exampleValues(platformChart, "everything"))
	file := func(name string) string { return harness.ReadFile(t, filepath.Join(platformChart, "files", name)) }
	if platform.find(t, "ConfigMap", "-dashboard").Data["idemgate.json"] != file("dashboard.json") {
		t.Error("the dashboard was changed")
	}
	if !slices.Equal(platform.find(t, "PrometheusRule", "").Spec, parse[json.RawMessage](t, file("alerts.yaml"))) {
		t.Error("the alerts were changed")
	}
}
