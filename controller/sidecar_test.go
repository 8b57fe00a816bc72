package main

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
)

// createService creates a selected namespace with the Service payments, and returns the port of its process.
func (e *testEnvironment) createService(t *testing.T, namespace string) int {
	e.createNamespace(t, namespace, selectedLabels)
	e.apply(t, serviceManifest, namespace, "payments", "http")
	return startService(t)
}

// upgradeRelease installs or upgrades the policy chart as the release payments.
func (e *testEnvironment) upgradeRelease(t *testing.T, namespace string, port int, settings ...string) error {
	values := writeFile(t, t.TempDir(), "values.yaml", fmt.Sprintf("{attach: injected, service: {port: %d}, policy: {apiVersion: idemgate/v1, name: billing, %s}}", port, paymentRoutes))
	_, err := e.runHelm(t, "upgrade", "--install", "payments", "idemgate-policy", "--namespace", namespace, "--values", values, "--set="+strings.Join(settings, ","))
	return err
}

// expectRecord runs the record and trace commands as they run in the controller's pod.
func (e *testEnvironment) expectRecord(t *testing.T, namespace, key string) {
	t.Helper()
	output, err := e.newControllerCommand(t, "record", namespace+"/payments", "show", "--key", key, "--scope", "account").CombinedOutput()
	if err != nil || !strings.Contains(string(output), "create-payment") {
		t.Errorf("record show: %v\n%s", err, output)
	}
	output, err = e.newControllerCommand(t, "trace", namespace+"/payments", "--key", key).CombinedOutput()
	if err != nil || !strings.Contains(string(output), "idempotency.") {
		t.Errorf("trace: %v\n%s", err, output)
	}
}

func (e *testEnvironment) testRollout(t *testing.T) {
	const namespace, route = "rollout", "policy.routes.create-payment."
	port := e.createService(t, namespace)
	testutil.Must(t, e.upgradeRelease(t, namespace, port, route+"mode=observe"))
	e.waitForCondition(t, namespace, "payments", api.Programmed, "NoProxies")
	pods := []injectedPod{e.startSidecarPod(t, namespace, port), e.startSidecarPod(t, namespace, port)}
	waitForStatus := func(reason, modes, proxies string) {
		t.Helper()
		testutil.WaitUntilSuccess(t, "the status", func() error {
			if status := e.waitForCondition(t, namespace, "payments", api.Programmed, reason).Status; status.Modes != modes || status.Proxies != proxies {
				return fmt.Errorf("got %+v, expected modes %q and proxies %q", status, modes, proxies)
			}
			return nil
		})
	}
	waitForStatus(api.Programmed, "1 observe", "2/2")
	pods[0].expectEnforcement(t, "payments", "observed", false)
	pods[0].expectNoFindings(t)

	testutil.Must(t, e.upgradeRelease(t, namespace, port, route+"mode=enforce"))
	e.waitForNewRevision(t, pods[0])
	waitForStatus("Pending", "1 enforce", "1/2")
	e.waitForNewRevision(t, pods[1])
	waitForStatus(api.Programmed, "1 enforce", "2/2")
	if first, retry := pods[0].sendPayment(t, "payments", "enforced"), pods[1].sendPayment(t, "payments", "enforced"); first != retry {
		t.Errorf("the retry on another pod got execution %s, expected %s", retry, first)
	}
	e.expectRecord(t, namespace, "enforced")

	// /policies does not show retention, so only the revision distinguishes this generation.
	e.waitForObject(t, namespace, pods[0].pod.Name, pods[0].pod)
	lastRefresh := pods[0].pod.Annotations[api.RefreshAnnotation]
	testutil.Must(t, e.upgradeRelease(t, namespace, port, route+"retention=48h"))
	waitForStatus("Pending", "1 enforce", "0/2")
	testutil.WaitUntil(t, "a refresh of the outdated pod", func() bool {
		e.waitForObject(t, namespace, pods[0].pod.Name, pods[0].pod)
		return pods[0].pod.Annotations[api.RefreshAnnotation] != lastRefresh
	})
	expectError(t, e.upgradeRelease(t, namespace, port, route+"retention=1s", route+"lease=2s"), "spec.routes.create-payment.lease: 2s is longer than the retention")

	testutil.Must(t, e.upgradeRelease(t, namespace, port, "drainSeconds=90"))
	testutil.WaitUntil(t, "the status to report pods with other settings", func() bool {
		return strings.Contains(fmt.Sprint(e.waitForCondition(t, namespace, "payments", api.Programmed, "Pending").Status), "must be replaced")
	})

	e.apply(t, serviceManifest, namespace, "payments", port)
	e.waitForCondition(t, namespace, "payments", api.Programmed, "Bypassed")
}

