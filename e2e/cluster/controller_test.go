//go:build cluster

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	injectedSelector   = "app=injected"
	controllerSelector = "app.kubernetes.io/name=idemgate-controller"
	// otherCustomer differs from payment only under the second map.
	otherCustomer = `{"amount": 1, "currency": "usd", "customer": "b"}`
)

// injectedRelease is the example chart with attach: injected.
type injectedRelease struct {
	namespace
	addr string
	pods []pod
}

func testController(t *testing.T, n *node) {
	createVolume(t)
	n.adoptNamespace(t, "idemgate").helm("upgrade", "--install", "idemgate", platformChart, "--create-namespace",
		"--set=controller.enabled=true", "--wait", "--timeout", waitTimeout.String())
	ns := n.createNamespace(t, "injected")
	ns.kubectl("label", "namespace", ns.name, "idemgate.io/enabled=true", "tier=payments")
	ns.helm("install", "injected", exampleChart, "--set=idemgate.attach=injected,"+route+"mode=off")
	pods := ns.waitForPods(injectedSelector, 2)
	addr := ns.waitForService("injected")
	for _, c := range []struct {
		name string
		test func(injectedRelease)
	}{
		{"rollout", injectedRelease.testRollout},
		{"requirement", injectedRelease.testRequirement},
		{"outage", injectedRelease.testControllerOutage},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(injectedRelease{namespace{n, t, ns.name}, addr, pods}) })
	}
}

func (r injectedRelease) testRollout() {
	load := r.startLoad(r.t, r.addr, false)
	r.applyRevision(routeState{"observe", 100, "1"}, upgradeArgs(route+"mode=observe"))
	observedKey := newKey()
	r.expectEverywhere(observedKey, payment, executed)

	r.applyRevision(routeState{"enforce", 10, "1"}, upgradeArgs(route+"mode=enforce", route+"enforcePercent=10"))
	load.waitForKeys(20)
	r.applyRevision(routeState{"enforce", 100, "1"}, upgradeArgs(route+"enforcePercent=100"))
	load.isEnforced.Store(true)
	r.expectEverywhere(observedKey, payment, replayed)

	firstMapKey := r.storeNewKey()
	r.applyRevision(routeState{"enforce", 100, "2"}, upgradeArgs(route+"fingerprint.version=2", route+"fingerprint.include={/amount,/currency,/customer}"))
	secondMapKey := r.storeNewKey()
	checkStoredMapsApply := func() {
		r.expectEverywhere(firstMapKey, otherCustomer, replayed)
		r.expectEverywhere(secondMapKey, payment, replayed)
		r.expectEverywhere(secondMapKey, otherCustomer, "FingerprintMismatch")
		load.waitForKeys(20)
	}
	checkStoredMapsApply()
	r.applyRevision(routeState{"enforce", 100, "1"}, []string{"rollback", "injected"})
	checkStoredMapsApply()
	r.expectEverywhere(r.storeNewKey(), otherCustomer, replayed)

	load.stop()
	if pods := r.listPods(injectedSelector); !reflect.DeepEqual(listContainerIDs(pods), listContainerIDs(r.pods)) {
		r.t.Errorf("a container restarted: the pods were %+v, and are %+v", r.pods, pods)
	}
}

func (r injectedRelease) testRequirement() {
	const (
		refund   = "idemgate.policy.routes.refund."
		specific = "idemgate.policy.routes.legacy-refund."
	)
	r.applyRevision(routeState{"enforce", 100, "1"}, upgradeArgs(route+"mode=enforce", refund+"match=POST /v1/payments/{id}/refunds"))
	load := r.startLoad(r.t, r.addr, true)
	setExemptions := func(exemptions string) {
		r.kubectl("apply", "-f", writeManifest(r.t, `{apiVersion: idemgate.io/v1alpha1, kind: IdempotencyRequirement, metadata: {name: payments}, spec: {
			namespaceSelector: {matchLabels: {tier: payments}}, rules: [{match: "POST /v1/payments/{id}/refunds", mode: enforce}], exemptions: [%s]}}`, exemptions))
		r.kubectl("wait", "--for=condition=Accepted", "idempotencyrequirement/payments", "--timeout", waitTimeout.String())
	}
	exemptUntil := func(expiry time.Time) {
		setExemptions(fmt.Sprintf(`{namespace: injected, route: refund, reason: rollout, expires: %q}`, expiry.UTC().Format(time.RFC3339)))
	}
	expectRejection := func(expected string, settings ...string) {
		r.t.Helper()
		if output, err := r.tryHelm(upgradeArgs(settings...)...); err == nil || !strings.Contains(output, "requirement payments") || !strings.Contains(output, expected) {
			r.t.Errorf("%q: expected a rejection that mentions %q, got %v:\n%s", settings, expected, err, output)
		}
	}

	setExemptions("")
	expectRejection("route refund", refund+"mode=observe")
	expectRejection("route legacy-refund", specific+"match=POST /v1/payments/legacy/refunds", specific+"mode=observe")
	exemptUntil(time.Now().Add(time.Hour))
	r.helm(upgradeArgs(refund + "mode=observe")...)
	r.kubectl("wait", "--for=condition=Compliant", "idempotencypolicy/injected", "--timeout", waitTimeout.String())
	exemptUntil(time.Now().Add(10 * time.Second))
	r.kubectl("wait", "--for=condition=Compliant=False", "idempotencypolicy/injected", "--timeout", waitTimeout.String())
	r.kubectl("wait", "--for=jsonpath={.status.expiredExemptions[0].route}=refund", "idempotencyrequirement/payments", "--timeout", waitTimeout.String())
	expectRejection("route refund", refund+"retention=48h")
	r.helm(upgradeArgs(refund + "mode=enforce")...)
	load.stop()
}

