package e2e

import (
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

// TestFiltersInSeries has a gateway (a) in front of a sidecar (b), which clients inside the mesh also call.
func TestFiltersInSeries(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		outer, inner := "", ""
		for _, v := range variants {
			relay := map[bool]string{true: "relay: true", false: "relay: false"}[v.relayed]
			outer += "---\n" + buildPolicy(t, v.String(), relay)
			inner += "---\n" + buildPolicy(t, v.String(), relay, "release: [409]")
		}
		env.b = env.startGateway(t, harness.Config{Policy: inner, Settings: "namespace: sidecar", Relay: harness.RelayToService})
		env.a = env.startGateway(t, harness.Config{Policy: outer, Settings: "namespace: gateway", Relay: harness.RelayToService, Service: env.b.Addr})
		sameNamespace := env.startGateway(t, harness.Config{Policy: outer, Settings: "namespace: sidecar", Relay: harness.RelayToService, Service: env.b.Addr})

		for _, v := range variants {
			run := func(name string, test func(*scenario)) {
				t.Run(name+"/"+v.String(), func(t *testing.T) { test(env.newScenario(t, v.String(), v)) })
			}
			run("both filters replay the single execution", func(sc *scenario) {
				sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a))
				sc.expectExecutionCount(1)
			})
			run("the inner filter's errors are not stored", testInnerErrorsPassThrough)
			run("the outer filter releases a key that the inner filter releases", func(sc *scenario) {
				sc.setHandlers(sc.upstream.Status(409), sc.upstream.Status(created))
				sc.expectOriginal(sc.sendRequest(sc.a), 409)
				sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a))
			})
			run("one namespace for both is a loop", func(sc *scenario) {
				sc.expectRejection(sc.sendRequest(sameNamespace), "LoopDetected")
				sc.expectExecutionCount(0)
				sc.sendFirstAttempt(sc.b)
			})
		}
		env.expectIdle(t)
	})
}

func testInnerErrorsPassThrough(sc *scenario) {
	call, hold := sc.startBlockedAttempt(sc.b)
	sc.expectRejection(sc.sendRequest(sc.a), "RequestInProgress")
	sc.expectMismatch(sc.sendRequest(sc.a, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
	hold.Release()
	first := sc.expectOriginal(call.Wait(sc), created)
	for range 2 {
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.a), first).Header, "Idempotent-Replayed", "true")
	}
	sc.expectExecutionCount(1)
}

func TestHostsShareRecords(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, platforms[0])
	config := harness.Config{Policy: buildPolicy(t, "api", "scope: [host, path, {header: x-account-id}, {credential: x-test-label}]")}
	module := env.startGateway(t, config)
	config.Host = harness.ExtProc
	processor := env.startGateway(t, config)
	for _, pair := range [][2]*harness.Gateway{{module, processor}, {processor, module}} {
		env.a, env.b = pair[0], pair[1]
		sc := env.newScenario(t, "api", variants[1])
		testChangedAmountIsRejected(sc.withNewKey())
		testReplayHeaders(sc.withNewKey())
		sendConcurrentDuplicates(sc, 50, true)
	}
}
