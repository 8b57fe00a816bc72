//go:build bench

package bench

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func measureHeadline(l *runner) string {
	first, replay := l.newFirstAttemptWorkload().withLatencyRate(fixedRate), l.newReplayWorkload().withLatencyRate(fixedRate)
	unguarded := l.newWorkload("Unguarded route", unrecorded).withModifiedRequests(func(r *load.Request) { r.Path = "/v2/search" })

	// Rows that a goal compares are adjacent, so they are measured close together in time.
	unguardedRow := l.addRow(unguarded, module)
	l.addRow(unguarded, processor)
	base := l.addRow(first, bare)
	direct, relayed, byFiber := l.addRow(first, module), l.addRow(first, moduleRelay), l.addRow(first, fiber)
	onNode, byNode := l.addRow(first, plainNode), l.addRow(first, nodeLibrary)
	l.addRow(first, powertools)
	l.addRow(first, processor)
	l.addRow(first, processor.with("ext_proc, relay", func(c *variant) { c.relay = harness.RelayToService }))
	minimum := l.addRow(replay, directResponse)
	cached, stored := l.addRow(replay, module), l.addRow(replay, moduleNoLRU)
	peers := []*row{l.addRow(replay, fiber), l.addRow(replay, nodeLibrary), l.addRow(replay, powertools)}
	l.addRow(replay, processor)
	l.addRow(replay, processor.withSettings("ext_proc, from the store", noLRU))

	var roundTrips series
	if !l.runRounds(scaleDuration(1), func() { roundTrips = append(roundTrips, l.measureStoreRoundTrips(scaleDuration(1))) }) {
		return ""
	}
	fastest := slices.MaxFunc(peers, func(a, b *row) int { return cmp.Compare(a.throughput().median(), b.throughput().median()) })
	nodeAdds := byNode.cpu().subtract(onNode.cpu())
	goals := formatGoalTable(
		goal{name: "Replay from the LRU: throughput, relative to the fastest peer's", ratio: cached.throughput().divideBy(fastest.throughput()), atLeast: 2.5},
		goal{name: "Replay from the store: throughput, relative to the fastest peer's", ratio: stored.throughput().divideBy(fastest.throughput()), atLeast: 2},
		goal{name: "Envoy's direct response: the same ratio, for reference", ratio: minimum.throughput().divideBy(fastest.throughput())},
		goal{name: "First attempt: throughput, relative to Fiber's", ratio: direct.throughput().divideBy(byFiber.throughput()), atLeast: 1},
		goal{name: "The same with the relay", ratio: relayed.throughput().divideBy(byFiber.throughput()), atLeast: 1},
		goal{name: "First attempt: added CPU, relative to what node-idempotency adds", ratio: direct.cpu().subtract(base.cpu()).divideByMedian(nodeAdds), atMost: 0.5},
		goal{name: "The same with the relay", ratio: relayed.cpu().subtract(base.cpu()).divideByMedian(nodeAdds), atMost: 0.5},
		goal{name: "Unguarded route: throughput, relative to bare Envoy's", ratio: unguardedRow.throughput().divideBy(base.throughput()), atLeast: 0.95},
		goal{name: "First attempt: added p99, relative to that of two bare store round trips", ratio: direct.p99().subtract(base.p99()).divideByMedian(roundTrips), atMost: 2},
		goal{name: "The same with the relay", ratio: relayed.p99().subtract(base.p99()).divideByMedian(roundTrips), atMost: 2},
		goal{name: "The same for Fiber's middleware, for reference", ratio: byFiber.p99().subtract(base.p99()).divideByMedian(roundTrips)},
	)
	if !l.t.Failed() {
		path := filepath.Join(testutil.Root(), ".cache", "bench", "performance.svg")
		if *write {
			path = filepath.Join(testutil.Root(), "docs", "performance.svg")
		}
		harness.WriteFile(l.t, path, renderChart(l.rows, first.name, replay.name))
		l.t.Log("the chart is in", path)
	}
	return goals + l.formatTable("To bare", func(*row) *row { return base }) +
		fmt.Sprintf("The p99 of two bare store round trips, in µs, was %v.\n", roundTrips) + l.describeConditions()
}

// measureStoreRoundTrips returns the p99 latency of a claim and a save at fixedRate, on a raw socket to Valkey. Timing
// starts at the first write, which makes this the strictest baseline.
func (l *runner) measureStoreRoundTrips(duration time.Duration) float64 {
	store := l.getStore(valkey)
	defer store.flush()
	conn, err := net.Dial("tcp", store.Nodes[0].Addr)
	testutil.Must(l.t, err)
	defer conn.Close()
	testutil.Must(l.t, conn.SetDeadline(time.Now().Add(duration+testutil.WaitTimeout)))
	replies := bufio.NewReader(conn)
	claim, record := strings.Repeat("c", 300), strings.Repeat("r", 300+load.ReceiptBytes)

	var latencies []time.Duration
	startTime := time.Now()
	for due := time.Duration(0); due < duration; due += time.Second / fixedRate {
		commands := [][]byte{
			fmt.Appendf(nil, "SET key%d %s NX EX 86400\r\n", due, claim),
			fmt.Appendf(nil, "SET key%d %s XX KEEPTTL\r\n", due, record),
		}
		// Go's own timers are too coarse for this interval.
		pause := unix.NsecToTimespec(int64(max(due-time.Since(startTime), 0)))
		_ = unix.Nanosleep(&pause, nil)
		start := time.Now()
		for _, command := range commands {
			_, err := conn.Write(command)
			testutil.Must(l.t, err)
			if reply, err := replies.ReadSlice('\n'); string(reply) != "+OK\r\n" {
				l.t.Fatalf("Valkey returned %q, %v", reply, err)
			}
		}
		latencies = append(latencies, time.Since(start))
	}
	_, p99 := computePercentiles(latencies)
	return p99
}