func (r injectedRelease) testControllerOutage() {
	r.applyRevision(routeState{"enforce", 100, "1"}, upgradeArgs(route+"mode=enforce"))
	load, platform := r.startLoad(r.t, r.addr, true), &namespace{r.node, r.t, "idemgate"}
	controllers := platform.waitForPods(controllerSelector, 2)
	platform.kubectl("scale", "deployment/idemgate-controller", "--replicas=0")
	for _, p := range controllers {
		// The container may have exited already.
		_ = killContainer(p.findContainer("controller"))
	}
	platform.waitForPods(controllerSelector, 0)
	load.waitForKeys(50)
	load.stop()

	key, before := r.storeNewKey(), r.pods[0].findContainer("idemgate")
	testutil.Must(r.t, killContainer(before))
	waitUntil(r.t, "the proxy to restart", func() error {
		if c := r.listPods(injectedSelector)[0].findContainer("idemgate"); c.ContainerID == before.ContainerID || !c.Ready {
			return fmt.Errorf("its status is %+v", c)
		}
		return nil
	})
	r.expectEverywhere(key, payment, replayed)
	r.expectEverywhere(r.storeNewKey(), payment, replayed)

	runPod := []string{"--namespace=default", "run", "dry-run", "--image=payments:1.0.0", "--dry-run=server"}
	runCommand(r.t, "kubectl", runPod...)
	if output, err := tryCommand("kubectl", append(runPod, "--labels=idemgate.io/inject=sidecar")...); err == nil || !strings.Contains(output, "webhook") {
		r.t.Errorf("expected the webhook's failure to reject a labelled pod, got %v: %s", err, output)
	}
}

func killContainer(c containerStatus) error {
	_, err := tryCommand("ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", strings.TrimPrefix(c.ContainerID, "containerd://"))
	return err
}

func listContainerIDs(pods []pod) (ids []string) {
	for _, p := range pods {
		ids = append(ids, p.findContainer("idemgate").ContainerID, p.findContainer("service").ContainerID)
	}
	return ids
}

func upgradeArgs(settings ...string) []string {
	args := []string{"upgrade", "injected", exampleChart, "--reuse-values"}
	for _, setting := range settings {
		args = append(args, "--set", setting)
	}
	return args
}

type routeState struct {
	Mode           string
	EnforcePercent int
	Version        string
}

// applyRevision runs Helm, and checks that Programmed becomes true only after every proxy has the expected route.
func (r injectedRelease) applyRevision(expected routeState, helmArgs []string) {
	r.t.Helper()
	helmStart := time.Now()
	r.helm(helmArgs...)
	helmEnd, programmed := time.Now(), make(chan error, 1)
	go func() {
		_, err := tryCommand("kubectl", "--namespace", r.name, "wait", "--for=condition=Programmed", "idempotencypolicy/injected", "--timeout", waitTimeout.String())
		programmed <- errors.Join(err, r.checkRoute(expected))
	}()
	delay := waitUntil(r.t, fmt.Sprintf("every proxy to have %+v", expected), func() error { return r.checkRoute(expected) })
	if err := <-programmed; err != nil {
		r.t.Errorf("when the wait for Programmed ended: %v", err)
	}
	r.t.Logf("%+v: helm %s took %v; every proxy had the route %v later, and Programmed was true %v later",
		expected, helmArgs[0], helmEnd.Sub(helmStart).Round(10*time.Millisecond), delay, time.Since(helmEnd).Round(10*time.Millisecond))
}

// checkRoute returns nil if every proxy has the route create-payment in the expected state.
func (r injectedRelease) checkRoute(expected routeState) error {
	for _, p := range r.pods {
		var page struct {
			Gates []struct {
				Routes []struct {
					Name string
					routeState
				}
			}
		}
		_, body, err := harness.Get("http://" + p.Status.PodIP + ":9464/policies")
		if err := errors.Join(err, json.Unmarshal([]byte(body), &page)); err != nil {
			return err
		}
		var got routeState
		for _, loaded := range page.Gates[0].Routes {
			if loaded.Name == "create-payment" {
				got = loaded.routeState
			}
		}
		if got != expected {
			return fmt.Errorf("pod %s has %+v", p.Metadata.Name, got)
		}
	}
	return nil
}

// storeNewKey returns a key whose payment has run.
func (r injectedRelease) storeNewKey() string {
	key := newKey()
	r.expectResult(r.addr, key, payment, executed)
	return key
}

func (r injectedRelease) expectEverywhere(key, body, expected string) {
	r.t.Helper()
	for _, p := range r.pods {
		r.expectResult(p.Status.PodIP+":10000", key, body, expected)
	}
}

// expectResult retries as a client would, because a loaded machine can exceed the store's timeout.
func (r injectedRelease) expectResult(addr, key, body, expected string) {
	r.t.Helper()
	var result string
	waitUntil(r.t, "a final response", func() error {
		if result = sendPayment(r.t, addr, key, body); result == "StoreUnavailable" || result == "RequestInProgress" {
			return errors.New(result)
		}
		return nil
	})
	if result != expected {
		r.t.Errorf("%s at %s got %s, expected %s", body, addr, result, expected)
	}
}
