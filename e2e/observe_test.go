package e2e

import (
	"io"
	"net/http"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

var observeCases = []testCase{
	{name: "observe mode reports outcomes without enforcing them", route: "mode: observe", run: func(sc *scenario) {
		sc.expectUnmodified(sc.a)
		sc.waitForMetric(sc.a, 1, "idemgate_attempts_total", "ending=stored")
		sc.expectUnmodified(sc.b)
		sc.expectUnmodified(sc.b, withBody(`{"amount":1}`))
		sc.waitForMetric(sc.b, 1, "idemgate_requests_total", "mode=observe", "outcome=hit")
		sc.waitForMetric(sc.b, 1, "idemgate_requests_total", "mode=observe", "outcome=mismatch")
		sc.expectExecutionCount(3)
	}},
	{name: "observe mode forwards invalid requests", route: "mode: observe", run: func(sc *scenario) {
		bad := []requestOption{
			withBody(`{"amount":`), withBody(buildPaddedBody(1<<20 + 1)), withHeader("Content-Encoding", "gzip"),
			withKey(""), withHeader("Idempotency-Key", "one", "two"), withAccount(""),
		}
		for _, e := range bad {
			sc.expectUnmodified(sc.a, e)
		}
		sc.waitForMetric(sc.a, float64(len(bad)), "idemgate_requests_total", "mode=observe", "outcome=rejected")
	}},
	{name: "observe mode does not buffer the body", route: "mode: observe", run: func(sc *scenario) {
		partialBody, rest := withPartialBody(sc, payment[:10], len(payment))
		call := sc.startRequest(sc.a, partialBody)
		testutil.WaitUntil(sc, "the request to reach the upstream before its end", func() bool { return sc.upstream.Runs(sc.key) == 1 })
		_, err := io.WriteString(rest, payment[10:])
		testutil.Must(sc, err)
		rest.Close()
		sc.expectOriginal(call.Wait(sc), created)
		sc.expectUpstreamBody(payment)
	}},
	{name: "observe mode forwards a response that arrives during the upload", route: "mode: observe", run: func(sc *scenario) {
		sc.expectEarlyResponse()
		// An incomplete request has no fingerprint, so it left no record.
		sc.sendFirstAttempt(sc.a)
		sc.waitForMetric(sc.a, 1, "idemgate_requests_total", "outcome=miss")
	}},
	{name: "a response that arrives during an upload without a key is forwarded", route: "key: optional", run: func(sc *scenario) { sc.expectEarlyResponse(withKey("")) }},
	{name: "observe mode forwards a 100 MB upload", route: "mode: observe", appliesTo: isInReducedSet, run: func(sc *scenario) {
		const size = 100e6
		sc.sendFirstAttempt(sc.a, withStream(io.LimitReader(spaceReader{}, size)))
		if got := sc.upstream.Last(sc.key).Size; got != size {
			sc.Errorf("the upstream received %d bytes", got)
		}
	}},
	{name: "observe mode changes neither route retries nor the response", route: "mode: observe", run: func(sc *scenario) {
		sc.setHandlers(sc.upstream.Status(500), respondWith(429, http.Header{"Set-Cookie": {"a=1"}}, "later"))
		r := sc.expectOriginal(sc.sendRequest(sc.a, withRoute("retries")), 429)
		sc.expectHeader(r.Header, "Idemgate-Refused")
		sc.expectHeader(r.Header, "Set-Cookie", "a=1")
		sc.expectHeader(r.Header, "Content-Length", "5")
		sc.expectExecutionCount(2)
	}},
	{name: "mode off does nothing", route: `mode: "off"`, run: func(sc *scenario) {
		sc.expectUnmodified(sc.a)
		sc.expectUnmodified(sc.a)
		sc.expectUnmodified(sc.a, withKey(""))
		sc.waitForMetric(sc.a, 0, "idemgate_requests_total")
	}},
	{name: "enforcePercent selects the same keys on all replicas", route: "enforcePercent: 50", run: func(sc *scenario) {
		const keys = 40
		enforced := 0
		for range keys {
			sc := sc.withNewKey()
			if first := sc.sendFirstAttempt(sc.a); sc.upstream.Last(sc.key).Header.Get("Idempotency-Record") != "" {
				enforced++
				sc.expectReplay(sc.sendRequest(sc.b), first)
			} else {
				sc.sendFirstAttempt(sc.b)
			}
		}
		// The probability of a false failure is below 1e-9.
		if enforced < 2 || enforced > keys-2 {
			sc.Errorf("%d of %d keys were enforced", enforced, keys)
		}
	}},
	{name: "a candidate map is reported and does not affect the decision", route: "fingerprint: {include: [/a]}, candidate: {include: [/b]}", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a, withBody(`{"a":1,"b":1}`))
		sc.expectReplay(sc.sendRequest(sc.b, withBody(`{"a":1,"b":1}`)), first)
		sc.expectReplay(sc.sendRequest(sc.b, withBody(`{"a":1,"b":2}`)), first)
		sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"a":2,"b":1}`)), "/a")
		sc.waitForMetric(sc.b, 1, "idemgate_candidate_disagreements_total", "verdict=refuses")
		sc.waitForMetric(sc.b, 1, "idemgate_candidate_disagreements_total", "verdict=accepts")
	}},
}

func (sc *scenario) expectEarlyResponse(options ...requestOption) {
	sc.Helper()
	sc.setHandlers(respondWith(http.StatusBadRequest, nil, "too soon"), sc.upstream.Status(created))
	partialBody, rest := withPartialBody(sc, payment[:10], len(payment))
	r, err := sc.client.Open(sc.newTimeoutContext(), sc.a.Addr, sc.buildRequest(combineOptions(options...), partialBody, withHeader(harness.EarlyHeader, "yes")))
	testutil.Must(sc, err)
	defer r.Body.Close()
	defer rest.Close()
	text, err := io.ReadAll(r.Body)
	testutil.Must(sc, err)
	sc.expectBody(sc.expectOriginal(&harness.Response{Status: r.StatusCode, Header: r.Header, Body: string(text)}, http.StatusBadRequest), "too soon")
}

// expectUnmodified checks that the filter changes neither the request nor the response.
func (sc *scenario) expectUnmodified(g *harness.Gateway, options ...requestOption) {
	sc.Helper()
	sent := sc.buildRequest(options...)
	r := sc.sendFirstAttempt(g, append(options, withHeader("Idempotency-Fingerprint", "mine"))...)
	sc.expectUpstreamBody(sent.Body)
	got := sc.upstream.Last(sc.key).Header
	sc.expectHeader(got, "Idempotency-Fingerprint", "mine")
	sc.expectHeader(got, "Idempotency-Record")
	sc.expectHeader(got, "Idempotency-Bypassed")
	// Only Envoy's router adds this.
	if got.Get("Content-Length") == "" || r.Header.Get("Content-Length") == "" || r.Header.Get("X-Envoy-Upstream-Service-Time") == "" {
		sc.Errorf("Content-Length is missing, or the request was relayed: request headers %v, response %v", got, r)
	}
}
