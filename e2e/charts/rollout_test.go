package charts

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// TestCluster installs the platform, then a service by each attachment, and rolls its policy out.
func TestCluster(t *testing.T) {
	t.Parallel()
	parentChart(t)
	imageDir(t)
	c := startCluster(t)
	storeURL, proxy := installPlatform(t, c)

	for name, attach := range map[string]struct {
		values string
		start  func(*testing.T, testEnvironment, objects) attachment
	}{
		"sidecar": {"{}", startSidecar},
		"istio-module": {`{attach: istio, istio: {version: "1.31"}, delivery: imageVolume, imageVolumeFeatureGate: true}`, func(t *testing.T, s testEnvironment, namespace objects) attachment {
			return startIstio(t, s, namespace, "envoy@1.39")
		}},
		"istio-extproc": {`{attach: istio, istio: {version: "1.29"}}`, func(t *testing.T, s testEnvironment, namespace objects) attachment {
			return startIstio(t, s, namespace, "envoy@1.37")
		}},
		"envoy-gateway": {"{attach: envoyGateway, envoyGateway: {standalone: true, targetRefs: [{name: payments}]}}", func(t *testing.T, s testEnvironment, namespace objects) attachment {
			return startGateway(t, s, namespace, proxy, false)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &rollout{t: t, namespace: c.namespace(t, name), testEnvironment: newTestEnvironment(t), hasRelay: name != "envoy-gateway"}
			r.namespace.helm("install", "payments", parentChart(t), r.values(t, storeURL), writeValues(t, "idemgate: %s", attach.values))
			deployment := r.objects().find(t, "Deployment", "")
			testutil.Must(t, r.namespace.admit(deployment))
			r.attachment = attach.start(t, r.testEnvironment, r.objects())
			r.waitForRoute("observe", 100, "1")

			run(t, exec.Command(harness.CLI(t), append([]string{"doctor"}, r.doctorArgs...)...))

			r.enforceGradually()
			r.changeMapAndRollBack()
			r.stopEnforcing()
			if now := r.objects().find(t, "Deployment", ""); now.Metadata.Generation != deployment.Metadata.Generation {
				t.Errorf("changing the policy restarted the pods:\n%s\n%s", deployment.Spec, now.Spec)
			}
		})
	}
	t.Run("check", func(t *testing.T) {
		t.Parallel()
		testCheck(t, c.namespace(t, "check"))
	})
	t.Run("standalone", func(t *testing.T) {
		t.Parallel()
		testStandalone(t, c.namespace(t, "standalone"))
	})
}

// rollout drives one running service through Helm alone, with the commands of docs/rollout.md.
type rollout struct {
	t         *testing.T
	namespace *namespace
	testEnvironment
	attachment
	hasRelay bool
}

const (
	route = "idemgate.policy.routes.create-payment."

	payment     = `{"amount": 1, "currency": "usd", "customer": "a"}`
	otherAmount = `{"amount": 2, "currency": "usd", "customer": "a"}`
	// Another intent under map 2 only.
	otherCustomer = `{"amount": 1, "currency": "usd", "customer": "b"}`
)

func (r *rollout) enforceGradually() {
	observed := r.storeNewKey()
	r.expect(observed, payment, "runs")

	r.upgrade(route+"mode=enforce", route+"enforcePercent=10")
	r.waitForRoute("enforce", 10, "1")
	// A tenth of 200 is outside these bounds less than once in a hundred million times.
	counts := map[string]int{}
	for range 200 {
		key := rand.Text()
		r.expect(key, payment, "runs")
		counts[r.send(key, payment)]++
	}
	if counts["replay"] < 1 || counts["replay"] > 52 || counts["replay"]+counts["runs"] != 200 {
		r.t.Errorf("at 10%%, 200 retries gave %v", counts)
	}

	r.upgrade(route + "enforcePercent=100")
	r.waitForRoute("enforce", 100, "1")
	r.expect(observed, payment, "replay")
	r.expect(observed, otherAmount, "FingerprintMismatch")
	if r.hasRelay {
		r.checkRetryAfterDisconnect()
	}
	// The largest body that a route accepts by default passes the proxy's own buffer.
	largest, key := payment+strings.Repeat(" ", 1<<20-len(payment)), rand.Text()
	r.expect(key, largest, "runs")
	r.expect(key, largest, "replay")
}

// checkRetryAfterDisconnect shows that the relay leads to the service.
func (r *rollout) checkRetryAfterDisconnect() {
	key := rand.Text()
	hold := r.service.Hold(r.t, key)
	call := harness.NewClient(r.t, harness.HTTP1).Start(r.t, r.addr, harness.Request{Key: key, Account: "a", Body: payment})
	hold.Arrived(r.t)
	call.Disconnect()
	r.expect(key, payment, "RequestInProgress")
	hold.Release()
	testutil.WaitUntil(r.t, "the first response", func() bool { return r.send(key, payment) != "RequestInProgress" })
	r.expect(key, payment, "replay")
}

