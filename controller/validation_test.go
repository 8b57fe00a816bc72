package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
)

const paymentsTarget = "targetRefs: [{kind: Service, name: payments}], "

func (e *testEnvironment) testInvalidPolicies(t *testing.T) {
	const namespace = "invalid"
	e.createNamespace(t, namespace, selectedLabels)
	e.apply(t, policyManifest, namespace, "first", "targetRefs: [{kind: Service, name: taken}], "+paymentRoutes)
	e.waitForCondition(t, namespace, "first", api.Accepted, "TargetNotFound")
	for spec, expected := range map[string]string{
		paymentsTarget + "routes: {a: {match: /a, scope: shared, mdoe: observe}}":                 `spec.routes.a.mdoe: unknown field; did you mean "mode"?`,
		paymentsTarget + "routes: {a: {match: /a, scope: shared, fingerprint: {includes: [/a]}}}": `spec.routes.a.fingerprint.includes: unknown field`,
		paymentsTarget + "routes: {a: {match: /a}}":                                               "spec.routes.a: no scope",
		paymentsTarget + "defaults: {scope: shared}, routes: {a: {match: /a}, b: {match: /a}}":    "conflicts with",
		paymentsTarget + "routes: {a: {match: /a, scope: shared, timeout: 5m}}":                   "raise drainSeconds",
		paymentsTarget + "descriptorSetFile: /etc/idemgate/secret/seal, " + paymentRoutes:         "spec.descriptorSetFile: a policy resource must not name a file",
		paymentsTarget + "store: {url: 'memory://'}, " + paymentRoutes:                            "spec.store: unknown field",
		paymentsTarget + "namespace: rollout.payments.service, " + paymentRoutes:                  "could contain another team's records",
		paymentsTarget + "port: 9464, " + paymentRoutes:                                           "are both 9464",
		"targetRefs: [{kind: Service, name: taken}], " + paymentRoutes:                            "Service taken is already a target of IdempotencyPolicy first",
		"targetRefs: [{kind: HTTPRoute, name: a, namespace: other}], " + paymentRoutes:            "an item has only group, kind and name",
		"targetRefs: [{kind: Gateway, name: a}], " + paymentRoutes:                                "spec.targetRefs[0]: expected a Service",
		"targetRefs: [{kind: Service, name: a}, {kind: HTTPRoute, name: a}], " + paymentRoutes:    "either Services or routes",
		"targetRefs: [], " + paymentRoutes:                                                        "expected 1 to 16 items",
	} {
		expectError(t, e.tryApply(t, policyManifest, namespace, "payments", spec), expected)
	}
	expectError(t, e.tryApply(t, policyManifest, "unselected", "payments", paymentsTarget+paymentRoutes), "controller.namespaceSelector")

	// A policy that stops being valid keeps its last configuration.
	const namespaceManifest = "{apiVersion: v1, kind: Namespace, metadata: {name: invalid, labels: " + selectedLabels + ", annotations: {idemgate.io/record-namespaces: %q}}}"
	e.apply(t, namespaceManifest, "other, legacy")
	e.apply(t, policyManifest, namespace, "payments", paymentsTarget+"namespace: legacy, routes: {a: {match: /a, mode: off}}")
	var configMap corev1.ConfigMap
	e.waitForObject(t, namespace, "payments-idemgate-managed", &configMap)
	for _, labels := range []string{"{}", "{idemgate.io/policy: other}", "null"} {
		testutil.Must(t, e.mergePatch(t, &configMap, "{metadata: {labels: %s}, data: {policy.json: edited}}", labels))
		testutil.WaitUntil(t, "the edit to be reverted", func() bool {
			e.waitForObject(t, namespace, configMap.Name, &configMap)
			return strings.Contains(configMap.Data["policy.json"], `"mode": "off"`)
		})
	}
	e.apply(t, serviceManifest, namespace, "payments", "http")
	e.waitForCondition(t, namespace, "payments", api.Programmed, "NoProxies")
	testutil.Must(t, e.mergePatch(t, &configMap, "{immutable: true, data: {policy.json: edited}}"))
	testutil.WaitUntil(t, "the failed write in the status", func() bool {
		return strings.Contains(fmt.Sprint(e.waitForCondition(t, namespace, "payments", api.Programmed, "Pending").Status), "immutable")
	})
	e.apply(t, namespaceManifest, "")
	e.waitForCondition(t, namespace, "payments", api.Accepted, "Invalid")
	e.waitForObject(t, namespace, configMap.Name, &configMap)
}

