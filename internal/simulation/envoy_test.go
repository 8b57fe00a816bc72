package simulation

import (
	"slices"
	"strconv"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// stream simulates Envoy and a host for one call. Events continue to arrive while a direction is paused.
type stream struct {
	*call
	sim      *simulator
	exchange *filter.Exchange
	headers  httpmsg.Headers

	requestEnded, forwarded bool
	// watched is false once the exchange needs no more events. If deliversAllEvents is set, the host delivers them anyway.
	watched, deliversAllEvents bool
	// pauseCount counts the pauses so far. isPending is true during one.
	pauseCount int
	isPending  bool

	// received is the upstream's response so far. ended is true when it is complete, and headersSent when the client has its
	// headers.
	received           httpmsg.Response
	ended, headersSent bool
	// isThrottled is set while Envoy does not read from the upstream. deferredDelivery then runs when it reads again.
	isThrottled      bool
	deferredDelivery func()

	// reader is set once a streamed local response has begun.
	reader *bodyReader
}

func (sim *simulator) acceptCall(c *call) {
	c.startTime, c.policy = sim.now, c.replica.policy
	target, headers, body := sim.encodeRequest(c)
	sim.tracef("arrives: %+v %s, %d bytes", c.intent, c.defect, len(body))
	s := &stream{call: c, sim: sim, headers: slices.Clone(headers), watched: true, deliversAllEvents: sim.drawBool(0.3)}
	route := *c.replica.gate.Match("POST", "api.example.com", target)
	route.Name = c.formatRouteName()
	s.exchange = c.replica.gate.Open(&route, s)
	head := filter.RequestHead{Method: "POST", Authority: "api.example.com", Target: target, Headers: headers, BufferLimit: hostBufferLimit}
	s.applyRequestStep(s.exchange.RequestHeaders(head, false))

	var trailers httpmsg.Headers
	if sim.drawBool(0.1) {
		trailers = httpmsg.Headers{{Name: "checksum", Value: "1"}}
	}
	s.deliverChunks(body, trailers, func(chunk []byte, trailers httpmsg.Headers, end bool) {
		s.requestEnded = end
		switch {
		case s.reader != nil:
		case !s.watched && !s.deliversAllEvents:
			s.sendUpstream()
		case trailers != nil:
			s.applyRequestStep(s.exchange.RequestTrailers(trailers))
		default:
			s.applyRequestStep(s.exchange.RequestBody(chunk, end))
		}
	})
	if !c.isFinalRetry && sim.drawBool(sim.faultRates.disconnects) {
		s.scheduleEvent(sim.drawLogUniform(20*time.Microsecond, 2*lease), s.interrupt)
	}
}

func (s *stream) scheduleEvent(delay time.Duration, run func()) {
	s.sim.scheduleAfter(delay, s.replica, func() {
		if !s.closed {
			run()
			s.replica.checkBudget()
		}
	})
}

// deliverChunks delivers body in chunks. The end of stream comes with the last chunk, separately, or as trailers.
func (s *stream) deliverChunks(body []byte, trailers httpmsg.Headers, deliver func(chunk []byte, trailers httpmsg.Headers, end bool)) {
	sim := s.sim
	s.scheduleEvent(sim.drawLogUniform(10*time.Microsecond, 100*time.Millisecond), func() {
		if s.isThrottled {
			s.deferredDelivery = func() { s.deliverChunks(body, trailers, deliver) }
			return
		}
		size := len(body)
		if size == 0 {
			deliver(nil, trailers, true)
			return
		}
		if sim.drawBool(0.4) {
			size = 1 + sim.random.IntN(size)
		}
		end := size == len(body) && trailers == nil && sim.drawBool(0.7)
		chunk := slices.Clone(body[:size])
		deliver(chunk, nil, end)
		clear(chunk) // Envoy reuses its buffers.
		if !end {
			s.deliverChunks(body[size:], trailers, deliver)
		}
	})
}

// Wake implements filter.Host.
func (s *stream) Wake() {
	sim := s.sim
	if sim.injectedFault == wakeIsLost && sim.drawBool(0.1) {
		return
	}
	if s.record != nil && s.forwarding == unsent {
		sim.maybePauseHolder(s.call)
	}
	s.scheduleEvent(sim.drawLogUniform(time.Microsecond, 20*time.Millisecond), func() {
		if s.reader != nil {
			s.reader.onWake()
			return
		}
		switch step := s.exchange.Resume(); {
		case step.Action == filter.Idle:
		case s.forwarded:
			s.applyResponseStep(step)
		default:
			s.applyRequestStep(step)
		}
	})
}

func (s *stream) onPause(step filter.Step) {
	sim := s.sim
	sim.assertf(!s.policy.observe && s.policy.percent > 0 && s.forwarding != observed, observeIsPassive, "%s was paused", s.call)
	if step.Action == filter.Pending && step.Limit > 0 {
		// A wait for memory has no timeout; checkLeaks detects one that never ends.
		sim.countEvent("a forwarded response paused")
		sim.assertf(sim.faultRates.lowMemory, pauseEnds, "%s was paused with memory available", s.call)
		s.isThrottled = sim.drawBool(0.6)
		return
	}
	if step.Action != filter.Pending || s.isPending {
		return
	}
	s.isPending = true
	s.pauseCount++
	pauseIndex := s.pauseCount
	s.scheduleEvent(step.Hold, func() {
		sim.assertf(!s.isPending || s.pauseCount != pauseIndex || s.wasPaused(), pauseEnds, "%s is still paused after %s", s.call, step.Hold)
	})
}

func (s *stream) applyRequestStep(step filter.Step) {
	sim := s.sim
	switch {
	case s.forwarded:
		sim.assertf(step.Action == filter.Continue && step.Set == nil && step.Remove == nil, hostContract, "a forwarded request got %+v", step)
		s.watched = s.watched && step.Watch
	case step.Action == filter.Reply:
		sim.checkMode(s.call, true)
		if s.isPending = false; step.Response.Streamed {
			s.startReader(step.Response)
			return
		}
		sim.checkLocalResponse(s.call, step.Response)
		s.close()
	case step.Action == filter.Continue:
		s.isPending, s.forwarded, s.watched = false, true, step.Watch
		s.forwarding = sim.classifyForwarding(s.call, step)
		s.exchange.TakeRequestBody(func([]byte) {})
		s.headers = slices.DeleteFunc(s.headers, func(field httpmsg.Field) bool { return slices.Contains(step.Remove, field.Name) })
		s.headers = append(s.headers, step.Set...)
	default:
		sim.assertf(step.Action == filter.Pending || step.Action == filter.NeedBody && !s.requestEnded, pauseEnds, "a complete request got %+v", step)
		s.onPause(step)
	}
	s.sendUpstream()
}

func (s *stream) sendUpstream() {
	if !s.forwarded || !s.requestEnded || s.attempt != nil {
		return
	}
	r := s.sim.simulateUpstream(s.call, s.headers, false)
	s.scheduleEvent(r.latency, func() {
		head := filter.ResponseHead{Status: r.response.Status, Headers: slices.Clone(r.response.Headers), Attempts: r.attempts}
		head.Local, head.Details = r.localReplyDetails != "", r.localReplyDetails
		if s.sim.injectedFault == hostHidesLocalReplies {
			head.Local = false
		}
		s.received.Status, s.received.Headers = head.Status, head.Headers
		s.ended = r.response.Body == nil && s.sim.drawBool(0.7)
		s.deliverResponseEvent(func() filter.Step { return s.exchange.ResponseHeaders(head, s.ended) })
		if !s.ended {
			s.deliverChunks(r.response.Body, r.response.Trailers, s.onResponseChunk)
		}
	})
}

func (s *stream) onResponseChunk(chunk []byte, trailers httpmsg.Headers, end bool) {
	s.received.Body, s.received.Trailers = append(s.received.Body, chunk...), trailers
	if s.attempt.upstreamResult == responseTruncated && len(s.received.Body) == len(s.attempt.response.Body) {
		s.close()
		return
	}
	s.ended = end
	s.deliverResponseEvent(func() filter.Step {
		if trailers != nil {
			return s.exchange.ResponseTrailers(trailers)
		}
		return s.exchange.ResponseBody(chunk, end)
	})
}

func (s *stream) deliverResponseEvent(pass func() filter.Step) {
	if s.ended || s.attempt.executionCount == 0 {
		s.expectedState = s.attempt.expectedState()
	}
	step := filter.Step{Action: filter.Continue}
	if s.watched || s.deliversAllEvents {
		step = pass()
	}
	if s.sim.injectedFault == hostIgnoresPauses {
		step.Action = filter.Continue
	}
	s.applyResponseStep(step)
}

func (s *stream) applyResponseStep(step filter.Step) {
	sim := s.sim
	if step.Action != filter.Continue {
		sim.assertf(step.Action == filter.Pending || step.Action == filter.NeedBody && !s.ended, pauseEnds, "a response got %+v", step)
		s.onPause(step)
		return
	}
	sim.assertf(step.Set == nil && step.Remove == nil || !s.headersSent && s.forwarding == claimed, hostContract, "a response's headers were edited too late, or unclaimed")
	if step.Set.Get(httpmsg.HeaderRefused) != "" {
		sim.assertf(s.attempt.executionCount == 0, validRejection, "%s was executed, but its response has Idemgate-Refused", s.call)
	}
	s.isPending, s.headersSent, s.watched = false, true, s.watched && step.Watch
	if s.isThrottled = false; s.deferredDelivery != nil {
		s.deferredDelivery()
		s.deferredDelivery = nil
	}
	if s.ended || s.received.Status == 204 || s.received.Headers.Get("content-length") == strconv.Itoa(len(s.received.Body)) {
		sim.tracef("the client has the complete %d", s.received.Status)
		sim.assertf(s.forwarding != claimed || s.saveTried, saveBeforeResponse, "%s received its complete response before a save was attempted", s.call)
	}
	if s.ended {
		s.close()
	}
}

// interrupt ends the stream early, with a client disconnect or Envoy's idle timeout.
func (s *stream) interrupt() {
	sim := s.sim
	if s.received.Status != 0 || s.reader != nil || sim.drawBool(0.7) {
		sim.countEvent("the client disconnected")
		s.close()
		return
	}
	sim.countEvent("Envoy sent a local reply")
	head := filter.ResponseHead{Status: 408, Local: true, Details: "stream_idle_timeout"}
	if s.forwarded {
		head.Attempts = 1
	}
	s.closed = true
	step := s.exchange.ResponseHeaders(head, true)
	sim.assertf(s.forwarded || step.Action == filter.Continue, hostContract, "Envoy's reply to a paused request got %+v", step)
	s.close()
}

func (s *stream) close() {
	s.closed = true
	if s.sim.injectedFault != hostOmitsClose {
		s.exchange.Close()
	}
	if s.deliversAllEvents && s.sim.injectedFault != hostOmitsClose {
		s.exchange.Close()
	}
	s.sim.scheduleRetry(s.call)
}
