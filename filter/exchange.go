package filter

import (
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
)

// Exchange is one request on a guarded route, and its response.
//
// Two kinds of call change it, each under mu: the host's events, and the completions of its tasks
// (store operations, computations, a relayed attempt, timers), which may outlive the client.
type Exchange struct {
	gate  *Gate
	route *policy.Route
	host  Host

	mu    sync.Mutex
	phase phase
	// queuedStep waits for the host to collect it, which causes queuedEvent. It is unset if that is noEvent.
	queuedStep  Step
	queuedEvent event
	// aborted is set after a panic, when no task's result may act on the request.
	aborted bool
	tasks   tasks

	request    request
	inspection inspection
	lookup     lookup
	attempt    attempt
	delivery   delivery
	// memory covers the request and a replay. The recorder has its own reservation.
	memory budget.Reservation

	report Report
	labels Labels
	// headerEdits backs Step.Set.
	headerEdits [4]httpmsg.Field
}

// NeedsPeer reports whether RequestHead.Peer must be set.
func (x *Exchange) NeedsPeer() bool { return hasSource(x.route.Scope, policy.PeerSource) }

// Resume collects the step for the direction that was pending.
func (x *Exchange) Resume() (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	return Step{Action: Idle}
}

// Close ends the host's part, and returns the final labels. It may be called again. An attempt that
// was not sent is released, one that was forwarded without a response becomes unknown, and a relayed one continues.
func (x *Exchange) Close() *Labels {
	func() {
		var step Step
		x.mu.Lock()
		defer x.endEvent(&step)
		x.close()
	}()
	return &x.labels
}

// Abort closes the exchange for a host that failed while it still held the request. The key is
// released even if the last step said to forward the request.
func (x *Exchange) Abort() {
	var step Step
	x.mu.Lock()
	defer x.endEvent(&step)
	if x.phase == phaseClosed {
		return
	}
	if x.attempt.transport == forwarded {
		x.attempt.transport = notSent
	}
	x.abort()
	x.close()
}

func (x *Exchange) close() {
	if x.phase == phaseClosed {
		return
	}
	x.phase.advance(eventClose)
	x.queuedEvent = noEvent
	x.tasks.cancel(&x.tasks.timer)
	if x.tasks.cancel(&x.tasks.watcher) {
		x.report.Outcome = InProgress
	}
	if x.isCanceled() {
		x.tasks.cancel(&x.tasks.computation)
	} else if x.isUnkeyedByHeader() && x.tasks.cancel(&x.tasks.computation) {
		x.report.Outcome = Unkeyed
	}
	x.tasks.cancel(&x.tasks.replayMemory)
	x.finalizeInterruptedAttempt()
}

// isCanceled reports whether the request can no longer be sent, so that it needs no claim.
func (x *Exchange) isCanceled() bool {
	return x.aborted || x.phase == phaseClosed && x.attempt.transport == notSent
}

// isUnkeyedByHeader is safe to call during a computation, which writes caller.unkeyed only for a key in the body.
func (x *Exchange) isUnkeyedByHeader() bool {
	return !x.route.HasKeySource(policy.BodySource) && x.inspection.caller.unkeyed
}

func (x *Exchange) isObserved() bool { return x.report.Mode == policy.Observe }

// queueStep leaves a step for the host to collect. The phase changes only then, so a request
// whose client disconnects first is known not to have been sent.
func (x *Exchange) queueStep(step Step) {
	switch {
	case x.phase == phaseClosed:
		return
	case step.Action == Reply:
		x.queuedEvent = eventRespond
	case step.Watch:
		x.queuedEvent = eventWatch
	default:
		x.queuedEvent = eventPassThrough
	}
	x.queuedStep = step
}

// deliverQueuedStep replaces step by the queued step, if there is one.
func (x *Exchange) deliverQueuedStep(step *Step) {
	if x.queuedEvent == noEvent {
		return
	}
	if x.queuedStep.Claimed && x.isPastSendDeadline() {
		// The key may have been released and run meanwhile. If not, Close releases it.
		x.rejectRequest(storeUnavailable.withDetail("this key's lease expired before the request was sent; nothing was sent to the service"))
	}
	queued := x.queuedEvent
	*step, x.queuedStep, x.queuedEvent = x.queuedStep, Step{}, noEvent
	if x.phase.holdsRequest() && step.Action == Continue {
		x.attempt.transport, x.request.awaitsHost = forwarded, len(x.request.body.Bytes()) > 0
	}
	x.phase.advance(queued)
}

// endEvent completes the step that an event returns, and unlocks. It must be deferred.
func (x *Exchange) endEvent(step *Step) {
	defer x.mu.Unlock()
	if cause := recover(); cause != nil {
		x.abortAfterPanic(cause)
		*step = x.currentStep()
	}
	x.deliverQueuedStep(step)
	x.finishIfIdle()
	if outcome := x.report.Outcome.String(); x.labels.Outcome != outcome || x.labels.Fingerprint != x.report.Fingerprint {
		x.labels.Outcome, x.labels.Fingerprint = outcome, x.report.Fingerprint
		step.Labels = &x.labels
	}
}

const (
	// timeoutMargin allows for large computations and a loaded machine.
	timeoutMargin = 10 * time.Second
	// maxPause is what a host is told about a wait for memory, which has no timeout of its own.
	maxPause = time.Hour
)

// currentStep is the step for an event that changes nothing.
func (x *Exchange) currentStep() Step {
	// A save can take a renewal in flight, the write, and two repeats against the claim's own value.
	maxSaveTime := 4*x.gate.config.StoreTimeout + timeoutMargin
	switch x.phase {
	case phaseReadingRequest:
		step := Step{Action: NeedBody, Limit: x.route.MaxRequestBytes}
		if x.tasks.timer != nil {
			step.Hold = expectContinueTimeout
		}
		return step
	case phaseDeciding:
		hold := x.route.Wait + 2*maxTakeovers*x.gate.config.StoreTimeout + timeoutMargin
		if x.usesRelay() {
			hold += x.route.Timeout + maxSaveTime
		}
		if x.route.Resolver != nil {
			hold += maxTakeovers * (2*maxLookupTimeout + maxSaveTime)
		}
		return Step{Action: Pending, Hold: hold}
	case phaseWatching:
		return Step{Action: Continue, Watch: true}
	case phasePaused:
		return Step{Action: Pending, Hold: maxPause, Limit: maxHeldResponse}
	case phaseHoldingResponse:
		return Step{Action: NeedBody, Limit: x.route.MaxResponseBytes}
	case phaseSaving:
		return Step{Action: Pending, Hold: maxSaveTime}
	}
	if x.attempt.transport == forwarded {
		return Step{Action: Continue}
	}
	// The request has a local response, so no more of it may pass.
	return Step{Action: Pending}
}

func (x *Exchange) abortAfterPanic(cause any) {
	guard.Log(x.gate.config.Log, cause)
	defer guard.Recover(x.gate.config.Log, nil)
	x.abort()
}

// abort ends the exchange after a panic. A held request is rejected, a forwarded response passes,
// and a streamed one is reset.
func (x *Exchange) abort() {
	x.report.Outcome, x.report.Error = Failed, internalError.name
	x.request.complete, x.aborted = true, true
	switch {
	case x.phase == phaseResponding:
	case x.attempt.transport == forwarded || x.isObserved():
		x.queueStep(Step{Action: Continue})
	default:
		x.queueStep(Step{Action: Reply, Response: InternalErrorResponse(x.request.protocol)})
	}
	x.finalizeInterruptedAttempt()
}
