package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// observationWindow is how long a test watches for an event that must not occur. A loaded machine can cause a false
// pass, but never a false failure.
const observationWindow = 200 * time.Millisecond

var enforcementCases = []testCase{
	{name: "the lease is renewed during a long attempt", draft: "2.6", route: "lease: 5s", run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		sc.waitForStoreClock(6 * time.Second)
		sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
		hold.Release()
		sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
		sc.expectExecutionCount(1)
	}},
	{name: "a key expires after its retention", draft: "2.3", route: "retention: 2s, lease: 2s", run: func(sc *scenario) {
		sc.sendFirstAttempt(sc.a)
		// Populates the cache of b, unless the record has already expired.
		sc.sendRequest(sc.b)
		sc.waitForRecordExpiry()
		before := sc.upstream.Runs(sc.key)
		sc.sendFirstAttempt(sc.b, withBody(`{"amount":1}`))
		sc.waitForRecordExpiry()
		sc.sendFirstAttempt(sc.a)
		sc.expectExecutionCount(before + 2)
	}},
	{name: "a first attempt reaches the upstream unmodified", draft: "2.6", run: testFirstAttemptIsUnmodified},
	{name: "a retry in another encoding is replayed on the other Envoy", draft: "2.6", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a)
		sc.expectReplayOnBoth(first, withBody("{ \"currency\" : \"\\u0075sd\",\r\n\t\"amount\" : 1.20e3 }"))
		sc.expectExecutionCount(1)
	}},
	{name: "a changed amount is rejected during the attempt, from the store and from the cache", draft: "2.7", run: testChangedAmountIsRejected},
	{name: "a duplicate of a running attempt is rejected", draft: "2.7", run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		for _, g := range []*harness.Gateway{sc.a, sc.b} {
			p := sc.expectRejection(sc.sendRequest(g), "RequestInProgress")
			sc.expectHeader(sc.upstream.Last(sc.key).Header, "Idempotency-Record", p.Record)
		}
		hold.Release()
		sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
		sc.expectExecutionCount(1)
	}},
	{name: "200 concurrent requests execute once", draft: "2.6", run: func(sc *scenario) { sendConcurrentDuplicates(sc, 200, true) }},
	{name: "with wait, 50 concurrent requests all get the response", route: "wait: 50s", run: func(sc *scenario) { sendConcurrentDuplicates(sc, 50, false) }},
	{name: "with wait, overlapping requests both get the response", route: "wait: 50s", run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		sameReplica, otherReplica, disconnected := sc.startRequest(sc.a), sc.startRequest(sc.b), sc.startRequest(sc.b)
		if sameReplica.EndsWithin(observationWindow) {
			sc.Fatalf("the duplicate did not wait: %v", sameReplica.Wait(sc))
		}
		disconnected.Disconnect()
		sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
		hold.Release()
		first := sc.expectOriginal(call.Wait(sc), created)
		sc.expectReplay(sameReplica.Wait(sc), first)
		sc.expectReplay(otherReplica.Wait(sc), first)
		sc.expectExecutionCount(1)
	}},
	{name: "a wait times out", route: "wait: 300ms", run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		start := time.Now()
		sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
		if waited := time.Since(start); waited < 250*time.Millisecond {
			sc.Errorf("the duplicate waited only %v", waited)
		}
		hold.Release()
		sc.expectOriginal(call.Wait(sc), created)
		sc.expectExecutionCount(1)
	}},
	{name: "one waiter claims a released key", route: "wait: 50s", exclusive: true, run: func(sc *scenario) {
		sc.setHandlers(sc.upstream.Status(429), sc.upstream.Status(created))
		sc.expectIdle(sc.T)
		call, hold := sc.startBlockedAttempt(sc.a)
		sameReplica, otherReplica := sc.startRequest(sc.a), sc.startRequest(sc.b)
		waitForOpenExchanges(sc.T, sc.a, 2)
		waitForOpenExchanges(sc.T, sc.b, 1)
		hold.Release()
		sc.expectOriginal(call.Wait(sc), 429)
		winner, loser := sameReplica.Wait(sc), otherReplica.Wait(sc)
		if winner.Replayed() {
			winner, loser = loser, winner
		}
		sc.expectReplay(loser, sc.expectOriginal(winner, created))
		sc.expectExecutionCount(2)
	}},
	{name: "a missing required key is rejected", draft: "2.7", run: func(sc *scenario) {
		sc.expectRejection(sc.sendRequest(sc.a, withKey("")), "KeyMissing")
		sc.expectExecutionCount(0)
	}},
	{name: "an optional key guards only the requests that have one", route: "key: optional", run: func(sc *scenario) {
		sc.sendFirstAttempt(sc.a, withKey(""))
		sc.sendFirstAttempt(sc.a, withKey(""), withAccount(""), withBody("{broken"))
		sc.sendFirstAttempt(sc.a, withKey(""), withBody(buildPaddedBody(1<<20+1)))
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a))
		sc.expectExecutionCount(4)
	}},
	{name: "other methods and paths pass unmodified", run: func(sc *scenario) {
		withUnguardedPath := func(r *harness.Request) { r.Path = "/unguarded" }
		for _, e := range []requestOption{withMethod("PUT"), withMethod("PUT"), withUnguardedPath, withUnguardedPath} {
			sc.sendFirstAttempt(sc.a, e)
			sc.expectHeader(sc.upstream.Last(sc.key).Header, "Idempotency-Record")
		}
		sc.expectExecutionCount(4)
	}},
	{name: "every encoding of a path matches its route", route: `match: "POST /NAME/payments"`, run: func(sc *scenario) {
		for _, encodedPath := range []string{"payments/", "payments;v=1", "p%61yments", "./payments", "/payments", "x/../payments", "payments?"} {
			sc.expectRejection(sc.sendRequest(sc.a, withKey(""), withTarget(encodedPath)), "KeyMissing")
		}
		sc.expectExecutionCount(0)
	}},
	{name: "a request with no body is guarded", route: `match: "/NAME/{rest...}"`, run: func(sc *scenario) {
		for _, name := range []string{"POST", "DELETE"} {
			sc := sc.withNewKey()
			sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a, withMethod(name), withBody("")), withMethod(name), withBody(""))
			sc.expectExecutionCount(1)
		}
	}},
	{name: "framing does not affect the fingerprint", run: func(sc *scenario) {
		large := withBody(buildPaddedBody(300 << 10))
		first := sc.sendFirstAttempt(sc.a, large, omitContentLength)
		sc.expectUpstreamBody(buildPaddedBody(300 << 10))
		sc.expectReplay(sc.sendRequest(sc.b, large), first)
		sc.expectReplay(sc.sendRequest(sc.a, large, withHeader("Expect", "100-continue")), first)
		sc.expectExecutionCount(1)
	}},
	{name: "a request with trailers is guarded", run: func(sc *scenario) {
		trailing := withTrailers(http.Header{"X-Checksum": {"abc"}})
		first := sc.sendFirstAttempt(sc.a, trailing)
		if sc.host == harness.Module || !sc.relayed {
			sc.expectHeader(sc.upstream.Last(sc.key).Trailer, "X-Checksum", "abc")
		}
		sc.expectReplayOnBoth(first, trailing)
		sc.expectExecutionCount(1)
	}},
	{name: "the access log has the fingerprint and the outcome", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.b)
		sc.expectReplay(sc.sendRequest(sc.a), first)
		sc.waitForAccessLog(sc.b, "201 request_fingerprint="+sc.computeKeyedFingerprint(payment)+" outcome=miss ")
		sc.waitForAccessLog(sc.a, "201 request_fingerprint="+sc.computeKeyedFingerprint(payment)+" outcome=hit ")
		sc.sendRequest(sc.a, withBody("{}"))
		sc.waitForAccessLog(sc.a, "422 request_fingerprint="+sc.computeKeyedFingerprint("{}")+" outcome=mismatch ")
	}},
}

