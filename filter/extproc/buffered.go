package extproc

import (
	"slices"

	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// This file holds a request for an Envoy that cannot switch to full duplex. Envoy buffers the body, and sends it in one message.

// undecided is on a request for as long as Envoy should hold it. If Envoy forwards it regardless,
// having ignored an override or failed open, most servers respond with 417 and run nothing (RFC 9110, section 10.1.1).
var undecided = httpmsg.Headers{{Name: "expect", Value: "idemgate-decision"}}

// requestBufferedBody replies to the request headers. maxSize is the largest body that the exchange accepts.
func (s *stream) requestBufferedBody(headers httpmsg.Headers, maxSize int) error {
	// Envoy and then gRPC buffer the whole body before the exchange receives any of it.
	size := s.request.length
	if size < 0 {
		size = maxSize
	}
	switch step := s.exchange.ReserveHostBuffer(size); step.Action {
	case filter.Reply:
		s.saveLabels(step)
		return s.sendLocalResponse(step.Response)
	case filter.Continue:
		s.saveLabels(step)
		s.held, s.expectsWake, s.watched = false, false, step.Watch
		return s.forwardHeaders(step)
	}
	_, expectCount := headers.Find(undecided[0].Name)
	_, trailerCount := headers.Find("trailer")
	s.marked, s.trailersAnnounced = expectCount == 0, trailerCount > 0

	// BUFFERED can stall on an oversized body. But before trailers, only that mode distinguishes
	// a complete body of unknown length from one that filled the buffer.
	s.requestMode = modev3.ProcessingMode_BUFFERED_PARTIAL
	if s.trailersAnnounced && s.request.length < 0 {
		s.requestMode = modev3.ProcessingMode_BUFFERED
	}
	reply := requestHeadersReply(nil)
	if s.marked {
		reply = requestHeadersReply(markUndecided)
	}
	reply.ModeOverride = newModeOverride(s.requestMode, modev3.ProcessingMode_NONE, true)
	return s.send(reply)
}

// isCompleteBeforeTrailers distinguishes a complete body whose trailers follow from one that filled Envoy's buffer. The
// length alone does not: if the last piece filled it, Envoy 1.38 and later never end the request.
func (s *stream) isCompleteBeforeTrailers(size int) bool {
	return s.requestMode == modev3.ProcessingMode_BUFFERED ||
		size == s.request.length && (s.trailersAnnounced || size <= minEnvoyBufferLimit)
}

// handleBufferedBody must decide: Envoy forwards the request on this reply, without waiting for one about trailers.
func (s *stream) handleBufferedBody(body []byte, end bool) error {
	isComplete := end || s.isCompleteBeforeTrailers(len(body))
	s.held, s.request.complete = false, isComplete
	s.exchange.ReleaseHostBuffer()
	step := s.exchange.RequestBody(body, isComplete)
	if step.Action == filter.NeedBody {
		s.saveLabels(step)
		s.checker.report(smallBuffer)
		step = s.exchange.RequestBody(make([]byte, step.Limit+1), false)
	}
	step, shouldForward, err := s.waitForDecision(step)
	if !shouldForward {
		return err
	}
	s.exchange.TakeRequestBody(func([]byte) {}) // Envoy has its own copy.
	edits := newHeaderMutation(step.Remove, step.Set)
	if s.marked {
		if edits == nil {
			edits = &extprocv3.HeaderMutation{}
		}
		edits.RemoveHeaders = append(slices.Clip(edits.RemoveHeaders), undecided[0].Name)
	}
	return s.forward(step, requestBodyReply(edits))
}

// handleTrailersWithoutBody handles a request with trailers and no body. It can be rejected, replayed or relayed, but
// not forwarded, since a reply to trailers cannot edit the headers.
func (s *stream) handleTrailersWithoutBody(trailers *extprocv3.HttpTrailers) error {
	s.held, s.request.complete = false, true
	step, err := s.waitForStep(s.exchange.RequestTrailers(copyFields(trailers.GetTrailers())))
	if err != nil {
		return err
	}
	if step.Action == filter.Reply {
		return s.sendLocalResponse(step.Response)
	}
	s.exchange.Abort()
	return s.rejectMisconfigured(trailersAlone)
}