func (r *rollout) changeMapAndRollBack() {
	const fields = "{/amount,/currency,/customer}"
	r.upgrade(route+"candidate.version=2", route+"candidate.include="+fields)
	r.waitForState(routeState{Mode: "enforce", EnforcePercent: 100, Version: "1", Candidate: "2"})
	old := r.storeNewKey()
	r.expect(old, otherCustomer, "replay")
	testutil.WaitUntil(r.t, "the candidate to disagree", func() bool { return r.sum("idemgate_candidate_disagreements_total", "verdict=refuses") == 1 })

	r.upgrade(route+"fingerprint.version=2", route+"fingerprint.include="+fields, route+"candidate=off")
	r.waitForRoute("enforce", 100, "2")
	recent := r.storeNewKey()
	checkStoredMapsApply := func() {
		r.expect(old, otherCustomer, "replay")
		r.expect(old, otherAmount, "FingerprintMismatch")
		r.expect(recent, payment, "replay")
		r.expect(recent, otherCustomer, "FingerprintMismatch")
	}
	checkStoredMapsApply()

	r.namespace.helm("rollback", "payments", "3")
	r.sync(r.objects())
	r.waitForRoute("enforce", 100, "1")
	checkStoredMapsApply()
	r.expect(r.storeNewKey(), otherCustomer, "replay")
}

func (r *rollout) stopEnforcing() {
	key := r.storeNewKey()
	r.upgrade("idemgate.overrideMode=observe")
	r.waitForRoute("observe", 100, "1")
	r.expect(key, payment, "runs")

	r.namespace.helm("upgrade", "payments", parentChart(r.t), "--reuse-values", writeValues(r.t, "idemgate: {overrideMode: off}"))
	r.sync(r.objects())
	r.waitForRoute("off", 100, "1")
	r.expect(key, otherAmount, "runs")

	r.upgrade(route+"key=required", "idemgate.overrideMode=")
	r.waitForRoute("enforce", 100, "1")
	r.expect(key, payment, "replay")
	r.expect("", payment, "KeyMissing")
}

func (r *rollout) objects() objects {
	return r.namespace.list("ConfigMap", "Deployment", "Service", "EnvoyFilter", "EnvoyExtensionPolicy", "HTTPRoute")
}

func (r *rollout) upgrade(settings ...string) {
	r.namespace.helm("upgrade", "payments", parentChart(r.t), "--reuse-values", "--set", strings.Join(settings, ","))
	r.sync(r.objects())
}

type routeState struct {
	Mode, Version, Candidate string
	EnforcePercent           int
}

func (r *rollout) waitForRoute(mode string, percent int, version string) {
	r.t.Helper()
	r.waitForState(routeState{Mode: mode, EnforcePercent: percent, Version: version})
}

// waitForState returns once the filter has reached its store, and shows the route in this state.
func (r *rollout) waitForState(expected routeState) {
	r.t.Helper()
	testutil.WaitUntilSuccess(r.t, fmt.Sprintf("the route to be %+v", expected), func() error {
		if status, body, err := harness.Get("http://" + r.metrics + "/readyz?strict"); status != http.StatusOK {
			return cmp.Or(err, errors.New(body))
		}
		_, body, err := harness.Get("http://" + r.metrics + "/policies")
		testutil.Must(r.t, err)
		for _, gate := range parse[struct {
			Gates []struct{ Routes []routeState }
		}](r.t, body).Gates {
			if gate.Routes[0] == expected {
				return nil
			}
		}
		return errors.New(body)
	})
}

func (r *rollout) sum(metric string, labels ...string) float64 {
	return harness.Scrape(r.t, "http://"+r.metrics+"/metrics").Sum(metric, labels...)
}

// storeNewKey makes a payment under a new key, and returns the key once its response is stored.
func (r *rollout) storeNewKey() string {
	r.t.Helper()
	stored := func() float64 { return r.sum("idemgate_attempts_total", "ending=stored") }
	key, before := rand.Text(), stored()
	r.expect(key, payment, "runs")
	testutil.WaitUntil(r.t, "the response to be stored", func() bool { return stored() > before })
	return key
}

func (r *rollout) send(key, body string) string {
	return send(r.t, r.testEnvironment, r.addr, key, body)
}

func (r *rollout) expect(key, body, expected string) {
	r.t.Helper()
	if got := r.send(key, body); got != expected {
		r.t.Fatalf("%.60s: got %s, expected %s", body, got, expected)
	}
}

// send makes a payment on a new connection. The result is "runs", "replay" or an error's name.
func send(t *testing.T, s testEnvironment, addr, key, body string) string {
	t.Helper()
	before := s.service.Runs(key)
	response := harness.NewClient(t, harness.HTTP1).Send(t, addr,
		harness.Request{Key: key, Account: "a", Body: body, Header: http.Header{"Connection": {"close"}}})
	switch runs := s.service.Runs(key) - before; {
	case runs == 1 && response.Status == http.StatusCreated && !response.Replayed():
		return "runs"
	case runs == 0 && response.Status == http.StatusCreated && response.Replayed():
		return "replay"
	case runs == 0 && response.Problem().Error != "":
		return response.Problem().Error
	default:
		return fmt.Sprintf("%d runs and %v", runs, response)
	}
}
