//go:build bench

package bench

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// An interference is what one heavy caller does while another caller's latency is measured.
type interference struct {
	name        string
	clientCount int
	// newRequest may return a request whose body stalls until ctx ends.
	newRequest func(ctx context.Context) harness.Request
	// repeats makes each client read its response and send again, once a second. Otherwise it never reads.
	repeats bool
}

func newHeavyRequest(responseBytes int) harness.Request {
	return harness.Request{Key: rand.Text(), Account: "acct_heavy", Body: "{}", Header: http.Header{"X-Receipt-Bytes": {strconv.Itoa(responseBytes)}}}
}

func listInterferences() []interference {
	var expensive bytes.Buffer
	compressor := gzip.NewWriter(&expensive)
	_, _ = io.WriteString(compressor, "["+strings.Repeat("1e20,", mebibyte/5-1)+"0]")
	compressor.Close()
	upload := string(generatePayment(mebibyte))

	withExpensiveBody := func(request harness.Request) harness.Request {
		request.Body, request.Header = expensive.String(), http.Header{"Content-Encoding": {"gzip"}}
		return request
	}
	withStalledBody := func(ctx context.Context, request harness.Request) harness.Request {
		rest, writer := io.Pipe()
		context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
		request.Stream, request.Length = io.MultiReader(strings.NewReader(upload[:len(upload)-1]), rest), int64(len(upload))
		return request
	}
	return []interference{
		{"80 unread responses of 15 MiB", 80, func(context.Context) harness.Request { return newHeavyRequest(15 * mebibyte) }, false},
		{"395 stalled uploads without a key", 395, func(ctx context.Context) harness.Request { return withStalledBody(ctx, harness.Request{}) }, false},
		{"400 stalled uploads with keys", 400, func(ctx context.Context) harness.Request {
			return withStalledBody(ctx, newHeavyRequest(load.ReceiptBytes))
		}, false},
		{"500 expensive bodies a second without a key", 500, func(context.Context) harness.Request { return withExpensiveBody(harness.Request{}) }, true},
		{"500 clients with expensive bodies and keys", 500, func(context.Context) harness.Request { return withExpensiveBody(newHeavyRequest(load.ReceiptBytes)) }, true},
		{"60 responses of 900 KiB a second", 60, func(context.Context) harness.Request { return newHeavyRequest(900 << 10) }, true},
	}
}

// start returns once the interference has had time to take effect.
func (in interference) start(l *runner, target *deployment) (stop func()) {
	const period = time.Second
	ctx, cancel := context.WithCancel(l.t.Context())
	client := harness.NewClient(l.t, harness.HTTP1)
	var clients sync.WaitGroup
	for i := range in.clientCount {
		clients.Go(func() {
			for next := time.After(period * time.Duration(i) / time.Duration(in.clientCount)); ; {
				select {
				case <-ctx.Done():
					return
				case <-next:
				}
				// The heavy caller may be rejected, so its results do not matter.
				if next = nil; in.repeats {
					next = time.After(period)
					_, _ = client.Do(ctx, target.gateway.Addr, in.newRequest(ctx))
				} else {
					_, _ = client.Open(ctx, target.gateway.Addr, in.newRequest(ctx)) //nolint:bodyclose // The end of ctx closes it.
				}
			}
		})
	}
	time.Sleep(2 * period)
	return func() {
		cancel()
		clients.Wait()
		testutil.WaitUntil(l.t, "the heavy caller's exchanges to end", func() bool {
			open, _ := target.readMetric("idemgate_open_exchanges")
			return open == 0
		})
	}
}

// measureFairness compares one caller's p99 beside each interference with its p99 just before. Every request of that caller must succeed.
func measureFairness(l *runner) string {
	var goals []goal
	// The body is large enough to share the compute pool with the heavy caller.
	w := workload{requests: []load.Request{newJSONRequest(20 << 10)}}
	for _, in := range listInterferences() {
		if !l.filter.MatchString(in.name) {
			continue
		}
		target := l.getDeployment(moduleRelay)
		measureP99 := func() float64 {
			plan := w.buildPlan(target)
			plan.Rate, plan.Duration = fairnessRate, scaleDuration(1)
			result, err := load.Run(plan)
			testutil.Must(l.t, err)
			_, p99 := computePercentiles(result.Latencies)
			return p99
		}
		var quiet, loaded series
		for range *rounds {
			quiet = append(quiet, measureP99())
			stop := in.start(l, target)
			loaded = append(loaded, measureP99())
			stop()
			target.store.flush()
		}
		name := in.name + ": p99 of " + loaded.formatMedian("%.0f") + " µs, relative to " + quiet.formatMedian("%.0f") + " µs when quiet"
		goals = append(goals, goal{name: name, ratio: loaded.divideBy(quiet), atMost: 2})
	}
	if len(goals) == 0 {
		return ""
	}
	return formatGoalTable(goals...) + l.describeConditions()
}

// fairnessRate is the measured caller's requests per second.
const fairnessRate = 200
