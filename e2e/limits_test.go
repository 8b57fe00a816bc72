package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func TestMemoryBudgetExceeded(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.a = env.startGateway(t, harness.Config{Settings: "memory: 5Mi", Relay: harness.RelayToService})
		sc, large := env.newScenario(t, "api", variants[2]), withBody(buildPaddedBody(900<<10))
		// Requests may use half of the budget, so two of these fit.
		var calls []*harness.Call
		var holds []*harness.Hold
		for range 2 {
			call, hold := sc.withNewKey().startBlockedAttempt(env.a, large)
			calls, holds = append(calls, call), append(holds, hold)
		}
		sc.expectRejection(sc.sendRequest(env.a, large), "TooManyRequests")
		sc.expectRejection(sc.sendRequest(env.a, large, omitContentLength), "TooManyRequests")
		sc.expectExecutionCount(0)
		sc.withNewKey().sendFirstAttempt(env.a, withAccount("acct_bob"))
		sc.withNewKey().sendFirstAttempt(env.a, large, withMethod("PUT"))

		for i, call := range calls {
			holds[i].Release()
			sc.expectOriginal(call.Wait(t), created)
		}
		expectIdle(t, env.a)
		sc.sendFirstAttempt(env.a, large)
	})
}

func TestFullMemoryStoreDropsNoRecord(t *testing.T) {
	t.Parallel()
	env := &testEnvironment{platform: platforms[0], upstream: harness.NewService(t)}
	env.a = harness.Start(t, harness.Config{Service: env.upstream.Addr, Policy: buildPolicy(t, "api"), Store: "memory://?size=1Mi", Settings: noCache})
	env.upstream.Otherwise(respondWith(created, nil, generateBytes(10<<10)))
	oldest := env.newScenario(t, "api", variants[1])
	first := oldest.sendFirstAttempt(env.a)
	for range 1000 {
		sc := oldest.withNewKey()
		if r := sc.sendRequest(env.a); r.Status != created {
			// The only caller reaches its share before the store is full.
			sc.expectRejection(r, "TooManyRequests")
			sc.expectExecutionCount(0)
			oldest.expectReplay(oldest.sendRequest(env.a), first)
			return
		}
	}
	t.Error("the store accepted ten times its capacity")
}

func TestConnectionsResetAtRandom(t *testing.T) {
	t.Parallel()
	const connections, clients = 20000, 16
	runOnPlatforms(t, platforms[:3], func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		policies := buildPolicy(t, "relayed", "wait: 20ms") + "---\n" + buildPolicy(t, "forwarded", "wait: 20ms, relay: false")
		env.a = env.startGateway(t, harness.Config{Policy: policies, Relay: harness.RelayToService, Workers: 2})
		env.waitForStore(t, env.a, "relayed")
		countGoroutines := func() float64 { return env.a.Metrics(t).Gauge(t, "idemgate_go_goroutines") }
		before := countGoroutines()

		var group errgroup.Group
		group.SetLimit(clients)
		for i := range connections {
			// Three consecutive connections share a key, so that resets also affect waiters and replays.
			group.Go(func() error { return sendAndReset(env.a.Addr, i/3, rand.New(rand.NewPCG(uint64(i), 0))) })
		}
		testutil.Must(t, group.Wait())

		expectIdle(t, env.a)
		runs := env.upstream.AllRuns()
		for key, n := range runs {
			if n > 1 {
				t.Errorf("%s ran %d times", key, n)
			}
		}
		if len(runs) < connections/100 {
			t.Errorf("only %d requests reached the upstream", len(runs))
		}
		testutil.WaitUntilSuccess(t, "the goroutines to end", func() error {
			// A few belong to the store's connections and to the scrape.
			if now := countGoroutines(); now > before+10 {
				return fmt.Errorf("goroutine count is %v, initially %v", now, before)
			}
			return nil
		})
		env.newScenario(t, "relayed", variants[0]).sendFirstAttempt(env.a)
	})
}

// sendAndReset resets the connection during the request, after a random delay, or during the response.
func sendAndReset(addr string, n int, random *rand.Rand) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.(*net.TCPConn).SetLinger(0); err != nil {
		return err
	}
	path, key := []string{"/relayed/payments", "/forwarded/payments"}[n%2], fmt.Sprint("key-", n)
	request := encodeHTTP1Request(path, key)
	if random.IntN(4) == 0 {
		request = encodeHTTP2Request(path, key)
	}
	resetPoint := random.IntN(4)
	if resetPoint == 0 {
		request = request[:len(request)-random.IntN(2*len(payment))]
	}
	if _, err := conn.Write(request); err != nil {
		return err
	}
	if resetPoint == 1 {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = conn.Read(make([]byte, 1))
	} else {
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
	}
	return nil
}

func encodeHTTP1Request(path, key string) []byte {
	const layout = "POST %s HTTP/1.1\r\nHost: api\r\nX-Account-Id: a\r\nIdempotency-Key: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"
	return fmt.Appendf(nil, layout, path, key, len(payment), payment)
}

// encodeHTTP2Request writes to buffers, which cannot fail.
func encodeHTTP2Request(path, key string) []byte {
	var block, out bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":authority", "api"}, {":path", path},
		{"x-account-id", "a"}, {"idempotency-key", key}, {"content-type", "application/json"},
	} {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]})
	}
	out.WriteString(http2.ClientPreface)
	framer := http2.NewFramer(&out, nil)
	_ = framer.WriteSettings()
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true})
	_ = framer.WriteData(1, true, []byte(payment))
	return out.Bytes()
}
