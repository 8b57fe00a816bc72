package charts

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/version"
	"github.com/idemgate/idemgate/policy"
)

var attachments = []string{"sidecar", "istio", "envoy-gateway"}

func TestLint(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{
		{platformChart},
		{platformChart, exampleValues(platformChart, "everything")},
		{platformChart, exampleValues(platformChart, "existing-store")},
		{policyChart, exampleValues(policyChart, "sidecar")},
		{policyChart, exampleValues(policyChart, "istio")},
		{policyChart, exampleValues(policyChart, "envoy-gateway")},
		{parentChart(t)},
	} {
		// Lint only logs a template's fail message.
		if out, err := helm(t, append([]string{"lint", "--strict"}, args...)...).CombinedOutput(); err != nil || strings.Contains(string(out), "funcMap fail") {
			t.Errorf("%q: %v\n%s", args, err, out)
		}
	}
}

func TestChartVersionsMatchTheRelease(t *testing.T) {
	for _, chart := range []string{platformChart, policyChart} {
		got := parse[struct{ Version, AppVersion string }](t, harness.ReadFile(t, filepath.Join(chart, "Chart.yaml")))
		if got.Version != version.Number || got.AppVersion != version.Number {
			t.Errorf("%s has %+v, and the release is %s", chart, got, version.Number)
		}
	}
}

// Argo CD renders repeatedly without a cluster, and requires identical results.
// It passes the cluster's version, which only kubeversion.yaml reads.
func TestTemplatesDependOnlyOnValues(t *testing.T) {
	nondeterministic := regexp.MustCompile(`\{\{[^/][^}]*\b(lookup|tpl|now|rand[A-Z]\w+|uuidv4|Capabilities|IsUpgrade|IsInstall|Revision)\b`)
	for _, chart := range []string{platformChart, policyChart} {
		names, err := fs.Glob(os.DirFS(chart), "templates/*")
		if err != nil || len(names) == 0 {
			t.Fatalf("%s has no templates: %v", chart, err)
		}
		for _, name := range names {
			if use := nondeterministic.FindString(harness.ReadFile(t, filepath.Join(chart, name))); use != "" && name != "templates/kubeversion.yaml" {
				t.Errorf("%s: %s", name, use)
			}
		}
	}
}

func TestStrictDecodingRejectsInvalidFields(t *testing.T) {
	const filter = `{name: f, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor, `
	for expected, rest := range map[string]string{"unknown field": "failure_mode_alow: false}}", "MessageTimeout": "message_timeout: 7200s}}"} {
		if err := decodeStrictly([]byte(filter+rest), new(managerv3.HttpFilter)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v", rest, err)
		}
	}
}

// loadRendered returns the settings and the policy of a rendered policy chart, read by the filter's own loaders.
func loadRendered(t *testing.T, rendered objects) (*settings.Settings, *policy.Set) {
	t.Helper()
	text := rendered.find(t, "ConfigMap", "-config").Data["settings.json"]
	if found := rendered.ofKind("EnvoyExtensionPolicy"); len(found) > 0 {
		text = string(parse[struct {
			DynamicModule []struct{ Config json.RawMessage }
		}](t, found[0].Spec).DynamicModule[0].Config)
	}
	s, err := settings.Parse([]byte(text))
	testutil.Must(t, err)
	if s.Policies.Inline != nil {
		return s, s.Policies.Inline
	}
	set, err := policy.Parse("policy.json", []byte(rendered.find(t, "ConfigMap", "-policy").Data["policy.json"]))
	testutil.Must(t, err)
	return s, set
}

func TestValuesAreRenderedUnchanged(t *testing.T) {
	t.Parallel()
	specialPointers := []string{`/"quoted" 'twice'`, "/{{ .Release.Name }}", "/two\nlines\n---\nkind: Secret", `/back\slash: #`, "/<é😀>\u2028\t ", "/$(HOME) %s"}
	slices.Sort(specialPointers)
	for _, attach := range attachments {
		s, set := loadRendered(t, render(t, policyChart, exampleValues(policyChart, attach), writeValues(t, `
memory: 1073741824
cache: {size: 0}
store: {allowEviction: false, allowVolatile: true, replicas: 0, secret: {caKey: ca.crt}}
policy:
  defaults: {duplicateWindow: 1m, candidate: {exclude: [/at]}}
  routes:
    create-payment:
      enforcePercent: 0
      relay: false
      maxRequestBytes: 16777216
      duplicateWindow: off
      candidate: off
      fingerprint: {version: "1e3", include: %s}
    old: {match: POST /old, mode: off}
    webhook: null`, toJSON(t, specialPointers))))

		r := set.Route("payments", "create-payment")
		got := []any{slices.Sorted(slices.Values(r.Fingerprint.Map.Options().Include)), r.Fingerprint.Label, r.EnforcePercent, r.Relay, r.MaxRequestBytes,
			r.DuplicateWindow.String(), r.Candidate.Map == nil, set.Route("payments", "old").Mode, len(set.Routes()),
			s.Memory, s.Cache.Size, s.Store.Replicas, s.Store.SecretsFile, s.Store.CAFile, s.Store.AllowVolatile}
		expected := []any{specialPointers, "1e3", 0, false, 16 << 20,
			"0s", true, policy.Off, 2,
			int64(1 << 30), int64(0), 0, "/etc/idemgate/secret/seal", "/etc/idemgate/secret/ca.crt", true}
		if diff := cmp.Diff(expected, got); diff != "" {
			t.Errorf("%s (-expected +got):\n%s", attach, diff)
		}
	}
}

