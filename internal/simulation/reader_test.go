package simulation

import (
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const hostBufferLimit = 32 << 10

// bodyReader is a client that reads a streamed local response.
type bodyReader struct {
	*stream
	response filter.LocalResponse
	maxDelay time.Duration
	// isWaiting is set while only a wake leads to the next read.
	isWaiting bool
}

func (s *stream) startReader(response *filter.LocalResponse) {
	s.reader = &bodyReader{stream: s, response: *response, maxDelay: pickRandom(&s.sim.scheduler, time.Millisecond, lease)}
	s.replayed = response.Headers.Get(httpmsg.HeaderReplayed) == "true"
	s.sim.assertf(response.Body == nil && response.Verbatim, hostContract, "a streamed response has a body, or is an error")
	if s.replayed {
		s.sim.countEvent("a replay was streamed")
	} else {
		s.sim.countEvent("a relayed response was streamed")
	}
	s.reader.checkSavePrecedesEnd(false)
	s.reader.scheduleRead()
}

func (r *bodyReader) scheduleRead() {
	if !r.sim.isInjectingFaults() {
		r.maxDelay = time.Millisecond
	}
	r.scheduleEvent(r.sim.drawLogUniform(r.maxDelay/100, r.maxDelay), r.readPart)
}

func (r *bodyReader) onWake() {
	if r.isWaiting {
		r.readPart()
	}
}

func (r *bodyReader) readPart() {
	sim, part := r.sim, r.exchange.ReadResponseBody()
	r.response.Body, r.response.Trailers = append(r.response.Body, part.Data...), part.Trailers
	r.readSize, r.isWaiting = len(r.response.Body), false
	r.checkSavePrecedesEnd(part.End)
	switch {
	case part.Reset:
		sim.countEvent("a streamed response was reset")
		sim.assertf(r.attempt != nil && r.attempt.upstreamResult == responseTruncated || r.hasTruncatedLookup(), firstResponse, "the complete response to %s was reset", r.call)
		r.close()
	case part.End:
		sim.assertf(r.response.Length == httpmsg.UnknownLength || r.response.Length == r.readSize, hostContract,
			"a response with Length %d has %d bytes", r.response.Length, r.readSize)
		sim.checkLocalResponse(r.call, &r.response)
		r.close()
	case !r.isFinalRetry && sim.drawBool(sim.faultRates.disconnects/4):
		sim.countEvent("the client disconnected in mid-stream")
		r.close()
	case len(part.Data) == 0:
		r.isWaiting = true
	default:
		r.scheduleRead()
	}
}

func (r *bodyReader) checkSavePrecedesEnd(hasEnded bool) {
	if r.forwarding == claimed && (hasEnded || r.readSize == r.response.Length) {
		r.sim.assertf(r.saveTried, saveBeforeResponse, "%s received its complete response before a save was attempted", r.call)
	}
}