func (e *testEnvironment) testMigration(t *testing.T) {
	const namespace = "migration"
	port := e.createService(t, namespace)
	store := "store.url=" + e.storeURL + ",store.secret.name=idemgate-store,store.secret.passwordKey=,store.timeout=30s,check.enabled=false"
	testutil.Must(t, e.upgradeRelease(t, namespace, port, store, "attach=sidecar"))
	old := newProxy(t)
	for volume, name := range map[string]string{"policy": "payments-idemgate-policy", "config": "payments-idemgate-policy-config"} {
		var configMap corev1.ConfigMap
		e.waitForObject(t, namespace, name, &configMap)
		old.writeVolume(t, volume, configMap.Data)
	}
	old.writeVolume(t, "secret", e.readSecret(t, namespace))
	old.start(t)
	first := old.sendPayment(t, "payments", "live")

	for setting, expected := range map[string]string{
		"policy.name=other":         "the policy's name changes from billing to other",
		"namespace=migration.other": `spec.namespace: changes from "migration.payments.service"`,
		"store.secret.name=other":   "the release's secret is other/seal",
	} {
		expectError(t, e.upgradeRelease(t, namespace, port, store, setting), expected)
	}
	testutil.Must(t, e.upgradeRelease(t, namespace, port, store))
	injected := e.startSidecarPod(t, namespace, port)
	if retry := injected.sendPayment(t, "payments", "live"); retry != first {
		t.Errorf("the retry after the move got execution %s, expected %s", retry, first)
	}
}

func (e *testEnvironment) testInjection(t *testing.T) {
	const namespace, port = "injection", 8080
	e.createNamespace(t, namespace, selectedLabels)
	expectError(t, e.Create(t.Context(), newPod(t, namespace, "named", "sidecar", port)), "no IdempotencyPolicy in namespace injection targets a Service that selects it")
	expectError(t, e.Create(t.Context(), newPod(t, namespace, "named", "enabled", port)), "must be sidecar or istio")
	for name, test := range map[string]struct{ targetPort, expectedError string }{
		"named": {"http", ""}, "sidecar-port": {"10000", ""},
		"service-port": {"8080", "bypasses the sidecar"}, "other-port": {"9090", "no targetPort of Service other-port reaches the sidecar"},
	} {
		e.apply(t, serviceManifest, namespace, name, test.targetPort)
		e.apply(t, policyManifest, namespace, name, "targetRefs: [{kind: Service, name: "+name+"}], "+paymentRoutes)
		pod := newPod(t, namespace, name, "sidecar", port)
		err := e.Create(t.Context(), pod)
		if test.expectedError != "" {
			expectError(t, err, test.expectedError)
			continue
		}
		testutil.Must(t, err)
		service, sidecar := pod.Spec.Containers[0], findContainer(pod.Spec.InitContainers, "idemgate")
		if service.Lifecycle.PreStop == nil || *pod.Spec.TerminationGracePeriodSeconds <= 75 {
			t.Errorf("%s: the pod does not drain: %+v", name, pod.Spec)
		}
		if name == "named" && (service.Ports[0].Name != "" || sidecar.Ports[0].Name != "http" || service.LivenessProbe.HTTPGet.Port != intstr.FromInt(port)) {
			t.Errorf("the port's name did not move to the sidecar: %+v", pod.Spec)
		}
		pod.Name, pod.ResourceVersion, pod.UID = "", "", ""
		expectError(t, e.Create(t.Context(), pod), "the pod already has the volume")
	}
}
