//go:build bench

package bench

import (
	"fmt"
	"math"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/page"
)

// measureCapacity derives a shard's capacity from the CPU time and memory that a primary uses per key.
func measureCapacity(l *runner) string {
	const target, utilisation = 100_000, 0.5
	first := l.newWorkload("First attempt", newKeys).withLatencyRate(fixedRate)
	for _, store := range []*storeKind{valkey, valkeyAOF, valkeyReplicated} {
		l.addRow(first, module.with(store.name, func(c *variant) { c.store = store }))
	}
	if !l.runRounds(scaleDuration(1), nil) {
		return ""
	}
	rows := [][]string{{"Shard", "Calls", "Primary's CPU for a key, µs", "Keys/s on one core", "Shards for 100,000 keys/s at 50% CPU"}}
	for _, r := range l.rows {
		for _, c := range []struct {
			calls string
			cpu   series
		}{
			{"batched", r.cpu(inStore)},
			{"one at a time", r.mapSamples(func(s sample) float64 { return s.pacedCPU[inStore] })},
		} {
			perCore := 1e6 / c.cpu.median()
			rows = append(rows, []string{
				r.variant.name, c.calls, c.cpu.String(), formatInteger(math.Floor(perCore/1000) * 1000), formatInteger(math.Ceil(target / (perCore * utilisation))),
			})
		}
	}
	record := l.rows[0].mapSamples(func(s sample) float64 { return s.recordBytes }).median()
	sizes := [][]string{{"Retention", "Records at 100,000 keys/s", "Memory of all primaries, GiB"}}
	for _, retention := range []struct {
		name     string
		duration time.Duration
	}{{"10 minutes", 10 * time.Minute}, {"1 hour", time.Hour}, {"24 hours", 24 * time.Hour}} {
		records := target * retention.duration.Seconds()
		sizes = append(sizes, []string{retention.name, formatInteger(records), formatInteger(records * record / (1 << 30))})
	}
	return page.Table(rows) + fmt.Sprintf("\nA record with a response of 500 bytes took %s bytes of Valkey's memory.\n\n", formatInteger(record)) +
		page.Table(sizes) + "\n" + l.describeConditions()
}
