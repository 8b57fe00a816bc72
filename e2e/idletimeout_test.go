package e2e

import (
	"net/http"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// idleTimeoutCases trigger Envoy's stream idle timeout in each phase in which the filter pauses the stream.
var idleTimeoutCases = []testCase{
	{name: "an idle timeout during the upload claims no key", run: func(sc *scenario) {
		partialBody, _ := withPartialBody(sc, `{"amount":7}`, 100)
		sc.expectStreamTimeout(sc.sendRequest(sc.a, partialBody, withRoute("idles")))
		sc.sendFirstAttempt(sc.b)
		sc.expectExecutionCount(1)
	}},
	{name: "an idle timeout during the claim releases the key", route: "lease: 10m", exclusive: true, appliesTo: isHTTP1, run: func(sc *scenario) {
		sc.store.Freeze()
		defer sc.store.Thaw()
		sc.expectStreamTimeout(sc.sendRequest(sc.a, withRoute("idles")))
		sc.store.Thaw()
		sc.expectOriginal(sc.retryWhileInProgress(sc.b), created)
		sc.expectExecutionCount(1)
	}},
	{name: "an idle timeout of a waiter does not affect the first attempt", route: "wait: 50s", run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		sc.expectStreamTimeout(sc.sendRequest(sc.a, withRoute("idles")))
		hold.Release()
		sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
		sc.expectExecutionCount(1)
	}},
	{name: "an idle timeout during the attempt is not treated as an upstream 408", run: func(sc *scenario) {
		sc, r, hold := sc.sendUntilTimeout(withRoute("idles"))
		sc.expectStreamTimeout(r)
		hold.Release()
		if !sc.relayed {
			sc.expectUnknownOutcome()
		} else if r := sc.retryWhileInProgress(sc.b); !r.Replayed() || r.Status != created {
			sc.Errorf("expected a replay of the upstream's response, got %v", r)
		}
		sc.expectExecutionCount(1)
	}},
	{name: "an idle timeout during a buffered response stores no part of it", appliesTo: isForwarded, run: func(sc *scenario) {
		sc.expectRetryResult("ResponseNotStored", func(sc *scenario) {
			hold := harness.NewHold(sc)
			defer hold.Release()
			sc.setHandlers(func(w http.ResponseWriter, r *http.Request) {
				respondWith(created, http.Header{"Content-Length": {"100"}}, "half")(w, r)
				w.(http.Flusher).Flush()
				hold.Block()
			})
			sc.expectTimeoutOrReset(sc.startRequest(sc.a, withRoute("idles")))
		})
	}},
	{name: "an idle timeout during the save keeps the upstream's response", exclusive: true, appliesTo: isHTTP1, run: func(sc *scenario) {
		sc.expectRetryResult("", func(sc *scenario) {
			sc.setHandlers(respondWith(created, nil, "whole"))
			hold := sc.upstream.Hold(sc, sc.key)
			call := sc.startRequest(sc.a, withRoute("idles"))
			testutil.WaitUntil(sc, "the request to arrive or end", func() bool { return sc.upstream.Last(sc.key) != nil || call.EndsWithin(observationWindow/100) })
			sc.store.Freeze()
			defer sc.store.Thaw()
			hold.Release()
			sc.expectTimeoutOrReset(call)
		})
	}},
}

func (sc *scenario) expectStreamTimeout(r *harness.Response) {
	sc.Helper()
	if r.Body != "stream timeout" || r.Replayed() {
		sc.Fatalf("expected Envoy's stream timeout, got %v", r)
	}
}

// expectTimeoutOrReset checks that call ends with Envoy's stream timeout or a reset.
func (sc *scenario) expectTimeoutOrReset(call *harness.Call) {
	sc.Helper()
	if r, err := call.Result(); err == nil {
		sc.expectStreamTimeout(r)
	}
}

// expectRetryResult runs attempt, which times out, and checks that a retry gets the error code expected, or a replay of
// "whole" if expected is empty. If the timeout precedes the response, it repeats with a new key.
func (sc *scenario) expectRetryResult(expected string, attempt func(*scenario)) {
	sc.Helper()
	testutil.WaitUntil(sc, "the timeout to come after the response", func() bool {
		sc := sc.withNewKey()
		attempt(sc)
		if sc.upstream.Runs(sc.key) == 0 {
			return false
		}
		r := sc.retryWhileInProgress(sc.b)
		sc.expectExecutionCount(1)
		switch {
		case r.Problem().Error == "OutcomeUnknown":
			return false
		case expected == "":
			sc.expectReplay(r, &harness.Response{Status: created, Body: "whole"})
		default:
			sc.expectRejection(r, expected)
		}
		return true
	})
}
