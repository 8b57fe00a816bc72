package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
)

// meshBootstrap substitutes for a control plane. It takes the virtual hosts, the filters, and the cluster's name and port.
const meshBootstrap = `{
  admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}},
  static_resources: {
    listeners: [{name: listener, address: {socket_address: {address: 127.0.0.1, port_value: 10000}}, filter_chains: [{filters: [{name: manager, typed_config: {
      "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: http,
      route_config: {virtual_hosts: [%s]},
      http_filters: [%s, {name: router, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}}]}}]}]}],
    clusters: [{name: %[3]q, load_assignment: {cluster_name: %[3]q, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]}}]}}`

// getFirstItem returns the first item of a list in the spec of object.
func getFirstItem(object *unstructured.Unstructured, field string) map[string]any {
	items, _, _ := unstructured.NestedSlice(object.Object, "spec", field)
	return items[0].(map[string]any)
}

func encodeJSON(t *testing.T, value any) string {
	data, err := json.Marshal(value)
	testutil.Must(t, err)
	return string(data)
}

func (e *testEnvironment) testIstio(t *testing.T) {
	const namespace = "istio"
	port := e.createService(t, namespace)
	store := "store.url=" + e.storeURL + ",store.secret.name=idemgate-store,check.enabled=false"
	testutil.Must(t, e.upgradeRelease(t, namespace, port, store, "attach=istio,istio.version=1.30"))
	expectError(t, e.upgradeRelease(t, namespace, port, store), "Helm would delete EnvoyFilter payments-idemgate-policy-extproc")
	previous := api.NewObject(api.EnvoyFilterKind)
	e.waitForObject(t, namespace, "payments-idemgate-policy-extproc", previous)
	testutil.Must(t, e.mergePatch(t, previous, "{metadata: {annotations: {helm.sh/resource-policy: keep}}}"))
	testutil.Must(t, e.upgradeRelease(t, namespace, port, store))
	testutil.Must(t, e.Get(t.Context(), client.ObjectKeyFromObject(previous), previous))
	filter := api.NewObject(api.EnvoyFilterKind)
	e.waitForObject(t, namespace, "payments-idemgate-managed-module", filter)

	p := injectedPod{newProxy(t), newPod(t, namespace, "payments", "istio", port)}
	p.pod.Annotations = map[string]string{"proxy.istio.io/config": "concurrency: 3", "traffic.sidecar.istio.io/excludeInboundPorts": "7000, 7001"}
	expectError(t, e.Create(t.Context(), p.pod.DeepCopy()), "Istio has not injected its proxy")
	istioProxy := corev1.Container{Name: "istio-proxy", Image: "proxy", SecurityContext: p.pod.Spec.Containers[0].SecurityContext}
	p.pod.Spec.Containers = append(p.pod.Spec.Containers, istioProxy)
	expectError(t, e.Create(t.Context(), p.pod.DeepCopy()), "istio-proxy does not mount the module")
	p.pod.Spec.Containers[1].VolumeMounts = []corev1.VolumeMount{{Name: "idemgate-module", MountPath: "/opt/idemgate"}}
	testutil.Must(t, e.Create(t.Context(), p.pod))
	for annotation, expected := range map[string]string{
		"proxy.istio.io/config": `"concurrency":3`, "traffic.sidecar.istio.io/excludeInboundPorts": "7000,7001,9464", "sidecar.istio.io/userVolumeMount": "/opt/idemgate",
	} {
		if actual := p.pod.Annotations[annotation]; !strings.Contains(actual, expected) {
			t.Errorf("%s is %q, expected it to contain %q", annotation, actual, expected)
		}
	}
	selector, _, _ := unstructured.NestedStringMap(filter.Object, "spec", "workloadSelector", "labels")
	if len(selector) != 1 || selector["idemgate/module"] != p.pod.Labels["idemgate/module"] {
		t.Errorf("the EnvoyFilter's selector %v does not match the pod's labels %v", selector, p.pod.Labels)
	}

	e.waitForNewRevision(t, p)
	clusterName := fmt.Sprintf("inbound|%d||", port)
	virtualHost := fmt.Sprintf(`{name: inbound, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: %q, timeout: 0s}}]}`, clusterName)
	module := getFirstItem(filter, "configPatches")["patch"].(map[string]any)["value"]
	p.writeVolume(t, "config", map[string]string{"envoy.yaml": fmt.Sprintf(meshBootstrap, virtualHost, encodeJSON(t, module), clusterName, port)})
	p.start(t)
	e.reportReady(t, p.pod, p.proxy)
	e.waitForCondition(t, namespace, "payments", api.Programmed, api.Programmed)
	p.expectEnforcement(t, "payments", "key", true)
	p.expectNoFindings(t)
}

// Envoy Gateway adds one disabled filter for each EnvoyExtensionPolicy, and enables it on that policy's routes.
const (
	gatewayFilter = `{name: %s, disabled: true, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter,
  dynamic_module_config: {do_not_close: true, module: {local: {filename: /opt/idemgate/libidemgate.so}}}, filter_name: %s,
  filter_config: {"@type": type.googleapis.com/google.protobuf.StringValue, value: %q}}}`
	gatewayEnablement  = `%s: {"@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, config: {}}`
	gatewayVirtualHost = `{name: %s, domains: [%[1]s], routes: [{match: {prefix: /}, route: {cluster: backend}, typed_per_filter_config: {%s}}]}`
	routeManifest      = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {namespace: %s, name: payments}, spec: {parentRefs: [{namespace: edge, name: shared}]}}"
	routeTarget        = "targetRefs: [{kind: HTTPRoute, name: payments}], "
)

