package e2e

import "net/http"

const outcomeHeader = "Idempotency-Outcome"

func respondWithOutcome(status int, outcome, text string) http.HandlerFunc {
	return respondWith(status, http.Header{outcomeHeader: {outcome}}, text)
}

var declaredOutcomeCases = []testCase{
	{name: "Idempotency-Outcome releases a key whatever the status", run: func(sc *scenario) {
		for _, text := range []string{"", "throttled", generateBytes(100 << 10)} {
			sc := sc.withNewKey()
			sc.setHandlers(respondWithOutcome(http.StatusOK, "Release", text), sc.upstream.Status(created))
			sc.expectHeader(sc.expectOriginal(sc.sendRequest(sc.a), http.StatusOK).Header, outcomeHeader)
			sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.b))
		}
	}},
	{name: "Idempotency-Outcome stores a response whatever the status", run: func(sc *scenario) {
		for status, text := range map[int]string{429: "declined", 503: generateBytes(100 << 10)} {
			sc := sc.withNewKey()
			sc.setHandlers(respondWithOutcome(status, "store", text))
			first := sc.expectOriginal(sc.sendRequest(sc.a), status)
			sc.expectHeader(first.Header, outcomeHeader)
			sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b), first).Header, outcomeHeader)
			sc.expectExecutionCount(1)
		}
	}},
	{name: "an unknown, invalid or contradictory Idempotency-Outcome leaves the key unknown", run: func(sc *scenario) {
		for _, outcome := range []string{"unknown", "relaese", "store, release"} {
			sc := sc.withNewKey()
			sc.setHandlers(respondWithOutcome(created, outcome, "perhaps"))
			sc.expectHeader(sc.expectOriginal(sc.sendRequest(sc.a), created).Header, outcomeHeader)
			sc.expectUnknownOutcome()
		}
	}},
	{name: "a client's Idempotency-Outcome does not reach the upstream", run: func(sc *scenario) {
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a, withHeader(outcomeHeader, "release")))
		sc.expectHeader(sc.upstream.Last(sc.key).Header, outcomeHeader)
	}},
	{name: "replays and errors echo the current request's headers", route: "echoHeaders: [X-Fapi-Interaction-Id]", run: func(sc *scenario) {
		const name = "X-Fapi-Interaction-Id"
		sc.setHandlers(respondWith(created, http.Header{name: {"one"}}, "paid"))
		first := sc.sendFirstAttempt(sc.a, withHeader(name, "one"))
		sc.expectHeader(first.Header, name, "one")
		for _, id := range []string{"two", "three"} {
			sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.a, withHeader(name, id)), first).Header, name, id)
		}
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.a), first).Header, name, "one")
		sc.expectHeader(sc.sendRequest(sc.b, withHeader(name, "four"), withBody("{}")).Header, name, "four")
	}},
}