// computeFingerprint returns the fingerprint of a POST to path with the given canonical body.
func computeFingerprint(path, canonical string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte("POST|"+path+"|"+canonical)))
}

func (sc *scenario) computeFingerprint(canonical string) string {
	return computeFingerprint(sc.buildRequest().Path, canonical)
}

// computeKeyedFingerprint returns the fingerprint as logs and spans show it.
func (sc *scenario) computeKeyedFingerprint(canonical string) string {
	fingerprint, err := store.ParseHash(sc.computeFingerprint(canonical))
	testutil.Must(sc, err)
	return store.NewSecret([]byte(testutil.Secret)).HashFingerprint(canon.Fingerprint(fingerprint)).String()
}

func (sc *scenario) expectUpstreamBody(text string) {
	sc.Helper()
	if got := sc.upstream.Last(sc.key); got.SHA256 != sha256.Sum256([]byte(text)) {
		sc.Errorf("the upstream received %d bytes that differ from the %d sent", got.Size, len(text))
	}
}

func testFirstAttemptIsUnmodified(sc *scenario) {
	const spaced, traceID = ` {"currency": "usd", "amount": 1200} `, "4bf92f3577b34da6a3ce929d0e0e4736"
	sc.sendFirstAttempt(sc.a, withBody(spaced), withHeader("X-Note", "one", "two"), withHeader("Traceparent", "00-"+traceID+"-00f067aa0ba902b7-01"),
		withHeader("Idempotency-Fingerprint", "mine"), withHeader("Idempotency-Record", "mine", "too"), withHeader("Idempotency-Bypassed", "mine"))
	sc.expectUpstreamBody(spaced)
	got := sc.upstream.Last(sc.key)
	if got.Method != "POST" || got.Host != "api.example.com" || got.Target != sc.buildRequest().Path {
		sc.Errorf("the upstream received %s %s%s", got.Method, got.Host, got.Target)
	}
	sc.expectHeader(got.Header, "Idempotency-Key", sc.key)
	sc.expectHeader(got.Header, "Idempotency-Fingerprint", sc.computeFingerprint(payment))
	sc.expectHeader(got.Header, "Idempotency-Record", sc.expectRejection(sc.sendRequest(sc.b, withBody("{}")), "FingerprintMismatch").Record)
	sc.expectHeader(got.Header, "X-Note", "one", "two")
	for _, name := range []string{"Idempotency-Bypassed", "X-Envoy-Max-Retries", "Accept-Encoding"} {
		sc.expectHeader(got.Header, name)
	}
	if parent := got.Header.Get("Traceparent"); !strings.Contains(parent, traceID) {
		sc.Errorf("traceparent is %q, expected the trace %s", parent, traceID)
	}
}

