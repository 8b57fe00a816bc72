package filter

import (
	"slices"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// relayState is the state of a relayed attempt.
type relayState struct {
	// call is nil before the attempt is sent, and once it has ended.
	call   RelayCall
	paused bool
	// isReplay is set if the response is a resolver's.
	isReplay bool
	// failure is set if the attempt ended without a complete response.
	failure *problem
	// readOffset is how much of the recorder's body the host has read.
	readOffset int
}

// startRelay sends the first attempt itself, so that it outlives the client.
func (x *Exchange) startRelay(addedHeaders httpmsg.Headers) {
	request := x.newRelayRequest(addedHeaders)
	request.SendDeadline = x.sendDeadline()
	// Set first: if Send panics, the request may have been sent.
	x.attempt.transport = relayed
	x.attempt.relay.call = x.gate.config.Relay.Send(request, (*relayListener)(x))
	x.tasks.count++
	x.startTimer(x.route.Timeout, (*Exchange).onRelayTimeout)
}

func (x *Exchange) newRelayRequest(addedHeaders httpmsg.Headers) *RelayRequest {
	config, head := &x.gate.config, &x.request.head
	headers := make(httpmsg.Headers, 0, len(head.Headers)+len(addedHeaders)+1)
	for _, field := range head.Headers {
		if !slices.Contains(ownHeaders, field.Name) && !isDeadlineHeader(field.Name) {
			headers = append(headers, field)
		}
	}
	return &RelayRequest{
		Method: head.Method, Authority: head.Authority, Target: head.Target,
		Headers: config.Observer.Inject(x.report.Trace, head.Parent, append(headers, addedHeaders...)),
		Body:    x.request.body.Bytes(), Trailers: x.request.trailers, Timeout: x.route.Timeout + x.route.CompletionTimeout,
	}
}

// onRelayTimeout ends the wait of a client that has received nothing yet. The attempt continues.
func (x *Exchange) onRelayTimeout() {
	if x.attempt.relay.call != nil && x.phase == phaseDeciding && x.queuedEvent == noEvent && !x.aborted {
		p := upstreamTimeout.withDetail("the service did not respond within " + x.route.Timeout.String() +
			"; the attempt continues, so send this request again with the same key to get its response")
		x.report.Error = p.name
		x.respond(p.newResponse(&x.inspection.caller, x.request.protocol))
	}
}

// relayListener is the exchange as a RelayListener.
type relayListener Exchange

func (l *relayListener) OnResponse(part *RelayPart) (wantsMore bool) {
	x := (*Exchange)(l)
	x.mu.Lock()
	defer x.endCallback()
	r := &x.attempt.recorder
	if part.End {
		x.endRelay()
	}
	if part.Status != 0 {
		details := part.Headers.Get(httpmsg.HeaderLocalReply)
		x.recordHead(&ResponseHead{Status: part.Status, Headers: part.Headers, Local: details != "", Details: details, Attempts: 1})
	}
	if r.append(part.Data); part.End {
		x.recordEnd(part.Trailers)
	}
	if !r.isRecording() {
		x.setAttemptResult(r.result)
	}
	x.deliverRelayedResponse()
	wantsMore = part.End || x.canReadRelay()
	x.attempt.relay.paused = !wantsMore
	return wantsMore
}

func (l *relayListener) OnFailure(failure RelayFailure, err error) {
	x := (*Exchange)(l)
	x.mu.Lock()
	defer x.endCallback()
	x.endRelay()
	a := &x.attempt
	if a.result != NoAttempt && !x.hasReader() {
		// The exchange canceled the call itself, or nothing depends on it any more.
		return
	}
	x.gate.logRateLimited("a relayed attempt failed", x.route, err)
	result := ResultUnknown
	switch failure {
	case RelayNotSent:
		result, a.relay.failure = ResultReleased, serviceUnreachable.withDetail("the service could not be reached; nothing was sent to it")
	case RelayReset:
		a.relay.failure = upstreamReset.withDetail("the connection to the service failed; the request may or may not have run")
	case RelayTimeout:
		a.relay.failure = upstreamTimeout.withDetail("the service did not respond in time; the request may or may not have run")
	case RelayTruncated:
		result, a.relay.failure = a.classifyTruncated(ResultNotStored), newTruncatedProblem(a.recorder.response.Status)
		if a.relay.isReplay {
			// The next lookup can return the complete response.
			result = ResultUnknown
		}
	}
	if !x.aborted {
		x.report.Error = a.relay.failure.name
	}
	x.setAttemptResult(result)
	x.deliverRelayedResponse()
}

func (x *Exchange) endRelay() {
	x.tasks.count--
	x.attempt.relay.call = nil
	x.tasks.cancel(&x.tasks.timer)
	x.tasks.cancel(&x.tasks.responseMemory)
	x.releaseRequestBody()
}

// hasReader reports whether a client may still receive the relayed response.
func (x *Exchange) hasReader() bool { return x.phase != phaseClosed && !x.aborted }

// canReadRelay reports whether more of the response may be read now. It cancels a call whose response has no use.
func (x *Exchange) canReadRelay() bool {
	r := &x.attempt.recorder
	switch {
	case r.isRecording():
		// The recording never waits for the client.
	case !x.hasReader():
		x.attempt.relay.call.Cancel()
		return false
	case len(r.response.Body) >= relayWindow:
		return false
	}
	// A small response is held whole under Step.Hold, so it never waits for memory, as when it is forwarded.
	return r.isSmall() || x.reserveResponseMemory((*Exchange).resumeRelay)
}

// resumeRelay ends a pause whose cause no longer holds.
func (x *Exchange) resumeRelay() {
	if relay := &x.attempt.relay; relay.call != nil && relay.paused && x.canReadRelay() {
		relay.paused = false
		relay.call.Resume()
	}
}

// detachRelay continues a relayed attempt without its client, for as long as its response can be stored.
func (x *Exchange) detachRelay() {
	a := &x.attempt
	if x.aborted && a.recorder.isRecording() {
		// The panic may have cost the recorder a chunk.
		a.recorder.stopRecording(ResultNotStored)
	}
	switch {
	case a.recorder.isStarted() && !a.recorder.isRecording():
		x.setAttemptResult(a.recorder.result)
		if a.relay.call != nil {
			a.relay.call.Cancel()
		}
	case a.relay.call == nil:
		x.setAttemptResult(ResultUnknown)
	default:
		// The relay's own timeout restarts with each part, so it would not end an endless stream.
		x.tasks.cancel(&x.tasks.timer)
		x.startTimer(x.route.Timeout+x.route.CompletionTimeout, func(x *Exchange) {
			if call := x.attempt.relay.call; call != nil {
				call.Cancel()
			}
		})
	}
}

// deliverRelayedResponse gives the host the response, once the client may see its beginning.
func (x *Exchange) deliverRelayedResponse() {
	a, r := &x.attempt, &x.attempt.recorder
	hasEnded := a.relay.call == nil
	if x.phase != phaseDeciding || x.queuedEvent != noEvent || x.aborted || a.state == attemptWriting || !hasEnded && (r.isSmall() || x.isSmallGRPCResponse()) {
		return
	}
	var response LocalResponse
	if a.relay.failure != nil {
		response = a.relay.failure.newResponse(&x.inspection.caller, x.request.protocol)
	} else {
		response = LocalResponse{Response: r.response, Verbatim: true}
		response.Headers = x.selectRelayedHeaders()
		if !hasEnded || len(r.response.Body) > streamChunkSize {
			response.Body, response.Trailers, response.Streamed, response.Length = nil, nil, true, r.length
		}
	}
	if a.result == ResultReleased {
		response.Headers = append(response.Headers, newRefusedHeader(x.request.head.Headers))
	}
	x.respond(response)
}

// selectRelayedHeaders returns the headers of the relayed response that the client receives.
func (x *Exchange) selectRelayedHeaders() httpmsg.Headers {
	a := &x.attempt
	if a.relay.isReplay {
		return append(selectReplayableHeaders(a.recorder.response.Headers, x.route.ReplayCookies), httpmsg.Field{Name: httpmsg.HeaderReplayed, Value: "true"})
	}
	return slices.DeleteFunc(slices.Clone(a.recorder.response.Headers), func(field httpmsg.Field) bool {
		switch field.Name {
		case httpmsg.HeaderRefused:
			return a.result == ResultReleased
		case httpmsg.HeaderOutcome:
			return !x.request.keepsOutcomeHeader()
		}
		return field.Name == "content-length" || field.Name == httpmsg.HeaderLocalReply
	})
}

// readRelayedBody returns the next part of a streamed, relayed response.
func (x *Exchange) readRelayedBody() BodyPart {
	a, r, relay := &x.attempt, &x.attempt.recorder, &x.attempt.relay
	if relay.readOffset == len(r.response.Body) && a.state != attemptOpen {
		// The store has its own copy or needs none, and the host has finished with the previous part.
		r.response.Body, relay.readOffset = r.response.Body[:0], 0
		x.resumeRelay()
	}
	available, mayEnd := r.response.Body[relay.readOffset:], a.state == attemptWritten
	if !mayEnd && r.isBodyComplete() && len(available) > 0 {
		// The last byte would complete the response for the client before the save.
		available = available[:len(available)-1]
	}
	part := BodyPart{Data: available[:min(len(available), streamChunkSize)]}
	relay.readOffset += len(part.Data)
	switch {
	case !mayEnd || relay.call != nil || relay.readOffset < len(r.response.Body):
	case relay.failure == nil:
		part.End, part.Trailers = true, r.response.Trailers
	case len(part.Data) == 0:
		part.Reset = true
	}
	return part
}
