package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func TestGatewayRelaysThroughItsOwnListener(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		config := harness.Config{
			Policy: buildPolicy(t, "api", "release: [5xx], unknown: []"), AccessLog: true,
			Routes: specialRoutes, Clusters: buildUnreachableClusters(t),
		}
		config.Relay = harness.RelayToListener
		overTCP := env.startGateway(t, config)
		config.Relay = harness.RelayToSocket
		overSocket := env.startGateway(t, config)

		for _, pair := range [][2]*harness.Gateway{{overTCP, overSocket}, {overSocket, overTCP}} {
			env.a, env.b = pair[0], pair[1]
			sc := env.newScenario(t, "api", variant{harness.HTTP2, true})
			testRetryAfterDisconnect(sc.withNewKey())
			for route, status := range localReplyStatuses {
				sc.withNewKey().expectLocalReplyReleasesKey(route, status)
			}
			// The 503 is the listener's local reply, so release does not apply, and the public route does not retry it.
			sc.setHandlers(harness.Drop)
			sc.expectHeader(sc.expectOriginal(sc.sendRequest(env.a, withRoute("retries")), 503).Header, "Idemgate-Local-Reply")
			sc.expectUnknownOutcome()
		}
		env.expectIdle(t)
	})
}

func TestUnreachableUpstreamReleasesKey(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.a = env.startGateway(t, harness.Config{Service: testserver.FreeAddr(t), Relay: harness.RelayToService})
		env.b = env.startGateway(t, harness.Config{Relay: harness.RelayToService})
		sc := env.newScenario(t, "api", variants[0])
		sc.expectRejection(sc.sendRequest(env.a), "ServiceUnreachable")
		sc.expectRejection(sc.sendRequest(env.a), "ServiceUnreachable")
		sc.expectReplayOnBoth(sc.sendFirstAttempt(env.b))
		sc.expectExecutionCount(1)
	})
}

func TestShortKeepAliveLeavesNoKeyUnknown(t *testing.T) {
	t.Parallel()
	const keepAlive = 2 * time.Second
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.upstream = harness.NewService(t, func(server *http.Server) { server.IdleTimeout = keepAlive })
		env.startGatewayPair(t, harness.Config{Relay: harness.RelayToService})
		steady := env.startTraffic(t, func() func(*scenario) { return func(sc *scenario) { sc.sendFirstAttempt(sc.a) } })
		defer steady.stop()

		// The delays are the test's input: requests arrive just before, at and after the upstream's idle timeout.
		sparse := env.newScenario(t, "api", variants[0])
		for _, delay := range []time.Duration{0, keepAlive - 2*time.Millisecond, keepAlive, keepAlive + observationWindow} {
			time.Sleep(delay)
			sparse.withNewKey().sendFirstAttempt(env.b)
		}
		steady.waitForProgress()
	})
}

func TestRelayLoopIsDetected(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env, own := newTestEnvironment(t, p), testserver.FreeAddr(t)
		env.a = env.startGateway(t, harness.Config{Addr: own, Settings: "relay: {listener: 'http://" + own + "'}"})
		sc := env.newScenario(t, "api", variants[0])
		sc.expectRejection(sc.sendRequest(env.a), "LoopDetected")
		// The upstream did not execute, so the key must have been released.
		sc.expectRejection(sc.sendRequest(env.a, withBody("{}")), "LoopDetected")
		sc.expectExecutionCount(0)
		expectIdle(t, env.a)
	})
}