func testChangedAmountIsRejected(sc *scenario) {
	const changed = `{"amount":9900,"currency":"usd"}`
	expectMismatchOn := func(g *harness.Gateway) {
		sc.Helper()
		p := sc.expectMismatch(sc.sendRequest(g, withBody(changed)), "/amount")
		if p.Expected != sc.computeFingerprint(payment) || p.Received != sc.computeFingerprint(changed) || p.Version == "" || p.Record == "" {
			sc.Errorf("wrong or missing members in %+v", p)
		}
	}
	call, hold := sc.startBlockedAttempt(sc.a)
	expectMismatchOn(sc.a)
	expectMismatchOn(sc.b)
	hold.Release()
	first := sc.expectOriginal(call.Wait(sc), created)
	expectMismatchOn(sc.b)
	sc.expectReplayOnBoth(first)
	expectMismatchOn(sc.a)
	expectMismatchOn(sc.b)
	sc.expectExecutionCount(1)
}

// sendConcurrentDuplicates sends the same request n times concurrently, half to each Envoy.
func sendConcurrentDuplicates(sc *scenario, n int, allowConflict bool) {
	var calls []*harness.Call
	for range n / 2 {
		calls = append(calls, sc.startRequest(sc.a), sc.startRequest(sc.b))
	}
	var originals, replays []*harness.Response
	for _, call := range calls {
		switch r := call.Wait(sc); {
		case r.Replayed():
			replays = append(replays, r)
		case r.Status == http.StatusConflict && allowConflict:
			sc.expectRejection(r, "RequestInProgress")
		default:
			originals = append(originals, sc.expectOriginal(r, created))
		}
	}
	sc.expectExecutionCount(1)
	if len(originals) != 1 {
		sc.Fatalf("%d responses are not marked as replays, expected 1", len(originals))
	}
	for _, r := range replays {
		sc.expectReplay(r, originals[0])
	}
}
