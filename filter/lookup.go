package filter

import (
	"slices"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// lookup is the state of a request's way through the store: claims, takeovers and waits.
type lookup struct {
	// waitDeadline is zero until the request first waits for a running attempt.
	waitDeadline  time.Time
	takeoverCount int
	// currentIdentity is set once the identity of a format 1 record has replaced it.
	currentIdentity *store.Identity
	// pin accounts for the response of inspection.record.
	pin pin
}

// onInspected continues with a request that has been fingerprinted.
func (x *Exchange) onInspected() {
	if x.aborted {
		return
	}
	n := &x.inspection
	x.reportCaller(true)
	if n.isFingerprinted() {
		x.report.Fingerprint = x.gate.config.Store.Secret().HashFingerprint(n.intent.Fingerprint).String()
		x.report.MatchedNothing, n.intent.Span = n.matchedNothing, toStoredSpan(x.report.Trace.Span)
	}
	if x.isObserved() {
		x.forwardWithoutClaim(true)
	}
	switch {
	case n.caller.problem != nil:
		x.rejectRequest(n.caller.problem)
	case n.caller.unkeyed:
		x.report.Outcome = Unkeyed
		x.markRequest()
		x.forwardWithoutClaim(false)
	case x.checkProtocol() != nil:
		x.rejectRequest(x.checkProtocol())
	case n.bodyProblem != nil:
		x.readWithoutClaim(n.bodyProblem)
	case n.record != nil:
		if x.pinRecord() {
			x.evaluateRecord()
		}
	default:
		x.claimFirst()
	}
}

// claimFirst claims the key, unless it has a format 1 record under another identity.
func (x *Exchange) claimFirst() {
	identity, differs := x.inspection.caller.format1Identity(x.gate.config.Namespace, x.route, x.request.head.Target)
	if !differs || x.isCanceled() {
		x.claim()
		return
	}
	x.readFormat1Record(identity)
}

func (x *Exchange) readFormat1Record(identity store.Identity) {
	x.gate.config.Store.Read(&identity, func(record *store.Record, err error) {
		x.beginCompletion()
		defer x.endCallback()
		if record != nil {
			x.lookup.currentIdentity = new(x.inspection.caller.identity)
			x.setIdentity(identity)
		}
		x.onRecordRead(record, err)
	})
	x.tasks.count++
}

func (x *Exchange) setIdentity(identity store.Identity) {
	x.inspection.caller.identity, x.report.RecordID = identity, identity.ID
	x.inspection.hashCredentials()
}

func (x *Exchange) claim() {
	if identity := x.lookup.currentIdentity; identity != nil {
		// The format 1 record no longer exists, so other retries claim the current identity.
		x.setIdentity(*identity)
	}
	switch {
	case x.isCanceled():
	case x.inspection.bodyProblem != nil:
		x.rejectRequest(x.inspection.bodyProblem)
	case !x.isObserved() && x.gate.config.Budget.Responses.IsBacklogged(x.request.budgetCaller):
		x.readWithoutClaim(newMemoryProblem(budget.ErrCallerLimit))
	default:
		x.gate.config.Store.Claim(&x.inspection.caller.identity, x.claimOptions(), &x.inspection.intent, (*claimListener)(x))
		x.tasks.count++
		x.tasks.claimCount++
	}
}

// readWithoutClaim lets a request continue only if it finds a record, and otherwise rejects it with p.
func (x *Exchange) readWithoutClaim(p *problem) {
	x.gate.config.Store.Read(&x.inspection.caller.identity, func(record *store.Record, err error) {
		x.beginCompletion()
		defer x.endCallback()
		if record == nil && err == nil && !x.aborted {
			x.rejectRequest(p)
		} else {
			x.onRecordRead(record, err)
		}
	})
	x.tasks.count++
}

func (x *Exchange) takeOver(start func(*store.Identity, store.ClaimOptions, *store.Record, store.ClaimListener), listener store.ClaimListener) {
	if !x.isCanceled() {
		x.lookup.takeoverCount++
		// The stored response will be this request's, so its content coding depends on this request's headers.
		unknown := *x.inspection.record
		unknown.Negotiated = x.inspection.intent.Negotiated
		start(&x.inspection.caller.identity, x.claimOptions(), &unknown, listener)
		x.tasks.count++
		x.tasks.claimCount++
	}
}

func (x *Exchange) claimOptions() store.ClaimOptions {
	return store.ClaimOptions{
		Namespace: x.gate.config.Namespace, Policy: x.route.Policy, Route: x.route.Name,
		KeyHash: x.hashKey(), Lease: x.route.Lease, Retention: x.route.Retention, Caller: x.request.budgetCaller,
		AttemptTimeout: x.route.Timeout + x.route.CompletionTimeout,
	}
}

// claimListener is the exchange as a store.ClaimListener.
type claimListener Exchange

func (l *claimListener) OnClaimResult(result store.ClaimResult) {
	x := (*Exchange)(l)
	x.beginCompletion()
	defer x.endCallback()
	if result.Claim != nil {
		x.startAttempt(result.Claim)
	} else {
		x.onRecordRead(result.Record, result.Err)
	}
}

func (l *claimListener) OnFirstWriteAttempt() {
	x := (*Exchange)(l)
	x.beginCompletion()
	defer x.endCallback()
	x.onFirstWriteAttempt()
}

func (l *claimListener) OnDone() {
	x := (*Exchange)(l)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.tasks.claimCount--
	if x.tasks.claimCount == 0 && x.attempt.state == attemptWritten && x.attempt.transport == forwarded {
		x.attempt.recorder.release()
	}
	x.finishIfIdle()
}

// onRecordRead continues with what the store has for the key. record is nil if it has nothing.
func (x *Exchange) onRecordRead(record *store.Record, err error) {
	n := &x.inspection
	switch {
	case x.aborted:
	case err != nil:
		x.gate.logRateLimited("a request could not be checked against the store", x.route, err)
		x.execute(decideOnStoreError(err, n.record, x.route))
	case record == nil:
		n.record = nil
		x.evaluateRecord()
	default:
		if n.record = record; x.pinRecord() {
			compare := func(x *Exchange) { x.inspection.compare(x.gate, x.route, &x.request, nil) }
			x.compute(n.matchesRecord() || canon.Cheap(x.request.canonRequest(x.route)), compare, (*Exchange).evaluateRecord)
		}
	}
}

// pinRecord accounts for the response of a finished record, or rejects the request.
func (x *Exchange) pinRecord() bool {
	record := x.inspection.record
	if x.isObserved() && record.State == store.Finished {
		// An observed request is never replayed, so it keeps only what is needed to evaluate it.
		x.inspection.record = record.WithoutResponse()
		return true
	}
	err := x.lookup.pin.acquire(x.gate, x.request.budgetCaller, &record.Response)
	if err != nil {
		x.inspection.record = nil
		x.rejectRequest(newMemoryProblem(err))
	}
	return err == nil
}

// evaluateRecord decides on a request that has been compared with its record, if it has one.
func (x *Exchange) evaluateRecord() {
	if x.aborted {
		return
	}
	n := &x.inspection
	if n.bodyProblem != nil && n.comparison.err != nil {
		x.rejectRequest(n.bodyProblem)
		return
	}
	state := requestState{intent: &n.intent, comparison: &n.comparison, observed: x.isObserved(), takeoverCount: x.lookup.takeoverCount}
	state.canResolve = n.record != nil && n.record.State == store.Unknown && x.formatLookupTarget(n.record) != ""
	if n.record != nil && n.record.State == store.Running {
		state.canWait = x.phase != phaseClosed && x.remainingWait() > 0
	}
	d := decide(n.record, state, x.route)
	if n.record != nil {
		x.reportComparison(state, d.problem)
	}
	x.execute(d)
}

func (x *Exchange) reportComparison(state requestState, p *problem) {
	record := x.inspection.record
	switch {
	case p != nil && p.problemKind == callerChanged:
		return
	case state.comparison.err != nil:
		x.gate.logRateLimited("a record's fingerprint map could not be applied", x.route, state.comparison.err)
		return
	case p != nil && p.problemKind == fingerprintCollision:
		x.gate.config.Log.Error("two different requests have one fingerprint", "record", record.ID.String())
	case p != nil:
		x.report.Changed = redactChanges(p.document.Changed, x.route.Fingerprint.Map, x.gate.config.Store.Secret())
	}
	x.report.First, x.report.Candidate = toSpanContext(record.Span), compareCandidate(record, state)
}

func (x *Exchange) execute(d decision) {
	switch d.kind {
	case decisionClaim:
		x.claim()
	case decisionTakeOver:
		x.takeOver(x.gate.config.Store.TakeOver, (*claimListener)(x))
	case decisionResolve:
		x.takeOver(x.gate.config.Store.TakeOverForLookup, &resolution{exchange: x, unknown: x.inspection.record})
	case decisionWait:
		x.waitForRecord()
	case decisionReplay:
		x.replay()
	case decisionReject:
		x.rejectRequest(d.problem)
	case decisionBypass:
		if p := x.inspection.bodyProblem; p != nil {
			x.rejectRequest(p)
		} else {
			x.bypass()
		}
	}
}

func (x *Exchange) bypass() {
	x.report.Outcome = Bypassed
	if x.isObserved() {
		x.forwardWithoutClaim(false)
		return
	}
	x.headerEdits[0] = httpmsg.Field{Name: httpmsg.HeaderBypassed, Value: "true"}
	x.queueStep(Step{Action: Continue, Remove: x.request.findForgedHeaders(), Set: x.headerEdits[:1]})
}

// remainingWait returns how much of the route's wait is left.
func (x *Exchange) remainingWait() time.Duration {
	if x.lookup.waitDeadline.IsZero() {
		return x.route.Wait
	}
	return x.lookup.waitDeadline.Sub(x.gate.config.Clock.Now())
}

// waitForRecord waits until the running attempt has ended, or the route's wait has passed.
func (x *Exchange) waitForRecord() {
	remaining := x.remainingWait()
	x.lookup.waitDeadline = x.gate.config.Clock.Now().Add(remaining)
	x.tasks.add(&x.tasks.watcher, x.gate.config.Store.Watch(&x.inspection.caller.identity, x.inspection.record, func(record *store.Record, err error) {
		x.beginCompletion()
		defer x.endCallback()
		x.tasks.cancel(&x.tasks.timer)
		x.onRecordRead(record, err)
	}))
	x.startTimer(remaining, func(x *Exchange) {
		if x.tasks.cancel(&x.tasks.watcher) && !x.aborted {
			x.rejectRequest(newInProgressProblem())
		}
	})
}

// markRequest looks for an earlier equal request under another key. It never delays the request.
func (x *Exchange) markRequest() {
	n := &x.inspection
	if x.route.DuplicateWindow == 0 || !n.isFingerprinted() || n.caller.scopeProblem != nil {
		return
	}
	options := x.claimOptions()
	options.Retention = x.route.DuplicateWindow
	caller := slices.Concat(n.caller.scope, n.caller.credentials)
	x.gate.config.Store.Mark(options, caller, n.intent.Fingerprint, n.intent.Span, func(duplicate *store.SuspectedDuplicate) {
		x.beginCompletion()
		defer x.endCallback()
		if duplicate != nil {
			x.report.SuspectedDuplicate, x.report.Original = true, toSpanContext(duplicate.Span)
		}
	})
	x.tasks.count++
}
