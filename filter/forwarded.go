package filter

import (
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// ResponseHeaders starts the response to a request that Envoy forwarded, or that Envoy rejected itself.
func (x *Exchange) ResponseHeaders(head ResponseHead, end bool) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	if x.attempt.transport != forwarded {
		// Envoy has responded to a request that was still held, so it will never forward it.
		x.close()
		return Step{Action: Continue}
	}
	r := &x.attempt.recorder
	if x.phase != phaseWatching || r.isStarted() || x.isUnkeyedByHeader() {
		return x.currentResponseStep()
	}
	x.recordHead(&head)
	if end {
		x.recordEnd(nil)
	}
	x.updateForwardedResponse(r.isSmall())
	step = x.currentResponseStep()
	if _, count := head.Headers.Find(httpmsg.HeaderOutcome); count > 0 && !x.isObserved() && !x.request.keepsOutcomeHeader() {
		step.Remove = outcomeHeaders
	}
	return step
}

// ResponseBody passes a chunk of the body, which is copied.
func (x *Exchange) ResponseBody(chunk []byte, end bool) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	if r := x.activeRecorder(); r != nil {
		if r.size+len(chunk) > r.maxSize {
			r.stopRecording(ResultNotStored)
		} else if r.append(chunk); end {
			x.recordEnd(nil)
		}
		x.updateForwardedResponse(r.isSmall() || r.isBodyComplete())
	}
	return x.currentResponseStep()
}

// ResponseTrailers ends the response.
func (x *Exchange) ResponseTrailers(trailers httpmsg.Headers) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	if r := x.activeRecorder(); r != nil {
		x.recordEnd(trailers)
		x.updateForwardedResponse(true)
	}
	return x.currentResponseStep()
}

// activeRecorder returns the recorder if it needs the event that has arrived, or nil.
func (x *Exchange) activeRecorder() *recorder {
	if x.phase == phasePaused && x.queuedEvent == eventWatch {
		// The step for this event supersedes the one that ends the pause.
		x.deliverQueuedStep(&Step{})
	}
	if r := &x.attempt.recorder; x.phase.recordsResponse() && r.isRecording() && !x.aborted {
		return r
	}
	return nil
}

// updateForwardedResponse selects the phase after the recorder has received an event.
// completesResponse says that the client must not receive that event before the save.
func (x *Exchange) updateForwardedResponse(completesResponse bool) {
	r := &x.attempt.recorder
	if x.isObserved() && r.isRecording() && !r.reserve() {
		// An observed response is never delayed.
		r.stopRecording(ResultNotStored)
	}
	switch {
	case !r.isRecording():
		x.tasks.cancel(&x.tasks.responseMemory)
		if x.attempt.claim != nil && !x.isObserved() {
			x.phase.advance(eventSave)
		}
		x.setAttemptResult(r.result)
	case x.isObserved():
	case completesResponse:
		x.phase.advance(eventHoldResponse)
	case x.phase == phaseWatching && !x.reserveResponseMemory((*Exchange).resumeForwardedResponse):
		x.phase.advance(eventPause)
	}
}

func (x *Exchange) resumeForwardedResponse() {
	if x.phase == phasePaused && !x.aborted {
		x.queueStep(Step{Action: Continue, Watch: true})
	}
}

func (x *Exchange) currentResponseStep() Step {
	if x.phase == phaseClosed || x.phase == phaseResponding {
		return Step{Action: Continue}
	}
	return x.currentStep()
}
