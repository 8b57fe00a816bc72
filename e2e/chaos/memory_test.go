package chaos

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/page"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const (
	mebibyte = 1 << 20
	// heapMarginMiB is the live heap allowed beyond the settings "memory" and "cache.size".
	heapMarginMiB = 64
)

// longMessageTimeout prevents timeouts of messages that queue for the processor on a loaded machine.
var longMessageTimeout = map[harness.Host]string{harness.ExtProc: "message_timeout: 180s"}

// A memoryWorkload tries to exhaust a gateway's memory. apply returns when every request has ended.
type memoryWorkload struct {
	name, title string
	hosts       []harness.Host
	apply       func(t *testing.T, g *harness.Gateway, store *testserver.Store)
}

func TestMemoryStaysBounded(t *testing.T) {
	t.Parallel()
	// A full run has the default settings. A short one must reach its limits sooner.
	budget, cache, uploadCount, freeze := 32, 8, 150, 3*time.Second
	if *full {
		budget, cache, uploadCount, freeze = 256, 64, 1000, 30*time.Second
	}
	limit := budget + cache + heapMarginMiB
	rows := [][]string{{"Workload", "Host", "Peak live heap", "Limit"}}
	for _, s := range []memoryWorkload{
		// Package memory has this workload for the module.
		{"uploads", page.Number(uploadCount) + " slow uploads of 1 MiB", []harness.Host{harness.ExtProc}, newSlowUploadWorkload(uploadCount)},
		{"frozen", fmt.Sprintf("Full load, the store frozen for %.0f s", freeze.Seconds()), []harness.Host{harness.Module, harness.ExtProc}, newFrozenStoreWorkload(freeze)},
	} {
		for _, host := range s.hosts {
			t.Run(s.name+"-"+string(host), func(t *testing.T) {
				peak := s.measurePeakHeap(t, host, fmt.Sprintf("memory: %dMi\ncache: {size: %dMi}", budget, cache))
				t.Logf("the live heap reached %d MiB of %d", peak/mebibyte, limit)
				if peak > limit*mebibyte {
					t.Error("the peak live heap exceeds the limit")
				}
				rows = append(rows, []string{s.title, string(host), fmt.Sprint(peak/mebibyte, " MiB"), fmt.Sprint(limit, " MiB")})
			})
		}
	}
	if *full && len(rows) > 1 {
		publishTable(t, "memory", rows)
	}
}

func (s memoryWorkload) measurePeakHeap(t *testing.T, host harness.Host, settings string) int {
	store, upstreamAddr := testserver.StartValkey(t, testserver.Volatile()), startEchoUpstream(t)
	g := harness.Start(t, harness.Config{
		Host: host, Service: upstreamAddr, Relay: harness.RelayToService, Policy: harness.PaymentsPolicy,
		Store: store.URL, Settings: settings + "\nstore: {timeout: 500ms, allowVolatile: true}", Filter: longMessageTimeout[host],
		// The live heap is measured only by a garbage collection, so frequent collections are needed to observe its peak.
		Env: []string{"GOGC=20"},
	})
	waitUntilNewKeyExecutes(t, g, "before")
	cycles := g.Metrics(t).Gauge(t, "idemgate_go_gc_cycles_total")

	samplingCtx, stop := context.WithCancel(t.Context())
	var sampler sync.WaitGroup
	defer sampler.Wait()
	defer stop()
	var peak float64
	sampler.Go(func() { peak = samplePeakHeap(samplingCtx, t, g) })
	s.apply(t, g, store)
	stop()
	sampler.Wait()

	if g.Metrics(t).Gauge(t, "idemgate_go_gc_cycles_total") == cycles {
		t.Error("there was no collection, so the live heap was never measured")
	}
	waitUntilNewKeyExecutes(t, g, "after")
	g.WaitUntilIdle(t)
	return int(peak)
}

// samplePeakHeap samples the live heap until ctx ends, and checks that an unguarded route keeps responding.
func samplePeakHeap(ctx context.Context, t *testing.T, g *harness.Gateway) (peak float64) {
	sampleTicks := time.Tick(20 * time.Millisecond)
	// Under ext_proc, an unguarded request is queued behind the workload's bodies, so it needs the workload's timeout.
	client := newCountingClient(t, g)
	client.url = "http://" + g.Addr + "/unguarded"
	for ctx.Err() == nil {
		if got := client.postText("unguarded", "{}"); got != statusCreated {
			t.Errorf("an unguarded route returned %s", got)
			break
		}
		peak = max(peak, g.Metrics(t).Gauge(t, "idemgate_go_heap_live_bytes"))
		<-sampleTicks
	}
	return peak
}

func waitUntilNewKeyExecutes(t *testing.T, g *harness.Gateway, phase string) {
	t.Helper()
	client, attemptCount := newCountingClient(t, g), 0
	testutil.WaitUntilSuccess(t, "a new key to execute "+phase+" the workload", func() error {
		attemptCount++
		if got := client.postText(fmt.Sprint(phase, attemptCount), "{}"); got != statusCreated {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
}
