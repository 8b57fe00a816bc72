package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	created = http.StatusCreated
	payment = `{"amount":1200,"currency":"usd"}`
	account = "acct_alice"
)

// scenario is one run of a case, with its own key. The upstream counts all of its requests under that key, whatever
// Idempotency-Key they carry.
type scenario struct {
	*testing.T
	*testEnvironment
	variant
	client      *harness.Client
	policy, key string
}

func (env *testEnvironment) newScenario(t *testing.T, policy string, v variant) *scenario {
	return &scenario{t, env, v, harness.NewClient(t, v.protocol), policy, rand.Text()}
}

// withNewKey returns a copy of the scenario with a new key and execution count.
func (sc *scenario) withNewKey() *scenario {
	next := *sc
	next.key = rand.Text()
	return &next
}

func (sc *scenario) buildRequest(options ...requestOption) harness.Request {
	r := harness.Request{
		Path: "/" + sc.policy + "/payments", Key: sc.key, Account: account, Body: payment,
		Header: http.Header{harness.LabelHeader: {sc.key}},
	}
	combineOptions(options...)(&r)
	return r
}

func (sc *scenario) sendRequest(g *harness.Gateway, options ...requestOption) *harness.Response {
	sc.Helper()
	return sc.client.Send(sc, g.Addr, sc.buildRequest(options...))
}

func (sc *scenario) startRequest(g *harness.Gateway, options ...requestOption) *harness.Call {
	return sc.client.Start(sc, g.Addr, sc.buildRequest(options...))
}

// startBlockedAttempt sends a request and waits until the upstream blocks on it.
func (sc *scenario) startBlockedAttempt(g *harness.Gateway, options ...requestOption) (*harness.Call, *harness.Hold) {
	sc.Helper()
	hold := sc.upstream.Hold(sc, sc.key)
	call := sc.startRequest(g, options...)
	hold.Arrived(sc)
	return call, hold
}

// sendUntilTimeout sends a request that the upstream blocks until a timeout expires. If the timeout expires before the
// request arrives, it repeats with a new key. It returns the scenario of the last key.
func (sc *scenario) sendUntilTimeout(options ...requestOption) (next *scenario, r *harness.Response, hold *harness.Hold) {
	sc.Helper()
	testutil.WaitUntil(sc, "a request to arrive before its timeout", func() bool {
		next = sc.withNewKey()
		hold = sc.upstream.Hold(sc, next.key)
		r = next.sendRequest(sc.a, options...)
		return sc.upstream.Last(next.key) != nil
	})
	return next, r, hold
}

// retryWhileInProgress returns the first response that is not RequestInProgress.
func (sc *scenario) retryWhileInProgress(g *harness.Gateway, options ...requestOption) (r *harness.Response) {
	sc.Helper()
	testutil.WaitUntil(sc, "the first attempt to end", func() bool {
		r = sc.sendRequest(g, options...)
		return r.Problem().Error != "RequestInProgress"
	})
	return r
}

func (sc *scenario) setHandlers(scripts ...http.HandlerFunc) { sc.upstream.On(sc.key, scripts...) }

// expectOriginal checks that r has status, and is neither a replay nor a rejection by the filter.
func (sc *scenario) expectOriginal(r *harness.Response, status int) *harness.Response {
	sc.Helper()
	if r.Status != status || r.Replayed() || r.Problem().Error != "" {
		sc.Fatalf("expected an original %d, got %v", status, r)
	}
	return r
}

// sendFirstAttempt sends a request that must reach the upstream and return 201.
func (sc *scenario) sendFirstAttempt(g *harness.Gateway, options ...requestOption) *harness.Response {
	sc.Helper()
	return sc.expectOriginal(sc.sendRequest(g, options...), created)
}

// expectReplay checks that r is a replay of first.
func (sc *scenario) expectReplay(r, first *harness.Response) *harness.Response {
	sc.Helper()
	if !r.Replayed() || r.Status != first.Status || r.Body != first.Body {
		sc.Fatalf("expected a replay of %v\ngot %v", first, r)
	}
	return r
}

// expectReplayOnBoth retries on both Envoys, and a second time on b to exercise its cache.
func (sc *scenario) expectReplayOnBoth(first *harness.Response, options ...requestOption) {
	sc.Helper()
	for _, g := range []*harness.Gateway{sc.b, sc.a, sc.b} {
		sc.expectReplay(sc.sendRequest(g, options...), first)
	}
}

