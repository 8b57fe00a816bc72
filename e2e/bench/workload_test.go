//go:build bench

package bench

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/load"
)

const (
	connections = 64
	fixedRate   = 2000
	// lowRate leaves CPU capacity on a small machine for a row's other work.
	lowRate = 500
	// knownKeys fits in every variant's local cache.
	knownKeys = 500
)

// A pattern is how a workload uses keys.
type pattern int

const (
	newKeys pattern = iota
	replays
	mismatches
	waiters    // four requests at once with each new key
	unrecorded // new keys that need not be stored
)

// A workload defines the requests of one case and their expected responses.
type workload struct {
	name              string
	pattern           pattern
	requests          []load.Request
	receiptBytes      int
	fillsLRU          bool // the warm-up goes on until the LRU is full
	rate              int  // if set, latency is measured too, at this many requests a second
	withLargeRequests bool // concurrently with twenty 1 MiB requests per second
}

func (l *runner) newWorkload(name string, p pattern) workload {
	return workload{name: name, pattern: p, requests: l.loadDefaultRequests()}
}

func (l *runner) newFirstAttemptWorkload() workload {
	w := l.newWorkload("First attempt", newKeys)
	w.fillsLRU = true
	return w
}

func (l *runner) newReplayWorkload() workload { return l.newWorkload("Replay", replays) }

func (w workload) withLatencyRate(rate int) workload {
	w.rate = rate
	return w
}

func (w workload) withModifiedRequests(modify func(*load.Request)) workload {
	w.requests = slices.Clone(w.requests)
	for i := range w.requests {
		modify(&w.requests[i])
	}
	return w
}

// buildPlan returns a plan with unused keys.
func (w workload) buildPlan(r *deployment) load.Plan {
	plan := load.Plan{
		Addr: r.addr, Connections: connections, Series: rand.Uint64(), Status: http.StatusCreated,
		Accept: load.NewReceipt(cmp.Or(w.receiptBytes, load.ReceiptBytes)).Matches,
	}
	large := max(w.receiptBytes, len(w.requests[0].Body)) >= mebibyte
	if large {
		plan.Connections = 8
	}
	var controlHeaders string
	if w.receiptBytes > 0 {
		controlHeaders = fmt.Sprintf("X-Receipt-Bytes: %d\r\n", w.receiptBytes)
	}
	switch {
	case w.pattern == waiters:
		plan.Repeat, controlHeaders = 4, controlHeaders+"X-Delay-Ms: 5\r\n"
	case w.needsRecords() && large:
		plan.Cycle = 16
	case w.needsRecords():
		plan.Cycle = knownKeys
	}
	plan.Requests = w.withModifiedRequests(func(r *load.Request) { r.Header += controlHeaders }).requests
	return plan
}

// needsRecords reports whether the workload's keys must be in the store before it starts.
func (w workload) needsRecords() bool { return w.pattern == replays || w.pattern == mismatches }

// preparePlan returns the plan to measure, after it has stored the records that the plan needs.
func (w workload) preparePlan(r *deployment) (load.Plan, error) {
	plan := w.buildPlan(r)
	if !w.needsRecords() {
		return plan, nil
	}
	// The second pass populates caches that are filled only on reads.
	for range 2 {
		priming := plan
		priming.Count = plan.Cycle
		if _, err := load.Run(priming); err != nil {
			return plan, fmt.Errorf("sending the first attempts: %w", err)
		}
	}
	if w.pattern == mismatches {
		plan.Requests = []load.Request{newJSONRequest(defaultBodyBytes + 1)}
		plan.Status = http.StatusUnprocessableEntity
		plan.Accept = func(_, body []byte) bool { return bytes.Contains(body, []byte(`"FingerprintMismatch"`)) }
	}
	return plan, nil
}

// startLargeRequests starts w's concurrent large requests, if any, and returns a function that waits for them.
func (w workload) startLargeRequests(r *deployment, duration time.Duration) (wait func() (keys int, err error)) {
	if !w.withLargeRequests {
		return func() (int, error) { return 0, nil }
	}
	plan := workload{requests: []load.Request{newJSONRequest(mebibyte)}}.buildPlan(r)
	plan.Rate, plan.Duration = 20, duration
	var result load.Result
	ended := make(chan error)
	go func() {
		var err error
		result, err = load.Run(plan)
		ended <- err
	}()
	return func() (int, error) {
		err := <-ended
		return result.Keys, err
	}
}
