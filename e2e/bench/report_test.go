//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/e2e/bench/page"
)

// A series is one value per round. It is empty if a row that it depends on was not measured.
type series []float64

func (r *row) mapSamples(getValue func(sample) float64) (s series) {
	for _, one := range r.samples {
		s = append(s, getValue(one))
	}
	return s
}

func (r *row) throughput() series {
	return r.mapSamples(func(s sample) float64 { return s.throughput })
}
func (r *row) p50() series { return r.mapSamples(func(s sample) float64 { return s.p50 }) }
func (r *row) p99() series { return r.mapSamples(func(s sample) float64 { return s.p99 }) }

// cpu is the time per request in the given roles, or in all but the load generator.
func (r *row) cpu(in ...role) series {
	if len(in) == 0 {
		in = []role{inEnvoy, inProcessor, inUpstream, inStore, inOther}
	}
	return r.mapSamples(func(s sample) (sum float64) {
		for _, processRole := range in {
			sum += s.cpu[processRole]
		}
		return sum
	})
}

// zipWith combines two series round by round, so that only measurements close in time are compared.
func (s series) zipWith(other series, combine func(a, b float64) float64) (paired series) {
	for i := range min(len(s), len(other)) {
		paired = append(paired, combine(s[i], other[i]))
	}
	return paired
}

func (s series) divideBy(other series) series {
	return s.zipWith(other, func(a, b float64) float64 { return a / b })
}

func (s series) subtract(other series) series {
	return s.zipWith(other, func(a, b float64) float64 { return a - b })
}

// divideByMedian is for a divisor so noisy that one round's value could be near zero. The result is empty unless the
// median is positive.
func (s series) divideByMedian(other series) series {
	if other.median() <= 0 {
		return nil
	}
	return s.zipWith(other, func(a, _ float64) float64 { return a / other.median() })
}

func (s series) quantile(fraction float64) float64 {
	if len(s) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(s))
	below, between := math.Modf(fraction * float64(len(s)-1))
	return (1-between)*sorted[int(below)] + between*sorted[min(int(below)+1, len(s)-1)]
}

func (s series) median() float64 { return s.quantile(0.5) }

// quartiles returns the first and third quartiles.
func (s series) quartiles() (low, high float64) { return s.quantile(0.25), s.quantile(0.75) }

func formatInteger(x float64) string { return page.Number(int(math.Round(x))) }

// String returns the median, and half the interquartile range as a percentage of it.
func (s series) String() string {
	if s.median() == 0 {
		return ""
	}
	low, high := s.quartiles()
	return fmt.Sprintf("%s ±%.0f%%", formatInteger(s.median()), 50*(high-low)/math.Abs(s.median()))
}

func (s series) formatMedian(format string) string {
	if s.median() == 0 {
		return ""
	}
	return fmt.Sprintf(format, s.median())
}

// A goal compares a ratio with a bound. A goal without a bound is only reported.
type goal struct {
	name            string
	ratio           series
	atLeast, atMost float64
}

func formatGoalTable(goals ...goal) string {
	rows := [][]string{{"Goal", "Bound", "Measured", "Interquartile range", "Result"}}
	for _, g := range goals {
		if len(g.ratio) == 0 {
			continue
		}
		var bound, result string
		resultText := map[bool]string{true: "met", false: "missed"}
		switch measured := g.ratio.median(); {
		case g.atLeast > 0:
			bound, result = fmt.Sprint("≥ ", g.atLeast), resultText[measured >= g.atLeast]
		case g.atMost > 0:
			bound, result = fmt.Sprint("≤ ", g.atMost), resultText[measured <= g.atMost]
		}
		low, high := g.ratio.quartiles()
		spread := fmt.Sprintf("%.2f to %.2f", low, high)
		rows = append(rows, []string{g.name, bound, fmt.Sprintf("%.2f", g.ratio.median()), spread, result})
	}
	if len(rows) == 1 {
		return ""
	}
	return page.Table(rows) + "\n"
}

// formatTable lists every row, with its throughput relative to the row that baseline returns.
func (l *runner) formatTable(ratioName string, baseline func(*row) *row) string {
	rows := [][]string{{"Case", "Variant", "Requests/s", ratioName, "CPU, µs", "Envoy", "Processor", "Service", "Store", "p50, µs", "p99, µs", "Memory, MiB"}}
	for _, r := range l.rows {
		cells := []string{r.workload.name, r.variant.name, r.throughput().String(), r.throughput().divideBy(baseline(r).throughput()).formatMedian("%.2f"), r.cpu().String()}
		for _, processRole := range []role{inEnvoy, inProcessor, inUpstream, inStore} {
			cells = append(cells, r.cpu(processRole).formatMedian("%.1f"))
		}
		rows = append(rows, append(cells, r.p50().String(), r.p99().String(), r.mapSamples(func(s sample) float64 { return s.memory }).String()))
	}
	return page.Table(dropEmptyColumns(rows)) + "\n"
}

func dropEmptyColumns(rows [][]string) [][]string {
	for column := len(rows[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(rows[1:], func(cells []string) bool { return cells[column] != "" }) {
			for i := range rows {
				rows[i] = slices.Delete(rows[i], column, column+1)
			}
		}
	}
	return rows
}

// describeConditions returns the command and machine of the measurement.
func (l *runner) describeConditions() string {
	set := l.t.Name()[strings.LastIndexByte(l.t.Name(), '/')+1:]
	conditions := fmt.Sprintf("`make bench SET=%s ROUNDS=%d SECONDS=%g` on %s.", set, *rounds, *seconds, page.Machine())
	if len(l.rows) == 0 {
		return conditions + "\n"
	}
	generator := slices.MinFunc(l.rows, func(a, b *row) int {
		return cmp.Compare(a.cpu(inGenerator).median(), b.cpu(inGenerator).median())
	})
	return fmt.Sprintf("%s The load generator took %.0f µs a request or more.\n", conditions, generator.cpu(inGenerator).median())
}
