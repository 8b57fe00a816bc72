package e2e

import (
	"net/http"
	"strings"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// withPath replaces the whole path. POLICY in it stands for the scenario's policy.
func (sc *scenario) withPath(path string) requestOption {
	return func(r *harness.Request) { r.Path = strings.ReplaceAll(path, "POLICY", sc.policy) }
}

var routingCases = []testCase{
	{name: "a retry under another host is a mismatch", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a, withHost("sandbox.example.com"))
		sc.expectMismatch(sc.sendRequest(sc.a, withHost("api.example.com")), "host")
		sc.expectMismatch(sc.sendRequest(sc.b, withHost("api.example.com"), withBody(`{"amount":1,"currency":"usd"}`)), "host", "/amount")
		sc.expectReplayOnBoth(first, withHost("Sandbox.Example.COM.:443"))
		sc.expectExecutionCount(1)
	}},
	{name: "a path in another letter case is guarded", route: "key: required", run: func(sc *scenario) {
		upperCase := sc.withPath("/" + strings.ToUpper(sc.policy) + "/payments")
		sc.expectRejection(sc.sendRequest(sc.a, upperCase, withKey("")), "KeyMissing")
		first := sc.sendFirstAttempt(sc.a, upperCase)
		sc.expectReplayOnBoth(first, upperCase)
		sc.expectReplayOnBoth(first)
		sc.expectExecutionCount(1)
	}},
	{name: "all forms of one path are one scope", route: "scope: [path]", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a, sc.withPath("/POLICY/a/"))
		for _, path := range []string{"/POLICY/a", "/POLICY/a/", "//POLICY/a", "/POLICY/a;x=1"} {
			sc.expectReplayOnBoth(first, sc.withPath(path))
		}
		sc.expectExecutionCount(1)
		sc.sendFirstAttempt(sc.a, sc.withPath("/POLICY/b"))
	}},
	{name: "a client can follow a 307 with its key", run: func(sc *scenario) {
		sc.setHandlers(respondWith(307, http.Header{"Location": {"/elsewhere"}}, ""), sc.upstream.Status(created))
		sc.expectOriginal(sc.sendRequest(sc.a, withTarget("payments/")), 307)
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.b, withTarget("elsewhere")), withTarget("elsewhere"))
	}},
	{name: "an observed retry after a disconnect is recorded", route: "mode: observe", run: func(sc *scenario) {
		call, _ := sc.startBlockedAttempt(sc.a)
		call.Disconnect()
		sc.waitForMetric(sc.a, 1, "idemgate_attempts_total", "ending=unknown")
		testutil.WaitUntil(sc, "a retry to be recorded", func() bool {
			sc.sendFirstAttempt(sc.b)
			return sc.b.Metrics(sc).Sum("idemgate_requests_total", "policy="+sc.policy, "outcome=hit") > 0
		})
		if count := sc.b.Metrics(sc).Sum("idemgate_requests_total", "policy="+sc.policy, "outcome=unknown"); count > 0 {
			sc.Errorf("%v retries were reported as OutcomeUnknown", count)
		}
	}},
}
