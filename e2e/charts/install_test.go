package charts

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// installPlatform installs, upgrades and rolls back the platform chart, and leaves its Valkey running.
func installPlatform(t *testing.T, c *cluster) (storeURL string, proxy envoyProxy) {
	n, addr := c.namespace(t, "idemgate"), testserver.FreeAddr(t)
	n.helm("install", "idemgate", platformChart, exampleValues(platformChart, "everything"), "--set=valkey.port="+getPort(addr))
	n.helm("upgrade", "idemgate", platformChart, exampleValues(platformChart, "existing-store"))
	if remaining := n.list("StatefulSet", "NetworkPolicy", "PodMonitor"); len(remaining) > 0 {
		t.Errorf("an existing store left %+v", remaining)
	}
	n.helm("rollback", "idemgate")

	installed := n.list("ConfigMap", "StatefulSet", "EnvoyProxy", "PodMonitor", "PrometheusRule")
	installed.find(t, "PodMonitor", "idemgate")
	installed.find(t, "PrometheusRule", "idemgate")
	testutil.Must(t, n.admit(installed.find(t, "StatefulSet", "")))
	startValkey(t, valkeyPod(t, installed), installed)
	return "redis://" + addr, parse[envoyProxy](t, installed.find(t, "EnvoyProxy", "").Spec)
}

// testCheck shows that the hook rejects what the schema cannot detect, before anything has changed.
func testCheck(t *testing.T, n *namespace) {
	release := func(args ...string) []string {
		return append([]string{"upgrade", "--install", "payments", policyChart, exampleValues(policyChart, "sidecar")}, args...)
	}
	live := func() string { return n.list("ConfigMap").find(t, "ConfigMap", "-policy").Data["policy.json"] }
	expectRejection := func(expected string, args ...string) {
		t.Helper()
		if output, err := n.tryHelm(release(args...)...); err == nil || !strings.Contains(output, expected) {
			t.Fatalf("%q: expected a failure that mentions %q, got %v:\n%s", args, expected, err, output)
		}
	}
	const (
		conflict   = "--set=policy.routes.duplicate.match=POST /v1/payments"
		otherScope = "--set=policy.defaults.scope[0].header=x-tenant"
	)

	expectRejection("duplicate", conflict)
	for _, o := range n.list("ConfigMap") {
		if strings.HasSuffix(o.Metadata.Name, "-policy") {
			t.Error("a policy that does not load was installed")
		}
	}
	n.helm(release()...)
	before := live()
	expectRejection("duplicate", conflict)
	expectRejection("scope", otherScope)
	expectRejection("namespace changes", "--set=namespace=other")
	expectRejection("store.url changes", "--set=store.url=redis://other:6379")
	if live() != before {
		t.Errorf("a rejected upgrade changed the policy to %s", live())
	}
	n.helm(release(otherScope, "--set=check.allowForgettingKeys=true")...)
	if !strings.Contains(live(), "x-tenant") {
		t.Errorf("the allowed change is not in %s", live())
	}
}

// testStandalone installs the policy chart with no parent, and applies the patch that its notes give.
func testStandalone(t *testing.T, n *namespace) {
	bare := object{Spec: json.RawMessage(`{"template": {"metadata": {}, "spec": {"containers": [{"name": "service", "image": "service"}]}}}`)}
	if err := n.admit(bare); err == nil || !strings.Contains(err.Error(), "violates PodSecurity") {
		t.Errorf("the namespace must reject a pod that is not hardened: %v", err)
	}
	for _, attach := range []string{"envoy-gateway", "istio", "sidecar"} {
		output := n.helm("upgrade", "--install", "payments", policyChart, exampleValues(policyChart, attach), "--set=namespace=standalone")
		_, notes, hasPatch := strings.Cut(output, "\nspec:\n")
		if hasPatch != (attach != "envoy-gateway") {
			t.Fatalf("the notes for %s are:\n%s", attach, output)
		}
		if !hasPatch {
			continue
		}
		notes = strings.Replace(notes, "- name: SERVICE-CONTAINER", `- name: service
          image: service
          securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`, 1)
		patched := object{Spec: parse[json.RawMessage](t, notes)}
		testutil.Must(t, n.admit(patched))
		if attach == "istio" {
			collectIstioConfig(t, getPodTemplate(t, patched), n.list("EnvoyFilter"), "8080")
		}
	}
	n.helm("uninstall", "payments")
	if remaining := n.list("ConfigMap", "Job", "EnvoyFilter", "EnvoyExtensionPolicy"); len(remaining) > 0 {
		t.Errorf("uninstalling left %+v", remaining)
	}
}
