package filter

import (
	"errors"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// maxTakeovers bounds the takeover races that one request can lose before it is told to retry.
const maxTakeovers = 3

// decision is what to do with a keyed request. The functions in this file are pure.
type decision struct {
	kind decisionKind
	// problem comes with decisionReject.
	problem *problem
}

type decisionKind uint8

const (
	decisionClaim decisionKind = iota
	decisionTakeOver
	// decisionResolve asks the route's resolver about an unknown record.
	decisionResolve
	decisionWait
	decisionReplay
	decisionReject
	// decisionBypass forwards the request without a claim, under failurePolicy: Ignore.
	decisionBypass
)

func reject(p *problem) decision { return decision{decisionReject, p} }

// requestState is what a decision needs to know of a request.
type requestState struct {
	intent     *store.Intent
	comparison *comparison
	// observed is set if the request is forwarded whatever the decision.
	observed bool
	// canWait is set until the route's wait has passed.
	canWait bool
	// canResolve is set if the route has a resolver that can be queried for this key.
	canResolve    bool
	takeoverCount int
}

// decide returns the decision for a request whose key has the given record, or none.
func decide(record *store.Record, request requestState, route *policy.Route) decision {
	if record == nil {
		return decision{kind: decisionClaim}
	}
	if p := findConflict(record, request); p != nil {
		return reject(p)
	}
	switch record.State {
	case store.Running:
		if request.canWait && !request.observed {
			return decision{kind: decisionWait}
		}
		return reject(newInProgressProblem())
	case store.Unknown:
		return decideUnknown(record, request, route)
	}
	if record.ResponseLost {
		return reject(newNotStoredProblem(record.Status))
	}
	return decision{kind: decisionReplay}
}

func decideUnknown(record *store.Record, request requestState, route *policy.Route) decision {
	// An observed retry runs in any case, so its response is the one to record.
	kind := decisionTakeOver
	switch {
	case request.observed:
	case request.canResolve:
		if delay := record.TimeUntilLookup(route.Resolver.After); delay > 0 {
			return reject(newUnresolvedProblem(delay))
		}
		kind = decisionResolve
	case !route.RetryUnknown:
		return reject(outcomeUnknown.withDetail("the first attempt with this key may or may not have run; check with the service before using a new key"))
	}
	if request.takeoverCount == maxTakeovers {
		return reject(newInProgressProblem())
	}
	return decision{kind: kind}
}

// findConflict returns the reason why a request is not a retry of the record's request, or nil.
func findConflict(record *store.Record, request requestState) *problem {
	received := request.comparison
	// A host is empty if the policy's hosts are aliases, or were when the record was written.
	hostDiffers := record.Host != "" && request.intent.Host != "" && record.Host != request.intent.Host
	switch {
	case record.Credential != request.intent.Credential:
		return callerChanged.withDetail("this key was first used with another credential")
	case received.err != nil:
		return newUnreadableProblem()
	case hostDiffers:
		return newMismatchProblem(record, received.fingerprint, append([]string{"host"}, received.changed...))
	case received.fingerprint != record.Fingerprint:
		return newMismatchProblem(record, received.fingerprint, received.changed)
	case received.checksum != record.Checksum:
		return fingerprintCollision.withDetail("this request has the first one's fingerprint, but other content")
	}
	return nil
}

// decideOnStoreError returns the decision after a failed store operation. lastRecord is what an earlier one returned, or nil.
func decideOnStoreError(err error, lastRecord *store.Record, route *policy.Route) decision {
	switch {
	case errors.Is(err, store.ErrUnreadable):
		return reject(newUnreadableProblem())
	case lastRecord != nil && lastRecord.State == store.Running:
		// The key is known to be claimed, so the request never fails open.
		return reject(newInProgressProblem())
	case errors.Is(err, budget.ErrCallerLimit):
		// The store is working, so the request does not fail open.
		return reject(newOverloadProblem(err, "the store"))
	case lastRecord == nil && route.FailOpen:
		return decision{kind: decisionBypass}
	case errors.Is(err, store.ErrFull):
		return reject(overloaded.withDetail("the store or its operation queue is at capacity"))
	}
	return reject(storeUnavailable.withDetail("the store did not respond; nothing was sent to the service"))
}

// compareCandidate reports whether the route's candidate map would have evaluated a retry differently.
func compareCandidate(record *store.Record, request requestState) CandidateResult {
	intent := request.intent
	if intent.Candidate == (canon.MapID{}) || intent.Candidate != record.Candidate {
		return CandidateAgrees
	}
	accepted := request.comparison.fingerprint == record.Fingerprint
	switch candidateAccepts := intent.CandidateFingerprint == record.CandidateFingerprint; {
	case candidateAccepts && !accepted:
		return CandidateAccepts
	case accepted && !candidateAccepts:
		return CandidateRejects
	}
	return CandidateAgrees
}
