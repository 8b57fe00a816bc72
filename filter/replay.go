package filter

import (
	"slices"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// replay responds to a true retry with the stored response.
func (x *Exchange) replay() {
	if x.isObserved() {
		x.report.Outcome = Hit
		x.forwardWithoutClaim(false)
		return
	}
	x.releaseRequestBody()
	record := x.inspection.record
	x.delivery.response.Response, x.delivery.unread = record.Response, record.Response.Body
	if !needsDecoding(record, x.request.head.Headers) {
		x.reserveReplayMemory()
		return
	}
	if p := newMemoryProblem(x.memory.Grow(streamChunkSize)); p != nil {
		x.rejectRequest(p)
		return
	}
	x.compute(false, func(x *Exchange) { x.delivery.startDecoding() }, (*Exchange).reserveReplayMemory)
}

// startDecoding decodes the first chunk of the response. If that fails, the response is sent as it
// is stored: the bytes are still the upstream's own, and their headers still name their coding.
func (d *delivery) startDecoding() {
	encoded := &d.response.Response
	var err error
	if d.decoder, err = newDecoder(encoded); err != nil {
		return
	}
	d.buffer = make([]byte, streamChunkSize)
	if d.decodeChunk() != nil {
		d.release()
		d.unread = encoded.Body
		return
	}
	encoded.Headers = removeCodingHeaders(encoded.Headers)
}

// reserveReplayMemory reserves what the host and a decoder will hold, and then sends the replay.
func (x *Exchange) reserveReplayMemory() {
	if x.aborted {
		return
	}
	d, bufferLimit := &x.delivery, max(x.request.head.BufferLimit, streamChunkSize)
	size := min(len(d.unread), bufferLimit)
	if d.decoder != nil {
		size = bufferLimit + decoderMemory(x.inspection.record.Response.Headers)
	}
	size -= smallResponseSize
	err := x.memory.Grow(size)
	switch {
	case err == nil:
		x.sendReplay()
	case x.phase != phaseClosed && !x.lookup.waitDeadline.IsZero():
		// The waiters on one key all get here at once, and take turns.
		x.waitForMemory(&x.tasks.replayMemory, &x.memory, size, (*Exchange).sendReplay)
		x.startTimer(max(x.remainingWait(), 0)+timeoutMargin/2, func(x *Exchange) {
			if x.tasks.cancel(&x.tasks.replayMemory) && !x.aborted {
				x.rejectRequest(newMemoryProblem(err))
			}
		})
	default:
		x.rejectRequest(newMemoryProblem(err))
	}
}

func (x *Exchange) sendReplay() {
	if x.aborted {
		return
	}
	d := &x.delivery
	x.report.Outcome = Hit
	response := LocalResponse{Response: d.response.Response, Verbatim: true, Details: "idemgate_replay"}
	if !x.lookup.waitDeadline.IsZero() {
		// Other waiters share the record, and so the spare capacity of its headers.
		response.Headers = slices.Clip(response.Headers)
	}
	response.Headers = append(response.Headers, httpmsg.Field{Name: httpmsg.HeaderReplayed, Value: "true"})
	response.Body = d.unread
	if d.decoder != nil || len(d.unread) > streamChunkSize {
		response.Streamed, response.Length = true, len(d.unread)
		if d.decoder != nil || len(response.Trailers) > 0 {
			response.Length = httpmsg.UnknownLength
		}
		d.trailers, response.Body, response.Trailers = response.Trailers, nil, nil
	}
	x.respond(response)
}
