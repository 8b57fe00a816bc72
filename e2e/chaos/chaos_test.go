package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/page"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

var (
	full   = flag.Bool("full", false, "run every setup, and the memory tests at full length")
	keys   = flag.Int("keys", 1000, "the minimum number of keys for each setup")
	faults = flag.Int("faults", 12, "the minimum number of faults for each setup")
	seed   = flag.Uint64("seed", 1, "seed for the order, targets and durations of faults")
	write  = flag.Bool("write", false, "write the results to docs/faults.md")
)

func TestChaos(t *testing.T) {
	t.Parallel()
	rows := [][]string{{"Setup", "Keys", "Requests", "Faults", "Executed twice", "Wrong responses", "Responses lost", "Unknown, with a resolver", "Unknown, relayed", "Unknown, not relayed"}}
	if *full {
		t.Run("control", testLostClaimsAreDetected)
	}
	var total statistics
	for _, s := range setups {
		if !s.short && !*full {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			if !*full {
				t.Parallel()
			}
			h := s.runWorkload(t, *keys, *faults)
			var stats statistics
			stats.add(h)
			s.report(t, h, stats)
			if *full {
				total.add(h)
				rows = append(rows, stats.formatRow(s.title))
			}
		})
	}
	if len(rows) > 1 {
		publishTable(t, "chaos", append(rows, total.formatRow("All")))
	}
}

// testLostClaimsAreDetected is the control: the checker must report duplicate executions on a store without persistence.
func testLostClaimsAreDetected(t *testing.T) {
	volatileSetup := setup{hosts: modules, store: testserver.StartValkey, options: []testserver.Option{testserver.Volatile()}}
	var stats statistics
	// Twelve faults cover every kind, including a kill of the store.
	stats.add(volatileSetup.runWorkload(t, 1000, 12))
	duplicates := stats.count(executedTwice)
	t.Logf("%d of %d keys executed twice", duplicates, stats.keys())
	if duplicates == 0 {
		t.Error("the store lost its claims, but the checker found no duplicate execution")
	}
}

// runWorkload runs the clients while it injects faults, then retries every key once more.
func (s setup) runWorkload(t *testing.T, keys, faults int) *history {
	h := newHistory()
	upstream := &paymentUpstream{history: h, maxLatency: lease * 5 / 4}
	server := httptest.NewServer(upstream)
	defer server.Close()
	n := &faultInjector{deployment: s.start(t, server.Listener.Addr().String()), history: h, random: rand.New(rand.NewPCG(*seed, 0))}
	c := newClients(h, n.urls())
	defer c.http.CloseIdleConnections()
	defer c.slowHTTP.CloseIdleConnections()

	loadCtx, stop := context.WithCancel(t.Context())
	var work sync.WaitGroup
	defer work.Wait()
	defer stop()
	meanInterval := 150 * time.Millisecond
	if *full {
		meanInterval = 30 * time.Millisecond
	}
	work.Go(func() { c.sendLoad(loadCtx, *seed, meanInterval) })

	pairCount := (faults + 1) / 2
	for i := range pairCount {
		waitForProgress(t, c, upstream, keys*(i+1)/(pairCount+1))
		if i%3 == 1 {
			n.fillBudget(c, upstream, n.injectFaultPair)
		} else {
			n.injectFaultPair()
		}
	}
	waitForProgress(t, c, upstream, keys)
	stop()
	work.Wait()

	// 10 ms per key is far more than a loaded machine needs.
	retryCtx, cancel := context.WithTimeout(t.Context(), testutil.WaitTimeout+time.Duration(c.keys.Load())*10*time.Millisecond)
	defer cancel()
	c.retryAllKeys(retryCtx, uncachedGateway)
	n.checkAlive()
	n.checkIdle()
	return h
}

// waitForProgress waits until new keys execute again, and until at least keys keys have been started.
func waitForProgress(t *testing.T, c *clients, upstream *paymentUpstream, keys int) {
	t.Helper()
	for again := true; again; again = c.keys.Load() < int64(keys) {
		expected := upstream.chargeCount.Load() + 2*clientCount
		testutil.WaitUntilSuccess(t, "keys to execute with no active fault", func() error {
			if missing := expected - upstream.chargeCount.Load(); missing > 0 {
				return fmt.Errorf("%d executions are missing", missing)
			}
			return nil
		})
	}
}

func (s setup) report(t *testing.T, h *history, stats statistics) {
	t.Logf("seed %d: %v", *seed, stats.formatRow(s.title))
	if err := stats.checkProgress(*keys, *faults); err != nil {
		t.Error(err)
	}
	countByKind := map[violationKind]int{}
	for _, v := range stats.violations {
		if v.kind == lostResponse && s.async {
			continue
		}
		if countByKind[v.kind]++; countByKind[v.kind] <= 5 {
			t.Error(v)
		}
	}
	if t.Failed() {
		path := filepath.Join(testutil.Root(), ".cache", "chaos", s.name+".jsonl")
		testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		testutil.Must(t, h.writeFile(path))
		t.Logf("violations: %v; the history is in %s", countByKind, path)
	}
}

// publishTable prints the results of a full run. With -write, it also updates docs/faults.md.
func publishTable(t *testing.T, section string, rows [][]string) {
	load := strings.Fields(harness.ReadFile(t, "/proc/loadavg"))[1]
	text := fmt.Sprintf("%s\nMeasured on %s, with a load average of %s over the last five minutes.\n", page.Table(rows), page.Machine(), load)
	fmt.Print("\n", text, "\n")
	if *write && !t.Failed() {
		testutil.Must(t, page.Refresh(filepath.Join(testutil.Root(), "docs", "faults.md"), section, text))
	}
}
