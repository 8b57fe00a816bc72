package extproc

import (
	"net/http"

	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/idemgate/idemgate/filter"
)

func (s *stream) handleResponseHeaders(headers *extprocv3.HttpHeaders, message *extprocv3.ProcessingRequest) error {
	head, ok := readResponseHead(headers.GetHeaders(), message)
	if !ok {
		s.checker.report(hiddenHeaders)
		return errMalformed
	}
	end := headers.GetEndOfStream()
	s.response = direction{started: true, ended: end, complete: end, length: head.Headers.ContentLength()}
	if !s.forwarded {
		return s.handleResponseBeforeDecision(head)
	}
	step := filter.Step{}
	if s.watched {
		s.checkResponse(head)
		var err error
		first := s.exchange.ResponseHeaders(head, end)
		if step, err = s.waitForStep(first); err != nil {
			return err
		}
		step.Remove = first.Remove
	}
	// A mode chosen in this reply keeps the response's Content-Length. A BUFFERED response that overflows is lost.
	mode := modev3.ProcessingMode_STREAMED
	switch {
	case !s.watched || end:
		mode = modev3.ProcessingMode_NONE
	case step.Action == filter.NeedBody && 0 <= s.response.length && s.response.length <= minEnvoyBufferLimit:
		mode = modev3.ProcessingMode_BUFFERED
	}
	reply := responseHeadersReply(newHeaderMutation(step.Remove, step.Set))
	reply.ModeOverride = newModeOverride(s.requestMode, mode, true)
	return s.send(reply)
}

func (s *stream) checkResponse(head filter.ResponseHead) {
	if head.Local && head.Details == "" || head.Attempts < 0 && !head.Local {
		s.checker.report(noResponseAttributes)
	}
	if s.claimed && head.Attempts > 1 {
		s.checker.blockPeer(s.rpc.Context(), routerRetries)
	}
}

// handleResponseBeforeDecision handles a response to a request that the processor has not forwarded.
// Normally, that is an earlier filter's rejection, or Envoy's local reply while it reads the body.
func (s *stream) handleResponseBeforeDecision(head filter.ResponseHead) error {
	held := s.held
	s.held, s.finished = false, true
	s.close()
	fromUpstream := !head.Local || head.Details == "" && head.Status < http.StatusBadRequest
	switch {
	case held && s.marked && head.Status == http.StatusExpectationFailed:
		return s.rejectMisconfigured(noOverrides)
	case held && fromUpstream:
		s.checker.blockPeer(s.rpc.Context(), leakedRequest)
	case !head.Local:
		s.checker.report(noRequestHeaders)
	}
	return nil
}

func (s *stream) handleResponseBody(chunk []byte, end bool) error {
	s.response.ended = end
	s.response.size += len(chunk)
	step := filter.Step{}
	if s.watched && !s.response.complete {
		step = s.exchange.ResponseBody(chunk, end)
		s.response.complete = end
		if step.Action == filter.NeedBody && !end && s.response.size == s.response.length {
			// This chunk completes the response for the client, and Envoy may send nothing more before the reply.
			s.saveLabels(step)
			step, s.response.complete = s.exchange.ResponseBody(nil, true), true
		}
		var err error
		if step, err = s.waitForStep(step); err != nil {
			return err
		}
	}
	return s.send(responseBodyReply(newHeaderMutation(step.Remove, step.Set)))
}

func (s *stream) handleResponseTrailers(trailers *extprocv3.HttpTrailers) error {
	s.response.ended = true
	var edits *extprocv3.HeaderMutation
	if s.watched && !s.response.complete {
		s.response.complete = true
		step, err := s.waitForStep(s.exchange.ResponseTrailers(copyFields(trailers.GetTrailers())))
		if err != nil {
			return err
		}
		if step.EditsTrailers {
			edits = newHeaderMutation(step.Remove, step.Set)
		}
	}
	return s.send(responseTrailersReply(edits))
}
