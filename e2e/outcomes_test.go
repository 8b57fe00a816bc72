package e2e

import (
	"net/http"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// withRoute selects one of specialRoutes. The header is not fingerprinted, so a retry can use the default route.
func withRoute(route string) requestOption { return withHeader("X-Via", route) }

const specialRoutes = `
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: adds-header}}]}
  route: {cluster: service, timeout: 0s}
  response_headers_to_add: [{header: {key: x-added, value: once}}]
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: retries}}]}
  route: {cluster: service, timeout: 0s, retry_policy: {retry_on: 5xx, num_retries: 2}}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: hedges}}]}
  route:
    cluster: service
    timeout: 0s
    retry_policy: {retry_on: 5xx, num_retries: 2, per_try_timeout: 0.05s}
    hedge_policy: {hedge_on_per_try_timeout: true}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: times-out}}]}
  route: {cluster: service, timeout: 1s}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: idles}}]}
  route: {cluster: service, timeout: 0s, idle_timeout: 1s}
` + localReplyRoutes

// localReplyRoutes never reach the upstream.
const localReplyRoutes = `
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: no-healthy-upstream}}]}
  route: {cluster: empty}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: connection-refused}}]}
  route: {cluster: closed}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: no-cluster}}]}
  route: {cluster: absent}
- match: {prefix: /, headers: [{name: x-via, string_match: {exact: direct-response}}]}
  direct_response: {status: 200, body: {inline_string: under maintenance}}
`

var localReplyStatuses = map[string]int{"no-healthy-upstream": 503, "connection-refused": 503, "no-cluster": 503, "direct-response": 200}

func buildUnreachableClusters(t *testing.T) string {
	return harness.Cluster("closed", testserver.FreeAddr(t), harness.HTTP1) + "- {name: empty, load_assignment: {cluster_name: empty}}"
}

const abortFilter = `
- name: envoy.filters.http.fault
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
    headers: [{name: x-via, string_match: {exact: later-filter}}]
    abort: {http_status: 400, percentage: {numerator: 100}}
`

func buildOutcomeCases() []testCase {
	return []testCase{
		{name: "statuses that mean not processed release the key", run: func(sc *scenario) {
			for _, status := range []int{307, 308, 401, 403, 408, 425, 429} {
				sc.withNewKey().expectStatusReleasesKey(status)
			}
		}},
		{name: "ambiguous statuses leave the key unknown", run: func(sc *scenario) {
			for _, status := range []int{502, 503, 504} {
				sc.withNewKey().expectStatusLeavesUnknown(status)
			}
		}},
		{name: "a policy can reclassify statuses", route: "release: [4xx, 503], unknown: [500]", run: func(sc *scenario) {
			sc.withNewKey().expectStatusReleasesKey(404)
			sc.withNewKey().expectStatusReleasesKey(503)
			sc.withNewKey().expectStatusLeavesUnknown(500)
			sc.setHandlers(sc.upstream.Status(502))
			sc.expectReplayOnBoth(sc.expectOriginal(sc.sendRequest(sc.a), 502))
		}},
		{name: "a reset after sending leaves the key unknown, whatever release lists", route: "release: [5xx], unknown: []", run: func(sc *scenario) {
			sc.setHandlers(harness.Drop)
			if r := sc.sendRequest(sc.a); sc.relayed {
				sc.expectRejection(r, "UpstreamReset")
			} else {
				sc.expectOriginal(r, 503)
			}
			sc.expectUnknownOutcome()
		}},
		{name: "a timeout leaves the key unknown, whatever release lists", route: "timeout: 1s, completionTimeout: 0s, release: [5xx], unknown: []", run: func(sc *scenario) {
			sc, r, hold := sc.sendUntilTimeout(withRoute("times-out"))
			if sc.relayed {
				sc.expectRejection(r, "UpstreamTimeout")
			} else {
				sc.expectOriginal(r, 504)
			}
			hold.Release()
			sc.expectUnknownOutcome()
		}},
		{name: "a retry after a client disconnect gets the response", draft: "2.6", appliesTo: isRelayed, run: testRetryAfterDisconnect},
		{name: "without a relay a client disconnect leaves the key unknown", appliesTo: isForwarded, run: func(sc *scenario) {
			call, _ := sc.startBlockedAttempt(sc.a)
			call.Disconnect()
			sc.expectUnknownOutcome()
		}},
		{name: "onUnknown retry lets one attempt at a time take over", route: "onUnknown: retry", run: func(sc *scenario) {
			sc.setHandlers(sc.upstream.Status(503), sc.upstream.Status(created))
			sc.expectOriginal(sc.sendRequest(sc.a), 503)
			sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
			call, hold := sc.startBlockedAttempt(sc.b)
			sc.expectRejection(sc.sendRequest(sc.a), "RequestInProgress")
			hold.Release()
			sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
			sc.expectExecutionCount(2)
		}},
		{name: "a takeover that gets a release status keeps the original fingerprint", route: "onUnknown: retry", run: func(sc *scenario) {
			sc.setHandlers(sc.upstream.Status(503), sc.upstream.Status(429), sc.upstream.Status(created))
			sc.expectOriginal(sc.sendRequest(sc.a), 503)
			sc.expectOriginal(sc.retryWhileInProgress(sc.b), 429)
			// The first attempt may still have run.
			sc.expectMismatch(sc.sendRequest(sc.a, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
			sc.expectOriginal(sc.retryWhileInProgress(sc.a), created)
		}},
		{name: "onUnknown retry never repeats what is known to have run", route: "onUnknown: retry, maxResponseBytes: 4", run: func(sc *scenario) {
			sc.sendFirstAttempt(sc.a)
			sc.expectNotStored(sc.retryWhileInProgress(sc.b))
		}},
		{name: "Envoy's replies for a request that was never sent release the key", appliesTo: isForwarded, run: func(sc *scenario) {
			for route, status := range localReplyStatuses {
				sc.withNewKey().expectLocalReplyReleasesKey(route, status)
			}
			sc.expectLocalReplyReleasesKey("later-filter", 400)
		}},
		{name: "Idemgate-Refused for another record does not release the key", run: func(sc *scenario) {
			sc.setHandlers(respondWith(500, http.Header{"Idemgate-Refused": {"-"}}, "from a call further down"))
			sc.expectReplayOnBoth(sc.expectOriginal(sc.sendRequest(sc.a), 500))
			sc.expectExecutionCount(1)
		}},
		{name: "the route's retries cannot repeat a claimed request", route: "key: optional", run: func(sc *scenario) {
			unkeyed := sc.withNewKey()
			unkeyed.setHandlers(sc.upstream.Status(500))
			unkeyed.sendRequest(sc.a, withRoute("retries"), withKey(""))
			unkeyed.expectExecutionCount(3)

			sc.setHandlers(sc.upstream.Status(500))
			sc.expectReplayOnBoth(sc.expectOriginal(sc.sendRequest(sc.a, withRoute("retries"), withHeader("X-Envoy-Max-Retries", "5")), 500))
			sc.expectExecutionCount(1)
		}},
		{name: "hedging cannot repeat a claimed request", route: "key: optional", run: testHedgingIsDisabled},
	}
}

func (sc *scenario) expectStatusReleasesKey(status int) {
	sc.Helper()
	sc.setHandlers(sc.upstream.Status(status), sc.upstream.Status(created))
	sc.expectOriginal(sc.sendRequest(sc.a), status)
	corrected := withBody(`{"amount":1}`)
	sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.b, corrected), corrected)
	sc.expectExecutionCount(2)
}

func (sc *scenario) expectStatusLeavesUnknown(status int) {
	sc.Helper()
	sc.setHandlers(sc.upstream.Status(status), sc.upstream.Status(created))
	sc.expectOriginal(sc.sendRequest(sc.a), status)
	sc.expectUnknownOutcome()
}

// expectUnknownOutcome checks that the upstream executed once, and that the record is unknown and keeps its fingerprint.
func (sc *scenario) expectUnknownOutcome() {
	sc.Helper()
	sc.expectRejection(sc.retryWhileInProgress(sc.b), "OutcomeUnknown")
	sc.expectRejection(sc.sendRequest(sc.a), "OutcomeUnknown")
	sc.expectMismatch(sc.sendRequest(sc.a, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
	sc.expectExecutionCount(1)
}

func (sc *scenario) expectLocalReplyReleasesKey(route string, status int) {
	sc.Helper()
	r := sc.expectOriginal(sc.sendRequest(sc.a, withRoute(route)), status)
	sc.expectHeader(r.Header, "Idemgate-Local-Reply")
	sc.sendFirstAttempt(sc.b)
	sc.expectExecutionCount(1)
}

// testRetryAfterDisconnect requires the access log on gateway a.
func testRetryAfterDisconnect(sc *scenario) {
	sc.setHandlers(respondWith(created, nil, "late"))
	call, hold := sc.startBlockedAttempt(sc.a)
	call.Disconnect()
	sc.waitForAccessLog(sc.a, "0 ")
	sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
	hold.Release()
	sc.expectReplayOnBoth(sc.expectReplay(sc.retryWhileInProgress(sc.b), &harness.Response{Status: created, Body: "late"}))
	sc.expectExecutionCount(1)
}

func testHedgingIsDisabled(sc *scenario) {
	call, hold := sc.startBlockedAttempt(sc.a, withRoute("hedges"))
	// Each request without a key that Envoy hedges shows that one more per-try timeout has elapsed.
	for range 8 {
		unkeyed := sc.withNewKey()
		unkeyed.startBlockedAttempt(sc.a, withRoute("hedges"), withKey(""))
		testutil.WaitUntil(sc, "Envoy to hedge a request with no key", func() bool { return sc.upstream.Runs(unkeyed.key) > 1 })
	}
	hold.Release()
	sc.expectReplayOnBoth(sc.expectOriginal(call.Wait(sc), created))
	sc.expectExecutionCount(1)
}