func (e *testEnvironment) testIdentityChanges(t *testing.T) {
	const namespace = "identity"
	e.createService(t, namespace)
	e.apply(t, policyManifest, namespace, "payments", paymentsTarget+paymentRoutes)
	resource := &api.IdempotencyPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "payments"}}
	changes := map[string]string{
		"defaults: {scope: shared}":                  "spec.routes.create-payment: the scope changes",
		"name: other":                                "the policy's name changes from payments to other",
		"namespace: identity.other":                  "spec.namespace: changes",
		"targetRefs: [{kind: Service, name: other}]": "Service payments is no longer guarded",
	}
	for change, expected := range changes {
		expectError(t, e.mergePatch(t, resource, "{spec: {%s}}", change), expected)
	}
	expectError(t, e.mergePatch(t, resource, "{spec: {%s}}", routeTarget), "cannot change between Services and routes")
	for change := range changes {
		testutil.Must(t, e.mergePatch(t, resource, `{metadata: {annotations: {idemgate.io/allow-forgetting-keys: "true"}}, spec: {%s}}`, change))
	}
}

func (e *testEnvironment) testRequirements(t *testing.T) {
	const namespace = "required"
	for _, name := range []string{namespace, "required-empty"} {
		e.createNamespace(t, name, `{idemgate.io/enabled: "true", tier: payments}`)
	}
	e.apply(t, serviceManifest, namespace, "payments", "http")
	require := func(fields string) {
		e.apply(t, requirementManifest, "payments", `{namespaceSelector: {matchLabels: {tier: payments}}, rules: [{match: "POST /payments/{rest...}", key: required}], `+fields+"}")
	}
	applyPolicy := func(routes string) error {
		return e.tryApply(t, policyManifest, namespace, "payments", paymentsTarget+`defaults: {scope: shared, key: required}, routes: {all: {match: "POST /payments/"}, `+routes+"}")
	}
	waitForStatus := func(expectedRoutes []string, expectedExpiredCount int) {
		t.Helper()
		testutil.WaitUntilSuccess(t, "the requirement's status", func() error {
			var resource api.IdempotencyRequirement
			testutil.Must(t, e.Get(t.Context(), client.ObjectKey{Name: "payments"}, &resource))
			status := resource.Status
			if status.ObservedGeneration != resource.Generation || len(status.ExpiredExemptions) != expectedExpiredCount || !slices.Equal(status.NamespacesWithoutPolicy, []string{"required-empty"}) ||
				!slices.EqualFunc(status.Violations, expectedRoutes, func(v api.Violation, route string) bool { return v.Route == route }) {
				return fmt.Errorf("got %+v", status)
			}
			return nil
		})
	}
	expectError(t, e.tryApply(t, requirementManifest, "bad", "{namespaceSelector: {matchLabel: {a: b}}, rules: [{match: /a}]}"), "spec.namespaceSelector")
	expectError(t, e.tryApply(t, requirementManifest, "bad", "{namespaceSelector: {}, rules: [{match: /a, minRetension: 1h}]}"), `did you mean "minRetention"`)

	const weakRoute, exemption = `void: {match: "POST /payments/{id}/void", mode: observe}`, "exemptions: [{namespace: required, %s reason: rollout, expires: %q}]"
	require("")
	expectError(t, applyPolicy(weakRoute), "spec.routes.void: requirement payments")
	expectError(t, applyPolicy(`upper: {match: "POST /Payments/big", mode: observe}`), "POST /Payments/big reaches route upper")
	testutil.Must(t, applyPolicy(""))
	resource := e.waitForCondition(t, namespace, "payments", api.Compliant, api.Compliant)
	expectError(t, e.Delete(t.Context(), resource), "requirement payments requires a policy for Service payments")

	require(fmt.Sprintf(exemption, "route: void,", "2999-01-01T00:00:00Z"))
	testutil.Must(t, applyPolicy(weakRoute))
	waitForStatus(nil, 0)
	expectError(t, e.Delete(t.Context(), resource), "requires a policy")
	require(fmt.Sprintf(exemption, "route: void,", time.Now().Add(2*time.Second).Format(time.RFC3339)))
	waitForStatus([]string{"void"}, 1)
	e.waitForCondition(t, namespace, "payments", api.Compliant, "Violated")
	expectError(t, applyPolicy(weakRoute+", other: {match: POST /other}"), "spec.routes.void")

	require("action: Warn")
	testutil.Must(t, applyPolicy(weakRoute+`, second: {match: "POST /payments/{id}/second", mode: off}`))
	waitForStatus([]string{"second", "void"}, 0)
	require(fmt.Sprintf(exemption, "", "2999-01-01T00:00:00Z"))
	testutil.Must(t, e.Delete(t.Context(), resource))
}
