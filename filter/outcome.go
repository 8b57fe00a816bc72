package filter

import (
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// outcomeHeaders is a Step.Remove. Nothing changes it.
var outcomeHeaders = []string{httpmsg.HeaderOutcome}

// readDeclaredResult returns what the upstream's Idempotency-Outcome says, or NoAttempt if fields have none.
// A value that is not valid, or that contradicts another, leaves the outcome unknown.
func readDeclaredResult(fields httpmsg.Headers) AttemptResult {
	declared := NoAttempt
	for token := range fields.Tokens(httpmsg.HeaderOutcome) {
		result := ResultUnknown
		switch {
		case strings.EqualFold(token, "store"):
			result = ResultStored
		case strings.EqualFold(token, "release"):
			result = ResultReleased
		}
		if declared != NoAttempt && declared != result {
			return ResultUnknown
		}
		declared = result
	}
	return declared
}

// applyDeclaredResult lets the upstream override the result that its status implies.
func applyDeclaredResult(head *ResponseHead, result AttemptResult) AttemptResult {
	switch declared := readDeclaredResult(head.Headers); {
	case declared == NoAttempt || head.Local:
		return result
	case declared == ResultReleased && head.Attempts > 1:
		// After a retry by the router, the header describes only the last attempt.
		return ResultUnknown
	default:
		return declared
	}
}

// keepsOutcomeHeader reports whether a filter closer to the client has claimed the request too, and so needs the header.
func (r *request) keepsOutcomeHeader() bool {
	outerID, count := r.head.Headers.Find(httpmsg.HeaderRecord)
	if count == 0 {
		return false
	}
	_, err := store.ParseHash(outerID)
	return err == nil
}
