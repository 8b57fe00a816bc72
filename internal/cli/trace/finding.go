package trace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/filter"
)

// certainty says whether an operation was executed more than once.
type certainty int

const (
	excluded certainty = iota
	possible
	confirmed
)

func (c certainty) String() string { return [...]string{"no", "possibly", "yes"}[c] }

// finding explains some attempts of one operation. docs/double-submit.md lists the kinds.
type finding struct {
	kind     string
	ranTwice certainty
	attempts []*attempt
	message  string
}

// report is the result of the command.
type report struct {
	attempts []*attempt
	findings []finding
	warnings []string
}

func (r *report) ranTwice() (result certainty) {
	for _, f := range r.findings {
		result = max(result, f.ranTwice)
	}
	return result
}

func analyze(found *searchResult) *report {
	r := &report{attempts: found.attempts}
	sortAttempts(r.attempts)
	for _, o := range groupOperations(r.attempts, found.queries) {
		r.findings = append(r.findings, o.explain()...)
	}
	r.warnings = listWarnings(found)
	return r
}

func (o *operation) explain() (findings []finding) {
	switch {
	case len(o.runs) == 0 && slices.ContainsFunc(o.attempts, func(a *attempt) bool { return a.isDelegated }):
		// The next filter's operation has the findings.
		return nil
	case len(o.runs) == 0:
		return []finding{{"no_run", excluded, o.attempts, "None of the attempts that were found reached the service." + o.summarizeRetries()}}
	case len(o.runs) == 1:
		return []finding{o.explainSingleRun()}
	}
	for i, run := range o.runs[1:] {
		findings = append(findings, explainRepeat(selectEarlierRun(o.runs[:i+1], run), run))
	}
	return findings
}

func (o *operation) explainSingleRun() finding {
	run := o.runs[0]
	kind, message := "one_run", "It ran once, in %s."
	switch {
	case run.hasResult(filter.ResultReleased):
		kind, message = "no_run", "The only attempt that was sent, %s, was not processed, and its key was released."
	case run.hasResult(filter.ResultUnknown) && !slices.ContainsFunc(o.attempts, (*attempt).isSettledRetry):
		kind, message = "unknown_outcome", "It was sent once, in %s, and its outcome is unknown. Check with the service, and settle the record."
	case run.hasOutcome(filter.Bypassed):
		kind, message = "bypass", "It ran once, in %s, and has no record because the store was unavailable. A retry would run again."
	}
	return finding{kind, excluded, o.attempts, fmt.Sprintf(message, run.formatLabel()) + o.summarizeRetries()}
}

// isSettledRetry reports whether a met a finished record.
func (a *attempt) isSettledRetry() bool {
	return a.hasOutcome(filter.Hit) || a.hasOutcome(filter.NotStored)
}

func (o *operation) summarizeRetries() (summary string) {
	var replays, rejections []string
	for _, a := range o.attempts {
		switch name := a.attributes[errorAttribute]; {
		case a.isRun():
		case a.hasOutcome(filter.Hit):
			replays = append(replays, a.formatLabel())
		case name != "":
			rejections = append(rejections, a.formatLabel()+" "+name)
		}
	}
	if replays != nil {
		summary += " Replayed: " + strings.Join(replays, ", ") + "."
	}
	if rejections != nil {
		summary += " Rejected: " + strings.Join(rejections, ", ") + "."
	}
	return summary
}

// selectEarlierRun returns the run that run repeats: the latest that was not released, of the same record if there is one.
func selectEarlierRun(earlier []*attempt, run *attempt) *attempt {
	best, bestRank := earlier[0], 0
	for _, candidate := range earlier {
		rank := 0
		if !candidate.hasResult(filter.ResultReleased) {
			rank += 2
		}
		if candidate.recordID() == run.recordID() {
			rank++
		}
		if rank >= bestRank {
			best, bestRank = candidate, rank
		}
	}
	return best
}

// explainRepeat says why second reached the service although first had.
func explainRepeat(first, second *attempt) finding {
	kind, ranTwice, cause := classifyRepeat(first, second)
	switch {
	case ranTwice != excluded && second.hasResult(filter.ResultReleased):
		ranTwice, cause = excluded, cause+" The second was not processed, and its key was released."
	case ranTwice == confirmed && (first.hasResult(filter.ResultUnknown) || second.hasResult(filter.ResultUnknown)):
		ranTwice, cause = possible, cause+" The outcome of one of them is unknown."
	}
	message := fmt.Sprintf("%s and %s both reached the service, %s apart. %s",
		first.formatLabel(), second.formatLabel(), formatDuration(second.start.Sub(first.start)), cause)
	return finding{kind, ranTwice, []*attempt{first, second}, message}
}

func classifyRepeat(first, second *attempt) (kind string, ranTwice certainty, cause string) {
	isSameRecord := first.recordID() != "" && first.recordID() == second.recordID()
	switch {
	case first.hasResult(filter.ResultReleased):
		return "released_key", excluded, "The first one's response released its key, which declares that it was not processed."
	case isSameRecord && (first.hasOutcome(filter.Bypassed) || second.hasOutcome(filter.Bypassed)):
		return "bypass", confirmed, "The store was unavailable, and failurePolicy: Ignore forwarded a request without a record."
	case isSameRecord && second.isObserved():
		if second.hasOutcome(filter.Mismatch) {
			return "observe_mode", possible, "They are different requests with one key, and the route is only observed."
		}
		return "observe_mode", confirmed, "They have one key, but the route is only observed, so the retry was forwarded, and no later filter reported it."
	case isSameRecord && first.hasResult(filter.ResultUnknown):
		return "unknown_retried", possible, "The first one's outcome was unknown, and onUnknown: retry, the resolver or an operator let the retry run."
	case isSameRecord:
		return "record_lost", confirmed, "They have one key, but its record had expired, been deleted or been lost by the store."
	}

	kind, cause = "two_keys", "The client sent two keys for one intent."
	if first.attributes[keyHashAttribute] == "" || second.attributes[keyHashAttribute] == "" {
		kind, cause = "no_key", "At least one of them had no key."
	}
	if caller := findRepeatingCaller(first, second); caller != nil {
		kind, cause = "repeated_call", fmt.Sprintf("Service %s repeated its call with another key, or with none. It must derive the key from its own request.", caller.namespace())
	}
	if first.attributes[fingerprintAttribute] != second.attributes[fingerprintAttribute] {
		return kind, possible, cause + " Their fingerprints differ, so they may also be two operations with the same references."
	}
	return kind, confirmed, cause
}

// findRepeatingCaller returns the attempt of the service that made both calls for one key of its own, or nil.
func findRepeatingCaller(first, second *attempt) *attempt {
	a, b := first.findServiceCaller(), second.findServiceCaller()
	if a != nil && b != nil && (a == b || a.recordID() != "" && a.recordID() == b.recordID()) {
		return a
	}
	return nil
}

// findServiceCaller returns the attempt whose service sent a's request, skipping the filters that only passed it on.
func (a *attempt) findServiceCaller() *attempt {
	caller := a.caller
	for depth := 0; caller != nil && caller.isDelegated && depth < maxTraceDepth; depth++ {
		caller = caller.caller
	}
	return caller
}

func (a *attempt) formatLabel() string { return fmt.Sprint("#", a.number) }
