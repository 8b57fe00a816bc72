package filter

import (
	"runtime"
	"slices"
	"strings"
	"testing"
)

// findReachablePhases returns the phases that one or more transitions lead to from start.
func findReachablePhases(start phase) (reached []phase) {
	for queue := []phase{start}; len(queue) > 0; queue = queue[1:] {
		for _, next := range transitions[queue[0]] {
			if next != phaseInvalid && !slices.Contains(reached, next) {
				reached, queue = append(reached, next), append(queue, next)
			}
		}
	}
	return reached
}

func TestTransitionInvariants(t *testing.T) {
	for p := phaseReadingRequest; p < phaseCount; p++ {
		reachable := findReachablePhases(p)
		for invariant, holds := range map[string]bool{
			"it has a name":                          p.String() != "",
			"it is reachable":                        p == phaseReadingRequest || slices.Contains(findReachablePhases(phaseReadingRequest), p),
			"it can be closed":                       transitions[p][eventClose] == phaseClosed,
			"noEvent is invalid":                     transitions[p][noEvent] == phaseInvalid,
			"only a held request gets a response":    slices.Contains(reachable, phaseResponding) == p.holdsRequest(),
			"a request is never held again":          p.holdsRequest() || !slices.ContainsFunc(reachable, phase.holdsRequest),
			"a forwarded response can always pass":   p == phaseResponding || transitions[p][eventPassThrough] != phaseInvalid,
			"a recorded response can be saved":       !p.recordsResponse() || transitions[p][eventSave] == phaseSaving,
			"a recording that ended never restarts":  p.holdsRequest() || p.recordsResponse() || !slices.ContainsFunc(reachable, phase.recordsResponse),
			"nothing passes after a response or end": p != phaseResponding && p != phaseClosed || slices.Equal(reachable, []phase{phaseClosed}),
			"a held end passes only unrecorded":      p != phaseHoldingResponse || !slices.Contains(reachable, phaseWatching),
		} {
			if !holds {
				t.Errorf("phase %q violates: %s", p, invariant)
			}
		}
	}
}

func TestInvalidTransitionPanics(t *testing.T) {
	p := phaseResponding
	defer func() {
		if err, ok := recover().(runtime.Error); !ok || !strings.Contains(err.Error(), "responding") || p != phaseResponding {
			t.Errorf("the panic is %v, and the phase is %q", err, p)
		}
	}()
	p.advance(eventWatch)
}
