//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/load"
)

// A sample is one round of one row. Times are in microseconds.
type sample struct {
	throughput  float64
	cpu         [roleCount]float64 // per request, at full speed
	pacedCPU    [roleCount]float64 // per request, at the fixed rate
	p50, p99    float64
	memory      float64 // MiB
	recordBytes float64
}

// A row is one workload on one variant. It has a sample for every round, or none.
type row struct {
	workload   workload
	variant    variant
	deployment *deployment
	samples    []sample
}

func (r *row) String() string { return r.workload.name + "/" + r.variant.name }

// addRow returns a row that runRounds will measure, unless ONLY excludes it.
func (l *runner) addRow(w workload, c variant) *row {
	r := &row{workload: w, variant: c}
	if l.filter.MatchString(r.String()) {
		r.deployment = l.getDeployment(c)
		l.rows = append(l.rows, r)
	}
	return r
}

func scaleDuration(fraction float64) time.Duration {
	return time.Duration(fraction * *seconds * float64(time.Second))
}

// runRounds measures the rows in alternating order, so that drift in the machine's speed affects all equally. It reports
// whether any row has samples.
func (l *runner) runRounds(duration time.Duration, eachRound func()) bool {
	invalid := map[*row]bool{}
	order := slices.Clone(l.rows)
	for round := 0; round <= *rounds && len(order) > 0; round++ {
		for _, r := range order {
			if invalid[r] {
				continue
			}
			var err error
			if round == 0 {
				err = r.warmUp(duration)
			} else {
				err = r.measure(duration)
			}
			if err != nil {
				l.t.Errorf("%v is invalid: %v", r, err)
				r.samples, invalid[r] = nil, true
			}
		}
		if round > 0 && eachRound != nil {
			eachRound()
		}
		slices.Reverse(order)
		fmt.Fprintf(os.Stderr, "%s: %d of %d rounds done\n", l.t.Name(), round, *rounds)
	}
	l.rows = slices.DeleteFunc(l.rows, func(r *row) bool { return invalid[r] })
	return len(l.rows) > 0
}

// warmUp warms JIT compilers and pools. If fillsLRU is set, it also fills the LRU, because eviction has a cost.
func (r *row) warmUp(duration time.Duration) error {
	for range 8 {
		before, _ := r.deployment.readMetric("idemgate_cache_bytes")
		if _, err := r.runOnce(duration/2, 0); err != nil {
			return err
		}
		if after, _ := r.deployment.readMetric("idemgate_cache_bytes"); after <= before*1.05 || !r.workload.fillsLRU {
			break
		}
	}
	return nil
}

func (r *row) measure(duration time.Duration) error {
	full, err := r.runOnce(duration, 0)
	if err != nil {
		return err
	}
	s := sample{
		throughput: float64(full.Requests) / full.Elapsed.Seconds(), cpu: full.cpu,
		memory: r.deployment.residentMiB(), recordBytes: full.recordBytes,
	}
	if r.workload.rate > 0 {
		paced, err := r.runOnce(duration, r.workload.rate)
		if err != nil {
			return err
		}
		s.pacedCPU = paced.cpu
		s.p50, s.p99 = computePercentiles(paced.Latencies)
	}
	r.samples = append(r.samples, s)
	return nil
}

func toMicroseconds(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func computePercentiles(latencies []time.Duration) (p50, p99 float64) {
	slices.Sort(latencies)
	at := func(percent int) float64 { return toMicroseconds(latencies[(len(latencies)*percent+99)/100-1]) }
	return at(50), at(99)
}

type measurement struct {
	load.Result
	cpu         [roleCount]float64
	recordBytes float64
}

func (r *row) runOnce(duration time.Duration, rate int) (measurement, error) {
	return r.sendLoad(func(plan *load.Plan) { plan.Duration, plan.Rate = duration, rate })
}

// sendLoad performs one run, and verifies the responses, the execution count and the record count.
func (r *row) sendLoad(limit func(*load.Plan)) (o measurement, err error) {
	deployment, w := r.deployment, r.workload
	emptyBytes := 0
	if deployment.store != nil {
		defer deployment.store.flush()
		emptyBytes = deployment.store.dataBytes()
	}
	plan, err := w.preparePlan(deployment)
	if err != nil {
		return o, err
	}
	limit(&plan)
	executionsBefore := deployment.readExecutionCount()
	hitsBefore, _ := deployment.readMetric("idemgate_cache_hits_total")

	stopCPU := deployment.startCPU()
	waitForLarge := w.startLargeRequests(deployment, plan.Duration)
	o.Result, err = load.Run(plan)
	largeKeys, largeErr := waitForLarge()
	for processRole, used := range stopCPU() {
		o.cpu[processRole] = toMicroseconds(used) / float64(o.Requests)
	}
	if err = errors.Join(err, largeErr); err != nil {
		return o, err
	}

	expectedExecutions, expectedRecords := o.Keys+largeKeys, o.Keys+largeKeys
	if w.needsRecords() {
		expectedExecutions, expectedRecords = 0, plan.Cycle
	}
	if runs := deployment.readExecutionCount() - executionsBefore; runs != expectedExecutions {
		return o, fmt.Errorf("the upstream received %d requests, expected %d", runs, expectedExecutions)
	}
	if deployment.store != nil && w.pattern != unrecorded {
		if records := deployment.store.countRecords(); records != expectedRecords {
			return o, fmt.Errorf("the store has %d records, expected %d", records, expectedRecords)
		}
		o.recordBytes = float64(deployment.store.dataBytes()-emptyBytes) / float64(expectedRecords)
	}
	return o, r.checkSource(hitsBefore, o.Requests)
}

// checkSource verifies that replays came from the LRU if the variant has one, and otherwise from the store.
func (r *row) checkSource(hitsBefore float64, requests int) error {
	hits, ok := r.deployment.readMetric("idemgate_cache_hits_total")
	if !ok || r.workload.pattern != replays || r.workload.receiptBytes > 0 {
		return nil
	}
	fraction := (hits - hitsBefore) / float64(requests)
	if hasLRU := r.variant.settings != noLRU; hasLRU && fraction < 0.95 || !hasLRU && fraction > 0 {
		return fmt.Errorf("%.0f%% of the replays came from the LRU", 100*fraction)
	}
	return nil
}
