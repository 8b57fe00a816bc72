package main

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// testEnvironment is a cluster whose platform uses a real Valkey, Istio and Envoy Gateway.
type testEnvironment struct {
	*cluster
	storeURL string
	// settings are the platform chart's values.
	settings []string
}

// TestController shares one API server. The subtests that restart the controller run in sequence, around the parallel ones.
func TestController(t *testing.T) {
	go func() { _ = buildPrograms() }() // newProxy reports the error.
	e := &testEnvironment{cluster: startCluster(t), storeURL: testserver.StartValkey(t).URL}
	e.settings = []string{
		"valkey.enabled=false", "store.url=" + e.storeURL, "store.secret.passwordKey=", "envoyGateway.enabled=true",
		"controller.proxy.store.timeout=30s", "controller.proxy.istio.version=1.31",
	}
	e.installMeshDefinitions(t)
	if !t.Run("Secrets", e.testSecrets) {
		return
	}
	e.installPlatform(t, e.settings...)
	t.Run("Parallel", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"Rollout": e.testRollout, "Migration": e.testMigration, "Injection": e.testInjection,
			"InvalidPolicies": e.testInvalidPolicies, "IdentityChanges": e.testIdentityChanges, "Requirements": e.testRequirements,
			"Istio": e.testIstio, "Gateway": e.testGateway, "ExtensionPolicies": e.testExtensionPolicies, "Permissions": e.testPermissions,
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t)
			})
		}
	})
	t.Run("OutageAndOverride", e.testOutageAndOverride)
}

func (e *testEnvironment) testSecrets(t *testing.T) {
	e.installPlatform(t, "valkey.enabled=true")
	source := e.readSecret(t, platformNamespace)
	if len(source["password"]) < 32 || len(source["seal"]) < 32 || source["password"] == source["seal"] {
		t.Fatalf("expected two random values, got %q", source)
	}
	e.createNamespace(t, "unselected", "{}")
	e.createNamespace(t, "own-secret", "{}")
	e.apply(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: own-secret, name: idemgate-store}, stringData: {seal: own}}")
	e.createNamespace(t, "own-secret", selectedLabels)
	e.createNamespace(t, "selected", selectedLabels)
	if copied := e.readSecret(t, "selected"); !maps.Equal(copied, source) {
		t.Errorf("got the copy %q, expected %q", copied, source)
	}

	// Without any copy, only the marker shows that the Secret has existed.
	e.createNamespace(t, "selected", "{}")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: platformNamespace, Name: "idemgate-store"}}
	if own := e.readSecret(t, "own-secret"); !maps.Equal(own, map[string]string{"seal": "own"}) {
		t.Errorf("the namespace's own Secret changed to %q", own)
	}
	e.waitForObject(t, platformNamespace, controllerName+"-initialized", &corev1.ConfigMap{})
	for _, namespace := range []string{platformNamespace, "selected"} {
		testutil.Must(t, e.Delete(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: secret.Name}}))
	}
	testutil.WaitUntil(t, "the refusal to regenerate", func() bool { return strings.Contains(e.controller.Output(), "is not regenerated") })
	expectError(t, e.Get(t.Context(), client.ObjectKeyFromObject(secret), secret), "not found")
	expectError(t, e.Get(t.Context(), client.ObjectKey{Namespace: "unselected", Name: secret.Name}, secret), "not found")

	e.createNamespace(t, "selected", selectedLabels)
	for _, seal := range []string{"restored", source["seal"]} {
		e.apply(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: idemgate, name: idemgate-store}, stringData: {seal: %q, password: p}}", seal)
		testutil.WaitUntil(t, "the copy to follow the source", func() bool { return e.readSecret(t, "selected")["seal"] == seal })
	}
}

// testPermissions checks that the controller's role excludes what it does not need.
func (e *testEnvironment) testPermissions(t *testing.T) {
	for attributes, expected := range map[string]bool{
		"{verb: get, resource: secrets, namespace: shop, name: idemgate-store}":                                     true,
		"{verb: get, resource: secrets, namespace: shop, name: other}":                                              false,
		"{verb: get, resource: secrets, namespace: idemgate, name: other}":                                          false,
		"{verb: list, resource: secrets}":                                                                           false,
		"{verb: create, resource: secrets, namespace: shop}":                                                        false,
		"{verb: delete, resource: secrets, namespace: shop, name: idemgate-store}":                                  false,
		"{verb: patch, resource: pods, namespace: shop}":                                                            false,
		"{verb: update, group: idemgate.io, resource: idempotencyrequirements}":                                     false,
		"{verb: update, group: admissionregistration.k8s.io, resource: mutatingwebhookconfigurations, name: other}": false,
	} {
		review := parseObjects(t, "{apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: 'system:serviceaccount:idemgate:idemgate-controller', resourceAttributes: "+attributes+"}}")[0]
		testutil.Must(t, e.Create(t.Context(), review))
		if allowed := review.Object["status"].(map[string]any)["allowed"]; allowed != expected {
			t.Errorf("%s: allowed is %v, expected %t", attributes, allowed, expected)
		}
	}
}

func (e *testEnvironment) testOutageAndOverride(t *testing.T) {
	const namespace = "outage"
	port := e.createService(t, namespace)
	testutil.Must(t, e.upgradeRelease(t, namespace, port))
	pod := e.startSidecarPod(t, namespace, port)
	e.waitForCondition(t, namespace, "payments", api.Programmed, api.Programmed)

	const leaderSeries = `leader_election_master_status{name="idemgate-controller"}`
	standby := e.startController(t, testserver.FreePort(t))
	if leader, other := e.controller.readMetric(t, leaderSeries), standby.readMetric(t, leaderSeries); leader != 1 || other != 0 {
		t.Errorf("got leader status %v and %v, expected 1 and 0", leader, other)
	}
	e.controller.Stop()
	testutil.WaitUntil(t, "the standby to reconcile", func() bool {
		return standby.readMetric(t, `idemgate_controller_policy_condition{condition="Programmed",policy_name="payments",policy_namespace="outage"}`) == 1
	})
	standby.Stop()

	expectError(t, e.Create(t.Context(), newPod(t, namespace, "payments", "sidecar", port)), "failed calling webhook")
	unlabelled := newPod(t, namespace, "other", "sidecar", port)
	delete(unlabelled.Labels, api.InjectLabel)
	testutil.Must(t, e.Create(t.Context(), unlabelled))
	first := pod.sendPayment(t, "payments", "before-restart")
	pod.Stop()
	pod.start(t)
	if retry := pod.sendPayment(t, "payments", "before-restart"); retry != first {
		t.Errorf("the restarted proxy returned execution %s, expected %s", retry, first)
	}

	config, err := os.ReadFile(e.configPath)
	testutil.Must(t, err)
	e.configPath = writeFile(t, t.TempDir(), "config.json", strings.Replace(string(config), `"values": {
    "image"`, `"values": {"resources": {"limits": {"memory": "1Mi"}}, "image"`, 1))
	output, err := e.newControllerCommand(t, "record", namespace+"/payments", "list").CombinedOutput()
	expectError(t, fmt.Errorf("%w: %s", err, output), "the platform's values: resources.limits.memory")

	e.installPlatform(t, append(e.settings, "controller.overrideMode=off")...)
	e.waitForNewRevision(t, pod)
	testutil.WaitUntil(t, "the override in the status", func() bool {
		return e.waitForCondition(t, namespace, "payments", api.Programmed, api.Programmed).Status.Modes == "1 off"
	})
	pod.expectEnforcement(t, "payments", "overridden", false)
	e.expectRecord(t, namespace, "before-restart")
}
