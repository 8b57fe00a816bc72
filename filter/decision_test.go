package filter

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

func formatDecision(d decision) string {
	if d.kind == decisionReject && d.problem.retryAfter > 0 {
		return fmt.Sprint(d.problem.name, " for ", d.problem.retryAfter)
	}
	if d.kind == decisionReject {
		return d.problem.name
	}
	return map[decisionKind]string{
		decisionClaim: "claim", decisionTakeOver: "take over", decisionResolve: "resolve",
		decisionWait: "wait", decisionReplay: "replay", decisionBypass: "bypass",
	}[d.kind]
}

// newRecord returns nil for the zero state.
func newRecord(state store.State) *store.Record {
	if state == 0 {
		return nil
	}
	record := &store.Record{}
	record.State = state
	return record
}

func TestDecideOnRetry(t *testing.T) {
	for _, test := range []struct {
		state                      store.State
		request                    requestState
		retryUnknown, responseLost bool
		resolverDelay              time.Duration
		expected                   string
	}{
		{expected: "claim"},
		{state: store.Running, expected: "RequestInProgress"},
		{state: store.Running, retryUnknown: true, expected: "RequestInProgress"},
		{state: store.Running, request: requestState{canWait: true}, expected: "wait"},
		{state: store.Running, request: requestState{canWait: true, observed: true}, expected: "RequestInProgress"},
		{state: store.Unknown, request: requestState{canWait: true}, expected: "OutcomeUnknown"},
		{state: store.Unknown, retryUnknown: true, expected: "take over"},
		{state: store.Unknown, request: requestState{observed: true}, expected: "take over"},
		{state: store.Unknown, request: requestState{takeoverCount: maxTakeovers - 1}, retryUnknown: true, expected: "take over"},
		{state: store.Unknown, request: requestState{takeoverCount: maxTakeovers}, retryUnknown: true, expected: "RequestInProgress"},
		{state: store.Unknown, request: requestState{canResolve: true}, expected: "resolve"},
		{state: store.Unknown, request: requestState{canResolve: true, canWait: true}, resolverDelay: time.Minute, expected: "OutcomeUnknown for 1m0s"},
		{state: store.Unknown, request: requestState{canResolve: true, observed: true}, resolverDelay: time.Minute, expected: "take over"},
		{state: store.Unknown, request: requestState{canResolve: true, takeoverCount: maxTakeovers}, expected: "RequestInProgress"},
		{state: store.Running, request: requestState{canResolve: true}, expected: "RequestInProgress"},
		{state: store.Finished, request: requestState{canResolve: true}, responseLost: true, expected: "ResponseNotStored"},
		{state: store.Finished, expected: "replay"},
		{state: store.Finished, responseLost: true, retryUnknown: true, expected: "ResponseNotStored"},
	} {
		record, request := newRecord(test.state), test.request
		if test.responseLost {
			record.ResponseLost = true
		}
		request.intent, request.comparison = &store.Intent{}, &comparison{}
		route := &policy.Route{RetryUnknown: test.retryUnknown, Resolver: &policy.Resolver{After: test.resolverDelay}}
		if got := formatDecision(decide(record, request, route)); got != test.expected {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestDecideOnConflict(t *testing.T) {
	other := canon.Fingerprint{1}
	for _, test := range []struct {
		recordHost string
		intent     store.Intent
		comparison comparison
		// expected is the error code and the changed fields, or empty if there is no conflict.
		expected string
	}{
		// Another credential learns nothing of the first request.
		{intent: store.Intent{Credential: store.Hash{1}}, comparison: comparison{fingerprint: other, changed: []string{"/a"}}, expected: "CallerChanged []"},
		{comparison: comparison{err: errors.New("a later map")}, expected: "StoreUnavailable []"},
		{comparison: comparison{fingerprint: other, checksum: 1, changed: []string{"/a"}}, expected: "FingerprintMismatch [/a]"},
		{comparison: comparison{checksum: 1}, expected: "FingerprintCollision []"},
		{recordHost: "a", intent: store.Intent{Host: "b"}, expected: "FingerprintMismatch [host]"},
		{recordHost: "a", intent: store.Intent{Host: "b"}, comparison: comparison{fingerprint: other, changed: []string{"/a"}}, expected: "FingerprintMismatch [host /a]"},
		{recordHost: "a", intent: store.Intent{Host: "a"}},
		{recordHost: "a"},
		{intent: store.Intent{Host: "b"}},
		// Only the fingerprint under the record's map counts.
		{intent: store.Intent{Fingerprint: other}},
	} {
		for _, state := range []store.State{store.Running, store.Unknown, store.Finished} {
			record, got := newRecord(state), ""
			record.Host = test.recordHost
			request := requestState{intent: &test.intent, comparison: &test.comparison, canWait: true}
			if p := decide(record, request, &policy.Route{RetryUnknown: true, FailOpen: true}).problem; p != nil {
				got = fmt.Sprint(p.name, " ", p.document.Changed)
			}
			if got != test.expected {
				t.Errorf("%s, %+v: got %q", state, test, got)
			}
		}
	}
}

func TestDecideOnStoreError(t *testing.T) {
	errTimeout := errors.New("timed out")
	for _, test := range []struct {
		err                            error
		lastState                      store.State
		expected, expectedWithFailOpen string
	}{
		{errTimeout, 0, "StoreUnavailable", "bypass"},
		{store.ErrFull, 0, "Overloaded", "bypass"},
		{budget.ErrCallerLimit, 0, "TooManyRequests", "TooManyRequests"},
		{store.ErrUnreadable, 0, "StoreUnavailable", "StoreUnavailable"},
		{errTimeout, store.Running, "RequestInProgress", "RequestInProgress"},
		{errTimeout, store.Unknown, "StoreUnavailable", "StoreUnavailable"},
		{store.ErrFull, store.Unknown, "Overloaded", "Overloaded"},
	} {
		for failOpen, expected := range map[bool]string{false: test.expected, true: test.expectedWithFailOpen} {
			err := fmt.Errorf("wrapped: %w", test.err)
			if got := formatDecision(decideOnStoreError(err, newRecord(test.lastState), &policy.Route{FailOpen: failOpen})); got != expected {
				t.Errorf("%+v, FailOpen %t: got %s", test, failOpen, got)
			}
		}
	}
}

func TestCompareCandidate(t *testing.T) {
	record, same, other := &store.Record{}, canon.Fingerprint{}, canon.Fingerprint{1}
	record.Candidate = canon.MapID{1}
	for _, test := range []struct {
		candidate                         canon.MapID
		fingerprint, candidateFingerprint canon.Fingerprint
		expected                          CandidateResult
	}{
		{record.Candidate, same, same, CandidateAgrees},
		{record.Candidate, other, other, CandidateAgrees},
		{record.Candidate, other, same, CandidateAccepts},
		{record.Candidate, same, other, CandidateRejects},
		{canon.MapID{2}, same, other, CandidateAgrees},
		{canon.MapID{}, other, same, CandidateAgrees},
	} {
		intent := &store.Intent{Candidate: test.candidate, CandidateFingerprint: test.candidateFingerprint}
		if got := compareCandidate(record, requestState{intent: intent, comparison: &comparison{fingerprint: test.fingerprint}}); got != test.expected {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