func TestOverrideModeEnablesNoRoute(t *testing.T) {
	t.Parallel()
	routes := writeValues(t, `policy: {defaults: {mode: off}, routes: {create-payment: {mode: enforce}, own: {match: POST /own, mode: off}}}`)
	for override, expected := range map[string]string{`""`: "enforce off off", "observe": "observe off off", "off": "off off off", `"off"`: "off off off"} {
		_, set := loadRendered(t, render(t, policyChart, exampleValues(policyChart, "sidecar"), routes, writeValues(t, "overrideMode: %s", override)))
		var modes []string
		for _, name := range []string{"create-payment", "own", "webhook"} {
			modes = append(modes, string(set.Route("payments", name).Mode))
		}
		if got := strings.Join(modes, " "); got != expected {
			t.Errorf("overrideMode %s: got %s, expected %s", override, got, expected)
		}
	}
}

func TestEachEnforcementPointHasItsNamespace(t *testing.T) {
	t.Parallel()
	for expected, args := range map[string][]string{
		"shop.payments.service":  {exampleValues(policyChart, "istio")},
		"shop.payments.gateway":  {exampleValues(policyChart, "envoy-gateway")},
		"trial.payments.service": {exampleValues(policyChart, "sidecar"), "--namespace=trial"},
		"blue-and-green":         {exampleValues(policyChart, "sidecar"), "--set=namespace=blue-and-green"},
	} {
		if s, _ := loadRendered(t, render(t, policyChart, args...)); s.Namespace != expected {
			t.Errorf("%q: got %s, expected %s", args, s.Namespace, expected)
		}
	}
}

// Metrics and records are separated by the settings' namespace, which the policy's name does not affect.
func TestTwoReleasesOnOneGatewayHaveDifferentNamespaces(t *testing.T) {
	t.Parallel()
	for _, release := range []string{"payments", "billing"} {
		s, set := loadRendered(t, parseObjects(t, run(t, helm(t, "template", release, policyChart, "--namespace=shop", exampleValues(policyChart, "envoy-gateway")))))
		if expected := "shop." + release + ".gateway"; s.Namespace != expected || set.Route("payments", "create-payment") == nil {
			t.Errorf("release %s has the namespace %s, expected %s", release, s.Namespace, expected)
		}
	}
}

func TestLongReleaseNamesAreValidAndUnique(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{platformChart}, {policyChart, exampleValues(policyChart, "istio")}} {
		seen := map[string]bool{}
		for _, last := range []string{"a", "b"} {
			release := strings.Repeat("x", 52) + last
			for _, o := range parseObjects(t, run(t, helm(t, append([]string{"template", release}, args...)...))) {
				id, limit := o.Kind+"/"+o.Metadata.Name, 63
				if o.Kind == "StatefulSet" {
					limit = 52
				}
				if seen[id] || len(o.Metadata.Name) > limit {
					t.Errorf("%s is too long, or in both releases", id)
				}
				seen[id] = true
			}
		}
	}
}

func TestMemoryLimitFollowsTheSettings(t *testing.T) {
	t.Parallel()
	for values, expected := range map[string]string{
		`{}`: "768Mi",
		`{policy: {defaults: {maxRequestBytes: 32Mi}}}`:      "928Mi",
		`{resources: null}`:                                  "768Mi",
		`{memory: 1Gi, cache: {size: 0}}`:                    "2240Mi",
		`{memory: 1000000, cache: {size: 1.5 MiB}}`:          "196Mi",
		`{store: {url: "memory://"}, replicas: 1}`:           "1024Mi",
		`{store: {url: "memory://?size=32Mi"}, replicas: 1}`: "800Mi",
		`{resources: {limits: {memory: 2Gi}}}`:               "2Gi",
		`{attach: istio, istio: {version: "1.30"}}`:          "768Mi",
		`{attach: istio, istio: {version: "1.31"}}`:          "1184Mi",
	} {
		p := getPodTemplate(t, render(t, parentChart(t), writeValues(t, "{replicas: 1, idemgate: %s}", values)).find(t, "Deployment", ""))
		got := p.Metadata.Annotations["sidecar.istio.io/proxyMemoryLimit"]
		if got == "" {
			got = p.findInitContainer(t, "idemgate").Resources.Limits.Memory
		}
		if got != expected {
			t.Errorf("%s: the limit is %s, expected %s", values, got, expected)
		}
	}
}

func TestOnlySettingsRestartPods(t *testing.T) {
	t.Parallel()
	for _, attach := range []string{"sidecar", "istio"} {
		deployment := func(set string) string {
			return string(render(t, parentChart(t), writeValues(t, `idemgate: {attach: %s, istio: {version: "1.30"}}`, attach), "--set="+set).find(t, "Deployment", "").Spec)
		}
		before := deployment("replicas=2")
		if deployment(route+"timeout=5s,"+route+"wait=3s,"+route+"maxRequestBytes=4Mi") != before {
			t.Errorf("%s: a route's limits changed the pods", attach)
		}
		if deployment("idemgate.store.timeout=1s") == before {
			t.Errorf("%s: a new setting would not reach running pods", attach)
		}
	}
}
