//go:build bench

package bench

import (
	"fmt"
	"slices"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/bench/page"
	"github.com/idemgate/idemgate/internal/testutil"
)

const memorySteps = 10

// measureMemory sends new keys to one module, and reads its memory after each tenth of them.
func measureMemory(l *runner) string {
	r := l.addRow(l.newWorkload("Many keys", newKeys), module)
	if r.deployment == nil {
		return ""
	}
	rows := [][]string{{"Keys", "LRU, MiB", "Go's live heap, MiB", "Envoy's resident memory, MiB"}}
	var cache, resident series
	for step := range memorySteps {
		_, err := r.sendLoad(func(plan *load.Plan) { plan.Count = *keyCount / memorySteps })
		testutil.Must(l.t, err)
		metrics := r.deployment.gateway.Metrics(l.t)
		cache = append(cache, metrics.Gauge(l.t, "idemgate_cache_bytes")/mebibyte)
		resident = append(resident, r.deployment.readResidentMiB(r.deployment.gateway.Envoy.Pid()))
		heap := metrics.Gauge(l.t, "idemgate_go_heap_live_bytes") / mebibyte
		rows = append(rows, []string{page.Number((step + 1) * (*keyCount / memorySteps)), formatInteger(cache[step]), formatInteger(heap), formatInteger(resident[step])})
	}
	// Garbage collection makes a single reading noisy, so the maximum of three is used at each end.
	const readings = 3
	full := slices.IndexFunc(cache, func(size float64) bool { return size >= 0.95*slices.Max(cache) })
	resultText := "The LRU filled too late to tell whether memory stays flat.\n\n"
	if full+2*readings <= memorySteps {
		growth := slices.Max(resident[memorySteps-readings:]) / slices.Max(resident[full:full+readings])
		resultText = formatGoalTable(goal{name: "Resident memory at the end, relative to that when the LRU had filled", ratio: series{growth}, atMost: 1.1})
	}
	return resultText + page.Table(rows) + fmt.Sprintf("\n`make bench SET=memory KEYS=%d` on %s.\n", *keyCount, page.Machine())
}
