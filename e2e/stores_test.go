package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func TestFailoverAfterAClaim(t *testing.T) {
	t.Parallel()
	env := &testEnvironment{platform: platforms[0], upstream: harness.NewService(t), store: testserver.StartSentinel(t)}
	env.a = env.startGateway(t, harness.Config{Relay: harness.RelayToService})
	env.b = env.startGateway(t, harness.Config{Host: harness.ExtProc})
	sc := env.newScenario(t, "api", variants[0])
	call, hold := sc.startBlockedAttempt(env.a)

	env.store.Failover()
	env.waitForStore(t, env.b, "api")
	sc.expectRejection(sc.sendRequest(env.b), "RequestInProgress")
	hold.Release()
	sc.expectReplay(sc.retryWhileInProgress(env.b), sc.expectOriginal(call.Wait(t), created))
	sc.expectExecutionCount(1)
}

func TestStoresWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, ...testserver.Option) *testserver.Store{
		"Redis": testserver.StartRedis, "PostgreSQL": testserver.StartPostgres,
	} {
		t.Run(name, func(t *testing.T) {
			env := &testEnvironment{platform: platforms[0], upstream: harness.NewService(t), store: start(t, testserver.Secure())}
			settings := fmt.Sprintf("store: {passwordFile: %s, caFile: %s}", env.store.PasswordFile, env.store.CAFile)
			env.a = env.startGateway(t, harness.Config{Settings: settings, Relay: harness.RelayToService})
			env.b = env.startGateway(t, harness.Config{Settings: settings, Host: harness.ExtProc})
			sc := env.newScenario(t, "api", variants[0])
			sendConcurrentDuplicates(sc.withNewKey(), 200, true)
			testChangedAmountIsRejected(sc.withNewKey())
			sc.withNewKey().expectStatusReleasesKey(429)
			sc.expectStatusLeavesUnknown(503)
			if dump := env.store.Dump(); len(dump) == 0 || bytes.Contains(dump, []byte(`"pay_`)) || bytes.Contains(dump, []byte(account)) {
				t.Errorf("the store is empty or contains plaintext: %q", dump)
			}
		})
	}
}

func TestStoreTimesOut(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		// The lease exceeds testutil.WaitTimeout, so only a release or a save can end a claim.
		env.b = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "lease: 10m")})
		env.a = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "lease: 10m"), Settings: "store: {timeout: 2s}"})
		env.waitForStore(t, env.a, "api")
		saving, claiming := env.newScenario(t, "api", variants[1]), env.newScenario(t, "api", variants[3])
		call, hold := saving.startBlockedAttempt(env.a)

		env.store.Freeze()
		hold.Release()
		claiming.expectRejection(claiming.sendRequest(env.a), "StoreUnavailable")
		claiming.expectExecutionCount(0)
		first := saving.expectOriginal(call.Wait(t), created)
		env.store.Thaw()

		saving.expectReplay(saving.retryWhileInProgress(env.b), first)
		saving.expectExecutionCount(1)
		// The claim reached the store late, and is released in the background.
		claiming.expectOriginal(claiming.retryWhileInProgress(env.b), created)
		claiming.expectExecutionCount(1)
	})
}

// Gateway b has read the expired claim of gateway a, which finishes before b's takeover reaches the store.
func TestTakeoverFailsAfterLateCompletion(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		proxy := newDelayingProxy(t, env.store.Nodes[0].Addr)
		env.a = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "lease: 1s")})
		env.b = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "onUnknown: retry"), Store: "redis://" + proxy.addr})
		watcher := env.startGateway(t, harness.Config{})
		sc := env.newScenario(t, "api", variants[1])

		call, hold := sc.startBlockedAttempt(env.a)
		env.a.Filter().Freeze()
		sc.expectRejection(sc.retryWhileInProgress(watcher), "OutcomeUnknown")
		proxy.setRecordID(env.upstream.Last(sc.key).Header.Get("Idempotency-Record"))
		retry := sc.startRequest(env.b)
		proxy.hold.Arrived(t)

		env.a.Filter().Thaw()
		hold.Release()
		first := sc.expectOriginal(call.Wait(t), created)
		proxy.hold.Release()
		sc.expectReplay(retry.Wait(t), first)
		sc.expectExecutionCount(1)
	})
}

// delayingProxy is a TCP proxy to Valkey that blocks the second command containing a record ID.
type delayingProxy struct {
	addr       string
	hold       *harness.Hold
	record     atomic.Pointer[[]byte]
	matchCount atomic.Int32
}

func newDelayingProxy(t *testing.T, to string) *delayingProxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	proxy := &delayingProxy{addr: listener.Addr().String(), hold: harness.NewHold(t)}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go proxy.forwardConnection(client, to)
		}
	}()
	return proxy
}

func (p *delayingProxy) setRecordID(id string) { p.record.Store(new([]byte(id))) }

func (p *delayingProxy) forwardConnection(client net.Conn, to string) {
	defer client.Close()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	go io.Copy(client, server) //nolint:errcheck // The copy below closes both connections.
	_, _ = io.Copy(server, io.TeeReader(client, p))
}

// Write inspects each chunk before it is forwarded to the store.
func (p *delayingProxy) Write(chunk []byte) (int, error) {
	if id := p.record.Load(); id != nil && bytes.Contains(chunk, *id) && p.matchCount.Add(1) == 2 {
		p.hold.Block()
	}
	return len(chunk), nil
}
