package filter_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// The simulation is single-threaded. This test runs exchanges and their tasks on real goroutines, for -race.
func TestConcurrentExchanges(t *testing.T) {
	const clients, keys = 8, 100
	for name, opts := range map[string]fixtureOptions{
		"enforce":          {route: "wait: 20ms, duplicateWindow: 1s, lease: 100ms", cache: true},
		"relay":            {relay: true, route: "wait: 20ms"},
		"observe":          {route: "mode: observe, duplicateWindow: 1s", cache: true},
		"observe the body": {route: "mode: observe, keyFrom: {body: /id}"},
		"enforce half":     {route: "enforcePercent: 50, keyFrom: {body: /id}"},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			opts.backend = newBackend(t)
			fixtures := []*fixture{newFixture(t, opts)}
			opts.route += ", fingerprint: {include: [/amount]}"
			fixtures = append(fixtures, newFixture(t, opts))

			var claims [keys]atomic.Int32
			var running sync.WaitGroup
			for client := range clients {
				running.Go(func() {
					random := rand.New(rand.NewPCG(uint64(client), 0))
					for key := range keys {
						if sendAndDisconnect(t, fixtures[random.IntN(len(fixtures))], random, key) {
							claims[key].Add(1)
						}
					}
				})
			}
			running.Wait()
			synctest.Wait()

			reports, sent := 0, int64(0)
			for _, fx := range fixtures {
				reports, sent = reports+len(fx.waitUntilIdle()), sent+fx.executionCount.Load()
				if log := fx.readLog(); log != "" {
					t.Errorf("the log is:\n%s", log)
				}
			}
			if reports != clients*keys || opts.relay && sent > keys {
				t.Errorf("%d reports, %d executions", reports, sent)
			}
			for key := range claims {
				if claims[key].Load() > 1 {
					t.Errorf("key %d was sent %d times", key, claims[key].Load())
				}
			}
		})
	}
}

// sendAndDisconnect sends one request, whose body may be in a mapping, disconnects at a random point, and reports whether it was forwarded with a claim.
func sendAndDisconnect(t *testing.T, fx *fixture, random *rand.Rand, key int) (claimed bool) {
	staysConnected := func() bool {
		if random.IntN(2) == 0 {
			runtime.Gosched()
		}
		return random.IntN(8) > 0
	}
	name := "id"
	if random.IntN(4) == 0 {
		name = "no-id"
	}
	body := fmt.Sprintf(`{"%s":"k%d","amount":%d}`, name, key, random.IntN(5)/4) + strings.Repeat(" ", []int{0, 0, 17 << 10, 140 << 10}[random.IntN(4)])
	h := fx.openStream()
	defer func() { h.Close().Tags(func(string, string) {}) }()
	step := h.sendRequest(fmt.Sprint("k", key), body)
	if !staysConnected() {
		return step.Claimed
	}
	if step = h.waitForStep(step); step.Action == filter.Reply {
		if step.Response.Verbatim && !fx.relays && string(step.Response.Body) != fmt.Sprint(key) {
			t.Errorf("key %d got the response for key %s", key, step.Response.Body)
		}
		return false
	}
	claimed = step.Claimed
	if staysConnected() {
		step = h.sendResponse(httpmsg.Response{Status: 201, Headers: httpmsg.Headers{{Name: "etag", Value: "1"}}, Body: fmt.Append(nil, key)})
		if staysConnected() {
			h.waitForStep(step)
		}
	}
	return claimed
}