var statusByErrorCode = map[string]int{
	"FingerprintMismatch": 422,
	"RequestInProgress":   409, "OutcomeUnknown": 409, "ResponseNotStored": 409, "CallerChanged": 409,
	"KeyMissing": 400, "KeyInvalid": 400, "ScopeMissing": 400, "BodyInvalid": 400,
	"BodyTooLarge":     413,
	"StoreUnavailable": 503, "Overloaded": 503, "ServiceUnreachable": 503,
	"UpstreamReset": 502, "ResponseCut": 502, "ResponseTooLarge": 502, "UpstreamTimeout": 504,
	"UpgradeNotSupported": 400, "ExpectationFailed": 417, "TooManyRequests": 429,
	"LoopDetected": 508, "InternalError": 500,
}

// expectRejection checks that r is a complete problem response with the error code name.
func (sc *scenario) expectRejection(r *harness.Response, name string) harness.Problem {
	sc.Helper()
	p := r.Problem()
	if p.Error != name || r.Status != statusByErrorCode[name] || p.Status != r.Status || r.Replayed() {
		sc.Fatalf("expected %d %s, got %v", statusByErrorCode[name], name, r)
	}
	if p.Type == "" || p.Title == "" || p.Detail == "" {
		sc.Errorf("the problem lacks its type, title or detail: %v", r)
	}
	if slices.Contains([]string{"RequestInProgress", "StoreUnavailable", "Overloaded"}, name) && r.Header.Get("Retry-After") == "" {
		sc.Errorf("no Retry-After in %v", r)
	}
	return p
}

// expectMismatch checks that r is a 422 that names exactly these changes.
func (sc *scenario) expectMismatch(r *harness.Response, changed ...string) harness.Problem {
	sc.Helper()
	p := sc.expectRejection(r, "FingerprintMismatch")
	if !slices.Equal(slices.Sorted(slices.Values(p.Changed)), slices.Sorted(slices.Values(changed))) {
		sc.Errorf("changed is %q, expected %q", p.Changed, changed)
	}
	return p
}

func (sc *scenario) expectExecutionCount(expected int) {
	sc.Helper()
	if got := sc.upstream.Runs(sc.key); got != expected {
		sc.Fatalf("the upstream executed %d times, expected %d", got, expected)
	}
}

func (sc *scenario) expectHeader(h http.Header, name string, expected ...string) {
	sc.Helper()
	if got := h.Values(name); !slices.Equal(got, expected) {
		sc.Errorf("%s is %q, expected %q", name, got, expected)
	}
}

func (sc *scenario) expectHeaders(h, expected http.Header) {
	sc.Helper()
	for name, values := range expected {
		sc.expectHeader(h, name, values...)
	}
}

// waitForMetric waits until g's metric equals expected for the scenario's policy.
func (sc *scenario) waitForMetric(g *harness.Gateway, expected float64, metric string, labels ...string) {
	sc.Helper()
	labels = append(labels, "policy="+sc.policy)
	testutil.WaitUntilSuccess(sc, metric, func() error {
		if got := g.Metrics(sc).Sum(metric, labels...); got != expected {
			return fmt.Errorf("%v is %v, expected %v", labels, got, expected)
		}
		return nil
	})
}

// waitForAccessLog waits until g's access log contains the scenario's path followed by suffix.
func (sc *scenario) waitForAccessLog(g *harness.Gateway, suffix string) {
	sc.Helper()
	line := sc.buildRequest().Path + " " + suffix
	testutil.WaitUntil(sc, "the access log line "+line, func() bool { return strings.Contains(g.Envoy.Output(), line) })
}

// newTimeoutContext returns a context that ends after testutil.WaitTimeout, or with the test.
func (sc *scenario) newTimeoutContext() context.Context {
	ctx, cancel := context.WithTimeout(sc.Context(), testutil.WaitTimeout)
	sc.Cleanup(cancel)
	return ctx
}

// waitForStoreClock waits until the store's clock, which times leases, has advanced by duration.
func (sc *scenario) waitForStoreClock(duration time.Duration) {
	sc.Helper()
	timerKey := "timer:" + sc.key
	sc.store.Nodes[0].Do("SET", timerKey, "1", "PX", fmt.Sprint(duration.Milliseconds()))
	sc.waitForKeyExpiry(timerKey)
}

// waitForRecordExpiry waits until the record of the scenario's last forwarded request has expired in the store.
func (sc *scenario) waitForRecordExpiry() {
	sc.Helper()
	sc.waitForKeyExpiry(formatRecordKey(sc.upstream.Last(sc.key).Header.Get("Idempotency-Record")))
}

func (sc *scenario) waitForKeyExpiry(storeKey string) {
	sc.Helper()
	testutil.WaitUntil(sc, storeKey+" to expire", func() bool { return sc.store.Nodes[0].Do("EXISTS", storeKey) == "0" })
}