func (e *testEnvironment) testGateway(t *testing.T) {
	// Together the policies exceed the size of a ConfigMap. Both have the same name and match every host.
	var routes strings.Builder
	for i := range 150 {
		fmt.Fprintf(&routes, "r%d: {match: POST /r%[1]d%s}, ", i, strings.Repeat("/"+strings.Repeat("x", 250), 16))
	}
	virtualHosts, filters, totalSize := []string{fmt.Sprintf(gatewayVirtualHost, "unguarded", "")}, []string{}, 0
	teams := []string{"gateway-a", "gateway-b"}
	for _, namespace := range teams {
		e.createNamespace(t, namespace, "{}")
		e.apply(t, routeManifest, namespace)
		e.apply(t, policyManifest, namespace, "payments", routeTarget+strings.Replace(paymentRoutes, "routes: {", "routes: {"+routes.String(), 1))
		extension := api.NewObject(api.ExtensionPolicyKind)
		e.waitForObject(t, namespace, "payments-idemgate-managed", extension)
		if target := getFirstItem(extension, "targetRefs"); target["kind"] != "HTTPRoute" || target["name"] != "payments" {
			t.Errorf("got the target %v, expected the team's HTTPRoute", target)
		}
		module := getFirstItem(extension, "dynamicModule")
		config := encodeJSON(t, module["config"])
		totalSize += len(config)
		filters = append(filters, fmt.Sprintf(gatewayFilter, namespace, module["filterName"], config))
		virtualHosts = append(virtualHosts, fmt.Sprintf(gatewayVirtualHost, namespace, fmt.Sprintf(gatewayEnablement, namespace)))
	}
	if totalSize <= 1<<20 {
		t.Errorf("the policies have %d bytes, expected more than 1 MiB", totalSize)
	}

	e.createNamespace(t, "envoy-gateway-system", "{}")
	gateway, pod := newProxy(t), newPod(t, "envoy-gateway-system", "gateway", "none", 10080)
	pod.Labels = map[string]string{"gateway.envoyproxy.io/owning-gateway-namespace": "edge", "gateway.envoyproxy.io/owning-gateway-name": "shared"}
	testutil.Must(t, e.Create(t.Context(), pod))
	gateway.writeVolume(t, "secret", e.readSecret(t, pod.Namespace))
	gateway.writeVolume(t, "config", map[string]string{
		"envoy.yaml": fmt.Sprintf(meshBootstrap, strings.Join(virtualHosts, ", "), strings.Join(filters, ", "), "backend", startService(t)),
	})
	gateway.start(t)
	e.reportReady(t, pod, gateway)
	for _, namespace := range teams {
		e.waitForCondition(t, namespace, "payments", api.Programmed, api.Programmed)
		gateway.expectEnforcement(t, namespace, "key", true)
	}
	if a, b := gateway.sendPayment(t, teams[0], "key"), gateway.sendPayment(t, teams[1], "key"); a == b {
		t.Errorf("both teams got execution %s", a)
	}
	gateway.expectEnforcement(t, "unguarded", "key", false)
	gateway.expectNoFindings(t)
	e.expectRecord(t, teams[0], "key")

	resource := e.waitForCondition(t, teams[0], "payments", api.Programmed, api.Programmed)
	testutil.Must(t, e.mergePatch(t, resource, "{spec: {defaults: {retention: 48h}}}"))
	e.waitForCondition(t, teams[0], "payments", api.Programmed, "Pending")
	e.waitForCondition(t, teams[1], "payments", api.Programmed, api.Programmed)
}

func (e *testEnvironment) testExtensionPolicies(t *testing.T) {
	const (
		namespace = "extensions"
		manifest  = "{apiVersion: gateway.envoyproxy.io/v1alpha1, kind: EnvoyExtensionPolicy, metadata: {namespace: extensions, name: team}, spec: {%s}}"
		group     = "group: gateway.networking.k8s.io, kind: HTTPRoute"
	)
	e.createNamespace(t, namespace, "{}")
	testutil.Must(t, e.upgradeRelease(t, namespace, 8080, "attach=envoyGateway,envoyGateway.targetRefs[0].name=payments"))
	for spec, expected := range map[string]string{
		"targetRefs: [{" + group + ", name: other}], dynamicModule: [{name: idemgate}]": "only the platform configures the idemgate module",
		"targetRefs: [{" + group + ", name: payments}]":                                 "could replace IdempotencyPolicy payments",
		"targetRefs: [{" + group + ", name: payments, sectionName: rule}]":              "could replace",
		"targetRef: {" + group + ", name: payments}":                                    "could replace",
		"targetSelectors: [{" + group + ", matchLabels: {a: b}}]":                       "could replace",
	} {
		expectError(t, e.tryApply(t, manifest, spec), expected)
	}
	e.apply(t, manifest, "targetRefs: [{"+group+", name: other}]")
	expectError(t, e.tryApply(t, policyManifest, namespace, "other", "targetRefs: [{kind: HTTPRoute, name: other}], "+paymentRoutes), "already a target of EnvoyExtensionPolicy team")

	generated := api.NewObject(api.ExtensionPolicyKind)
	e.waitForObject(t, namespace, "payments-idemgate-managed", generated)
	expectError(t, e.mergePatch(t, generated, "{spec: {dynamicModule: null}}"), "only the controller writes")
	expectError(t, e.Delete(t.Context(), generated), "delete that instead")
	var owner api.IdempotencyPolicy
	testutil.Must(t, e.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "payments"}, &owner))
	testutil.Must(t, e.Delete(t.Context(), &owner))
	testutil.Must(t, e.Delete(t.Context(), generated))
}
