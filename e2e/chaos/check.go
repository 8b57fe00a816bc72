package chaos

import "fmt"

// A violationKind identifies the invariant that a history violates.
type violationKind string

const (
	executedTwice       violationKind = "a key executed twice"
	unmatchedExecution  violationKind = "the upstream executed a request that no client sent"
	rejectedButExecuted violationKind = "a rejected request was executed"
	unmatchedResponse   violationKind = "a response matches no execution"
	wrongCaller         violationKind = "a response was returned to another caller or key"
	wrongAmount         violationKind = "a response was returned for a different amount"
	alteredResponse     violationKind = "a response differs from the first"
	wrongReplayHeader   violationKind = "the replay header is wrong"
	falseMismatch       violationKind = "an equivalent retry was rejected as a mismatch"
	unexpectedError     violationKind = "an error that no fault explains"
	lostResponse        violationKind = "a stored response was lost"
	discardedResponse   violationKind = "a relayed response was not stored"
	noFinalState        violationKind = "a key reached no final state after the faults ended"
)

type violation struct {
	kind   violationKind
	key    key
	detail string
}

func (v violation) String() string {
	return fmt.Sprintf("%s: caller %s, key %s: %s", v.kind, v.key.Caller, v.key.Name, v.detail)
}

// keySummary summarizes the history of one key.
type keySummary struct {
	execution     *execution
	amount        int
	hasTwoAmounts bool
	replayed      bool
	final         *attempt
}

type checker struct {
	keys       map[key]*keySummary
	byLocation map[string]*execution
	byAttempt  map[int64]*execution
	found      []violation
}

// checkHistory returns every violation in h. It compares each response with the upstream's execution log.
func checkHistory(h *history) []violation {
	c := newChecker(h)
	sent := make(map[int64]*attempt, len(h.attempts))
	for i := range h.attempts {
		a := &h.attempts[i]
		sent[a.ID] = a
		if a.hasUpstreamResponse() {
			c.checkResponse(a)
		} else if a.Problem != "" {
			c.checkProblem(a)
		}
	}
	for i := range h.executions {
		r := &h.executions[i]
		if a := sent[r.Attempt]; a == nil || a.Key != r.Key || a.Amount != r.Amount {
			c.report(unmatchedExecution, r.Key, "attempt %d, amount %d", r.Attempt, r.Amount)
		} else if first := c.keys[r.Key].execution; first != r {
			c.report(executedTwice, r.Key, "attempt %d at %v, then attempt %d at %v", first.Attempt, first.At, r.Attempt, r.At)
		}
	}
	for k, summary := range c.keys {
		c.checkFinalAttempt(k, summary)
	}
	return c.found
}

func newChecker(h *history) *checker {
	c := &checker{keys: map[key]*keySummary{}, byLocation: map[string]*execution{}, byAttempt: map[int64]*execution{}}
	for i := range h.attempts {
		a := &h.attempts[i]
		summary := c.keys[a.Key]
		if summary == nil {
			summary = &keySummary{amount: a.Amount}
			c.keys[a.Key] = summary
		}
		summary.hasTwoAmounts = summary.hasTwoAmounts || a.Amount != summary.amount
		summary.replayed = summary.replayed || a.Replayed
		if a.Final {
			summary.final = a
		}
	}
	for i := range h.executions {
		r := &h.executions[i]
		c.byLocation[r.Response.Location], c.byAttempt[r.Attempt] = r, r
		if summary := c.keys[r.Key]; summary != nil && summary.execution == nil {
			summary.execution = r
		}
	}
	return c
}

func (c *checker) report(r violationKind, k key, format string, args ...any) {
	c.found = append(c.found, violation{r, k, fmt.Sprintf(format, args...)})
}

func (c *checker) checkResponse(a *attempt) {
	source := c.byLocation[a.Response.Location]
	switch {
	case source == nil:
		c.report(unmatchedResponse, a.Key, "attempt %d got %.200v", a.ID, a.Response)
	case source.Key != a.Key:
		c.report(wrongCaller, a.Key, "attempt %d got the response of %v", a.ID, source.Key)
	case source.Amount != a.Amount:
		c.report(wrongAmount, a.Key, "attempt %d for %d got the response for %d", a.ID, a.Amount, source.Amount)
	case a.Response != c.keys[a.Key].execution.Response:
		c.report(alteredResponse, a.Key, "attempt %d got %.200v, not %.200v", a.ID, a.Response, c.keys[a.Key].execution.Response)
	case a.Replayed == (source.Attempt == a.ID):
		c.report(wrongReplayHeader, a.Key, "attempt %d, replayed: %t, got the response to attempt %d", a.ID, a.Replayed, source.Attempt)
	}
}

func (c *checker) checkProblem(a *attempt) {
	summary := c.keys[a.Key]
	switch a.Problem {
	case "UpstreamReset", "UpstreamTimeout", "ResponseCut":
		return // After these errors, the request may have executed.
	case "FingerprintMismatch":
		// Before the execution, the key may have been claimed and released with either amount.
		executedBefore := summary.execution != nil && summary.execution.Amount == a.Amount && summary.execution.At < a.Start
		if !summary.hasTwoAmounts || executedBefore {
			c.report(falseMismatch, a.Key, "attempt %d", a.ID)
		}
	case "RequestInProgress", "OutcomeUnknown", "ResponseNotStored", "StoreUnavailable", "Overloaded", "TooManyRequests", "ServiceUnreachable":
	default:
		c.report(unexpectedError, a.Key, "attempt %d got %s", a.ID, a.Response.Body)
	}
	if c.byAttempt[a.ID] != nil {
		c.report(rejectedButExecuted, a.Key, "attempt %d got %s", a.ID, a.Problem)
	}
}

func (c *checker) checkFinalAttempt(k key, summary *keySummary) {
	switch final := summary.final; {
	case final == nil:
		c.report(noFinalState, k, "the key has no final retry")
	case !final.isTerminal():
		c.report(noFinalState, k, "attempt %d got status %d %s", final.ID, final.Response.Status, final.Problem)
	case final.Problem == "ResponseNotStored" && k.Path != directPath:
		// The upstream truncates no response, so neither a slow reader nor a full budget may have this result.
		c.report(discardedResponse, k, "attempt %d got %s", final.ID, final.Problem)
	case summary.replayed && !final.hasUpstreamResponse() && final.Problem != "FingerprintMismatch":
		c.report(lostResponse, k, "the key was replayed, but attempt %d got %s", final.ID, final.Problem)
	}
}
