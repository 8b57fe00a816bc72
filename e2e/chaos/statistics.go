package chaos

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idemgate/idemgate/e2e/bench/page"
)

// routeStats counts the keys of one route, and those that ended without a stored response.
type routeStats struct{ keys, unknown int }

func (s routeStats) String() string {
	if s.keys == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f%%", 100*float64(s.unknown)/float64(s.keys))
}

// statistics has the counts of one history, or the sum of several.
type statistics struct {
	resolved, relayed, direct routeStats
	settledCount              int // lookups that stored a response or released a key
	requests                  int
	executionCount            int // before the last fault ended
	replays                   int // before the last fault ended
	overlappingCount          int // requests in flight during a fault
	faults                    int
	violations                []violation
}

func (t statistics) keys() int { return t.resolved.keys + t.relayed.keys + t.direct.keys }

func (t *statistics) add(h *history) {
	t.violations = append(t.violations, checkHistory(h)...)
	t.requests += len(h.attempts)
	t.faults += len(h.faults)
	for _, l := range h.lookups {
		if l.Outcome != "" {
			t.settledCount++
		}
	}
	var lastFaultEnd time.Duration
	for _, f := range h.faults {
		lastFaultEnd = max(lastFaultEnd, f.End)
	}
	for i := range h.executions {
		if h.executions[i].At <= lastFaultEnd {
			t.executionCount++
		}
	}
	for i := range h.attempts {
		a := &h.attempts[i]
		if a.Replayed && a.End <= lastFaultEnd {
			t.replays++
		}
		if slices.ContainsFunc(h.faults, func(f fault) bool { return a.Start < f.End && f.Start < a.End }) {
			t.overlappingCount++
		}
		if a.Final {
			t.addFinalAttempt(a)
		}
	}
}

func (t *statistics) addFinalAttempt(a *attempt) {
	route := map[string]*routeStats{resolvedPath: &t.resolved, relayedPath: &t.relayed, directPath: &t.direct}[a.Key.Path]
	route.keys++
	if a.Problem == "OutcomeUnknown" || a.Problem == "ResponseNotStored" {
		route.unknown++
	}
}

func (t statistics) count(kind violationKind) (n int) {
	for _, v := range t.violations {
		if v.kind == kind {
			n++
		}
	}
	return n
}

// formatRow returns a row of the results table in docs/faults.md.
func (t statistics) formatRow(title string) []string {
	duplicates, lost := t.count(executedTwice), t.count(lostResponse)+t.count(discardedResponse)
	wrong := len(t.violations) - duplicates - lost
	row := []string{title}
	for _, n := range []int{t.keys(), t.requests, t.faults, duplicates, wrong, lost} {
		row = append(row, page.Number(n))
	}
	return append(row, t.resolved.String(), t.relayed.String(), t.direct.String())
}

// checkProgress returns an error if the run did too little work for its lack of violations to be meaningful.
func (t statistics) checkProgress(keys, faults int) error {
	var errs []error
	requireAtLeast := func(description string, got, minCount int) {
		if got < minCount {
			errs = append(errs, fmt.Errorf("too little progress: %d %s, expected at least %d", got, description, minCount))
		}
	}
	requireAtLeast("keys", t.keys(), keys)
	requireAtLeast("faults", t.faults, faults)
	requireAtLeast("executions during fault injection", t.executionCount, keys/4)
	requireAtLeast("replays during fault injection", t.replays, keys/10)
	requireAtLeast("requests during a fault", t.overlappingCount, faults)
	requireAtLeast("conclusive lookups", t.settledCount, keys/200)
	requireAtLeast("keys that ended with a response", t.keys()-t.resolved.unknown-t.relayed.unknown-t.direct.unknown, t.keys()/2)
	return errors.Join(errs...)
}
