package charts

import (
	"strings"
	"testing"
)

func TestInvalidValuesFailTheRender(t *testing.T) {
	t.Parallel()
	var (
		sidecar  = []string{policyChart, exampleValues(policyChart, "sidecar")}
		istio    = []string{policyChart, exampleValues(policyChart, "istio")}
		gateway  = []string{policyChart, exampleValues(policyChart, "envoy-gateway")}
		platform = []string{platformChart, exampleValues(platformChart, "everything")}
		existing = []string{platformChart, exampleValues(platformChart, "existing-store")}
		parent   = []string{parentChart(t)}
	)
	for _, c := range []struct {
		base             []string
		values, expected string
	}{
		{[]string{policyChart}, "{}", "give the policy document"},
		{sidecar, "{atach: istio}", "atach"},
		{sidecar, "{store: {password: hunter2}}", "'password' not allowed"},
		{sidecar, "{service: null}", "missing property 'service'"},
		{sidecar, "{overrideMode: enforce}", "/overrideMode"},
		{sidecar, "{policy: {routes: {webhook: {fingerprint: {inclde: [/id]}}}}}", "inclde"},
		{sidecar, "{policy: {routes: {create-paymnet: {mode: enforce}}}}", "missing property 'match'"},
		{parent, "{idemgate: {policy: {routes: {create-payment: {enforcePercent: 101}}}}}", "enforcePercent"},

		{sidecar, `{store: {url: ""}}`, "store.url is required"},
		{sidecar, `{store: {url: "memory://"}}`, "several replicas"},
		{sidecar, `{store: {url: "memory://"}, replicas: 2}`, "several replicas"},
		{parent, `{replicas: 2, idemgate: {store: {url: "memory://"}, replicas: 1}}`, "several replicas"},
		{gateway, `{store: {url: "memory://"}, replicas: 1}`, "each gateway pod"},
		{sidecar, `{store: {url: "redis://:hunter2@store:6379"}}`, "contains a password"},
		{sidecar, `{store: {url: "postgres://user:a/hunter2@store/db"}}`, "contains a password"},
		{sidecar, `{store: {url: "postgres://store/db?sslpassword=hunter2"}}`, "contains a password"},
		{gateway, `{envoyGateway: {relay: "http://user:hunter2@service"}}`, "attach: sidecar or attach: istio"},
		{gateway, "{envoyGateway: {targetRefs: [{name: payments, sectionName: create}]}}", "Write {name: payments}"},
		{sidecar, "{sidecar: {filters: [{name: envoy.filters.http.credential_injector}]}}", "credential injector"},
		{istio, `{env: [{name: IDEMGATE_STORE_PASSWORD, value: hunter2}]}`, "must not contain the store's password"},
		{sidecar, `{store: {secret: {name: ""}}}`, "{name: SECRET, sealKey: seal}"},
		{istio, `{store: {secret: {sealKey: ""}}}`, "{name: SECRET, sealKey: seal}"},
		{existing, `{store: {secret: {name: ""}}}`, "{name: SECRET, sealKey: seal}"},
		{platform, `{store: {secret: {sealKey: ""}}}`, "{name: SECRET, sealKey: seal}"},

		{sidecar, "{policy: {defaults: {timeout: 2m}}}", "raise drainSeconds to 130"},
		{istio, "{policy: {routes: {create-payment: {wait: 5.001s}}}}", "raise drainSeconds to 76"},
		{gateway, "{policy: {defaults: {wait: 1m}, routes: {create-payment: {timeout: 0d1h}}}}", "raise drainSeconds to 3670"},
		{sidecar, "{shutdownDelaySeconds: 30}", "raise drainSeconds to 95"},
		{sidecar, "{policy: {defaults: {completionTimeout: 1h}}}", "raise completionSeconds to 3600"},
		{sidecar, "{policy: {descriptorSet: AAAA}}", "set service.protocol"},
		{istio, "{completionSeconds: 599}", "raise completionSeconds to 600"},
		{sidecar, "{resources: {limits: {memory: 767Mi}}}", "raise it to 768Mi"},
		{sidecar, "{memory: 512Mi, resources: {limits: {memory: 1G}}}", "raise it to 1280Mi"},
		{istio, "{resources: {limits: {memory: 1Gi}}}", "raise it to 1184Mi"},
		{sidecar, "{env: [{name: GOMEMLIMIT, value: 1GiB}]}", "must not set GOMEMLIMIT"},
		{append(sidecar, "--kube-version=1.34.3-eks.1"), "{delivery: imageVolume}", "requires Kubernetes 1.35"},
		{append(platform, "--kube-version=1.34.3"), "{envoyGateway: {delivery: imageVolume}}", "requires Kubernetes 1.35"},
		{sidecar, "{policy: {defaults: {scope: [peer]}}}", "does not terminate mTLS"},
		{sidecar, "{service: {port: 10000}}", "service.port and sidecar.port are both 10000"},

		{istio, `{istio: {version: ""}}`, "istio.version is required"},
		{istio, "{istio: {version: 1.30}}", "/istio/version"},
		{istio, `{istio: {version: "1.28"}}`, "Istio 1.29 or later"},
		{istio, `{istio: {version: "1.30", host: module}}`, "Istio 1.31 or later"},
		{istio, "{istio: {host: extProc, extProcPort: 8080}}", "both 8080"},
		{istio, "{istio: {excludeInboundPorts: [8080]}}", "no request would pass"},
		{istio, "{env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}", "only plain values"},
		{gateway, "{envoyGateway: {targetRefs: []}}", "targetRefs is required"},
		{gateway, "{env: [{name: A, value: b}]}", "platform chart"},

		{platform, "{valkey: {persistnce: {}}}", "persistnce"},
		{platform, `{store: {url: "redis://store"}}`, "set valkey.enabled to false"},
		{platform, "{valkey: {enabled: false}}", "there is no store"},
		{platform, `{store: {secret: {name: ""}}}`, "needs a password"},
		{platform, "{store: {secret: {caKey: ca.crt}}}", "no TLS"},
		{platform, "{valkey: {maxMemory: 513Mi}}", "at least 2.5 times"},
		{platform, "{valkey: {networkPolicy: {from: []}}}", "admit everyone"},
		{existing, `{store: {url: "memory://"}}`, "several replicas"},
		{existing, `{store: {url: "redis://user:hunter2@store"}}`, "contains a password"},
		{platform, "{envoyGateway: {env: [{name: IDEMGATE_STORE_PASSWORD, value: hunter2}]}}", "must not contain"},
		{platform, "{envoyGateway: {spec: {shutdown: {drainTimeout: 5s}}}}", "interrupt attempts"},
		{platform, "{envoyGateway: {spec: {filterOrder: [{name: envoy.filters.http.dynamic_modules, before: envoy.filters.http.cors}]}}}", "before an authorisation filter"},
		{platform, "{envoyGateway: {spec: {filterOrder: [{name: envoy.filters.http.lua, after: envoy.filters.http.lua}]}}}", "has a cycle"},
		{platform, "{envoyGateway: {spec: {filterOrder: [{name: envoy.filters.http.lua}]}}}", "exactly one of before and after"},
		{platform, "{envoyGateway: {spec: {dynamicModules: [{name: auth}]}}}", "would not run on guarded routes"},
		{existing, "{envoyGateway: {delivery: initContainer, spec: {provider: {kubernetes: {envoyDaemonSet: {}}}}}}", "imageVolume"},
	} {
		out, err := helmTemplate(t, c.base[0], append(c.base[1:len(c.base):len(c.base)], writeValues(t, "%s", c.values))...).CombinedOutput()
		if err == nil || !strings.Contains(string(out), c.expected) || strings.Contains(string(out), "hunter2") {
			t.Errorf("%s: expected an error with %q and no password, got %v:\n%.500s", c.values, c.expected, err, out)
		}
	}
}
