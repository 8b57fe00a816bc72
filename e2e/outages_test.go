package e2e

import (
	"net/http"

	"github.com/idemgate/idemgate/e2e/harness"
)

// outageCases stop or suspend the shared processes, and restart them afterwards.
var outageCases = []testCase{
	{name: "the response does not complete before the record is saved", exclusive: true, run: testSavePrecedesResponseEnd},
	{name: "a cached record is replayed while the store is frozen", exclusive: true, run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a)
		sc.expectReplayOnBoth(first)
		sc.store.Freeze()
		defer sc.store.Thaw()
		sc.expectReplay(sc.sendRequest(sc.b), first)
		sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
	}},
	{name: "observe mode does not wait for a frozen store", route: "mode: observe", exclusive: true, run: func(sc *scenario) {
		countStoreErrors := func() float64 { return sc.a.Metrics(sc).Sum("idemgate_store_errors_total") }
		before := countStoreErrors()
		sc.store.Freeze()
		defer sc.store.Thaw()
		sc.expectUnmodified(sc.a)
		sc.expectUnmodified(sc.a)
		if countStoreErrors() > before {
			sc.Error("the responses arrived only after a store operation had timed out")
		}
	}},
	{name: "observe mode needs no store", route: "mode: observe", exclusive: true, run: func(sc *scenario) {
		defer sc.stopStore()()
		sc.expectUnmodified(sc.a)
		sc.expectUnmodified(sc.b)
	}},
	{name: "no request is forwarded while the store is down", exclusive: true, run: func(sc *scenario) {
		earlier := sc.withNewKey()
		first := earlier.sendFirstAttempt(sc.a)
		restart := sc.stopStore()
		defer func() {
			restart()
			earlier.expectReplay(earlier.sendRequest(sc.b), first)
			sc.expectOriginal(sc.retryWhileInProgress(sc.a), created)
			sc.expectExecutionCount(1)
		}()
		sc.expectRejection(sc.sendRequest(sc.a), "StoreUnavailable")
		sc.expectRejection(sc.sendRequest(sc.b), "StoreUnavailable")
		sc.expectExecutionCount(0)
	}},
	{name: "failurePolicy Ignore forwards, marks and counts", route: "failurePolicy: Ignore", exclusive: true, run: func(sc *scenario) {
		defer sc.stopStore()()
		sc.sendFirstAttempt(sc.a)
		sc.sendFirstAttempt(sc.a)
		sc.expectUpstreamBody(payment)
		if sc.upstream.Last(sc.key).Header.Get("Idempotency-Bypassed") == "" {
			sc.Error("the request has no Idempotency-Bypassed")
		}
		sc.waitForMetric(sc.a, 2, "idemgate_requests_total", "outcome=bypassed")
		sc.expectRejection(sc.sendRequest(sc.a, withKey("")), "KeyMissing")
	}},
	{name: "a killed holder leaves the key unknown", route: "lease: 1s", exclusive: true, run: func(sc *scenario) {
		_, hold := sc.startBlockedAttempt(sc.a)
		sc.a.Filter().Kill()
		hold.Release()
		sc.a.Filter().Start()
		sc.waitForStore(sc.T, sc.a, sc.policy)
		sc.expectUnknownOutcome()
	}},
	{name: "a holder that finishes after its lease is replayed", route: "lease: 1s", exclusive: true, run: func(sc *scenario) {
		call, hold := sc.startBlockedAttempt(sc.a)
		sc.a.Filter().Freeze()
		defer sc.a.Filter().Thaw()
		sc.expectRejection(sc.retryWhileInProgress(sc.b), "OutcomeUnknown")
		sc.a.Filter().Thaw()
		hold.Release()
		sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
		sc.expectExecutionCount(1)
	}},
}

// stopStore kills the store. restart starts it and waits until both Envoys have reconnected.
func (sc *scenario) stopStore() (restart func()) {
	sc.store.Kill()
	return func() {
		sc.store.Start()
		sc.waitForStore(sc.T, sc.a, probePolicy)
		sc.waitForStore(sc.T, sc.b, probePolicy)
	}
}

func testSavePrecedesResponseEnd(sc *scenario) {
	scripts := []http.HandlerFunc{
		respondWith(created, nil, "small"), respondWith(created, nil, generateBytes(900<<10)), respondInChunks("in ", "pieces"), respondWith(http.StatusNoContent, nil, ""),
	}
	var (
		scenarios []*scenario
		calls     []*harness.Call
		holds     []*harness.Hold
	)
	for _, script := range scripts {
		sc := sc.withNewKey()
		sc.setHandlers(script)
		call, hold := sc.startBlockedAttempt(sc.a)
		scenarios, calls, holds = append(scenarios, sc), append(calls, call), append(holds, hold)
	}
	sc.store.Freeze()
	defer sc.store.Thaw()
	for _, hold := range holds {
		hold.Release()
	}
	window := 2 * observationWindow
	for i, call := range calls {
		if call.EndsWithin(window) {
			sc.Errorf("response %d completed before its record was saved: %v", i, call.Wait(sc))
		}
		window = observationWindow / 10
	}
	sc.store.Thaw()
	for i, sc := range scenarios {
		first := calls[i].Wait(sc)
		sc.expectReplay(sc.sendRequest(sc.b), first)
		sc.expectExecutionCount(1)
	}
}
