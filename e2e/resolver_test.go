package e2e

import (
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const withResolver = `resolver: {path: "/by-key/{key}", after: 1s}`

// resolveWith leaves the key unknown, and then passes lookups to resolver. It returns the count of POST requests.
func (sc *scenario) resolveWith(resolver http.HandlerFunc, options ...requestOption) *atomic.Int64 {
	postCount := new(atomic.Int64)
	sc.setHandlers(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodGet:
			resolver(w, r)
		case postCount.Add(1) == 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			sc.upstream.Status(created)(w, r)
		}
	})
	sc.expectOriginal(sc.sendRequest(sc.a, options...), http.StatusServiceUnavailable)
	return postCount
}

// retryWhileUnknown returns the first response that is not OutcomeUnknown.
func (sc *scenario) retryWhileUnknown(g *harness.Gateway, options ...requestOption) (r *harness.Response) {
	sc.Helper()
	testutil.WaitUntil(sc, "the resolver to settle the key", func() bool {
		r = sc.sendRequest(g, options...)
		isUnknown := r.Problem().Error == "OutcomeUnknown"
		if isUnknown && r.Header.Get("Retry-After") == "" {
			sc.Errorf("no Retry-After in %v", r)
		}
		return !isUnknown
	})
	return r
}

var resolverCases = []testCase{
	{name: "a resolver's response becomes the record's", route: withResolver, appliesTo: isRelayed, run: func(sc *scenario) {
		key := sc.key + "/a?b#c%2F"
		postCount := sc.resolveWith(respondWithOutcome(created, "store", "found"), withKey(key))
		first := &harness.Response{Status: created, Body: "found"}
		sc.expectHeader(sc.expectReplay(sc.retryWhileUnknown(sc.b, withKey(key)), first).Header, outcomeHeader)
		lookup := sc.upstream.Last(sc.key)
		if lookup.Target != "/by-key/"+url.PathEscape(key) || lookup.Size != 0 || lookup.Header.Get("X-Account-Id") != account {
			sc.Errorf("the lookup was %+v", lookup)
		}
		sc.expectReplayOnBoth(first, withKey(key))
		if sc.expectExecutionCount(2); postCount.Load() != 1 {
			sc.Errorf("the request ran %d times", postCount.Load())
		}
	}},
	{name: "a resolver is not asked about a key that would leave its path", route: `resolver: {path: "/by-key/{key}", after: 0s}`, appliesTo: isRelayed, run: func(sc *scenario) {
		key := withKey(sc.key + "/../other")
		sc.resolveWith(respondWithOutcome(http.StatusNotFound, "release", "never seen"), key)
		sc.expectRejection(sc.sendRequest(sc.b, key), "OutcomeUnknown")
		sc.expectExecutionCount(1)
	}},
	{name: "a resolver's release lets the retry run", route: withResolver, appliesTo: isRelayed, run: func(sc *scenario) {
		sc.resolveWith(respondWithOutcome(http.StatusNotFound, "release", "never seen"))
		sc.expectReplayOnBoth(sc.expectOriginal(sc.retryWhileUnknown(sc.b), created))
		sc.expectUpstreamBody(payment)
		sc.expectExecutionCount(3)
	}},
	{name: "a resolver's bare 404 settles nothing, and lookups run one at a time", route: withResolver, appliesTo: isRelayed, run: func(sc *scenario) {
		hold := harness.NewHold(sc)
		postCount := sc.resolveWith(func(w http.ResponseWriter, _ *http.Request) {
			hold.Block()
			w.WriteHeader(http.StatusNotFound)
		})
		var lookupCall *harness.Call
		testutil.WaitUntil(sc, "a lookup", func() bool {
			lookupCall = sc.startRequest(sc.a)
			testutil.WaitUntil(sc, "a response or a lookup", func() bool { return lookupCall.EndsWithin(0) || sc.upstream.Runs(sc.key) > 1 })
			return sc.upstream.Runs(sc.key) > 1
		})
		sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
		sc.expectExecutionCount(2)
		hold.Release()
		sc.expectRejection(lookupCall.Wait(sc), "OutcomeUnknown")
		sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
		if postCount.Load() != 1 {
			sc.Errorf("the request ran %d times", postCount.Load())
		}
	}},
}

func TestAttemptsThatOutlastTheTimeoutAreStored(t *testing.T) {
	t.Parallel()
	const attemptCount = 300
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env, hold := newTestEnvironment(t, p), harness.NewHold(t)
		env.a = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "timeout: 1s"), Relay: harness.RelayToSocket})
		env.waitForStore(t, env.a, "api")
		env.upstream.Otherwise(func(w http.ResponseWriter, r *http.Request) {
			hold.Block()
			respondWith(created, nil, r.Header.Get("Idempotency-Key"))(w, r)
		})
		scenarios := []*scenario{env.newScenario(t, "api", variants[2])}
		calls := []*harness.Call{scenarios[0].startRequest(env.a)}
		for len(calls) < attemptCount {
			sc := scenarios[0].withNewKey()
			scenarios, calls = append(scenarios, sc), append(calls, sc.startRequest(env.a))
		}
		for i, sc := range scenarios {
			sc.expectRejection(calls[i].Wait(t), "UpstreamTimeout")
		}
		scenarios[0].expectRejection(scenarios[0].sendRequest(env.a), "RequestInProgress")
		hold.Release()
		for _, sc := range scenarios {
			sc.expectReplay(sc.retryWhileInProgress(env.a), &harness.Response{Status: created, Body: sc.key})
			sc.expectExecutionCount(1)
		}
		expectIdle(t, env.a)
	})
}
