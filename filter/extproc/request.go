package extproc

import (
	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/idemgate/idemgate/filter"
)

func (s *stream) handleRequestHeaders(headers *extprocv3.HttpHeaders, message *extprocv3.ProcessingRequest) error {
	head, ok := readRequestLine(headers.GetHeaders())
	if !ok {
		s.checker.report(hiddenHeaders)
		return errMalformed
	}
	s.request.started, s.request.ended, s.request.complete = true, headers.GetEndOfStream(), headers.GetEndOfStream()
	route := s.gate.Match(head.Method, head.Authority, head.Target)
	if route != nil {
		head.Headers = copyFields(headers.GetHeaders())
		s.protocol = filter.DetectProtocol(head.Headers)
		if head.Cluster, ok = readCluster(message); !ok {
			return s.rejectMisconfigured(noClusterAttributes)
		}
	}
	if head.Cluster == "" {
		// Ending the stream forwards the request and skips all later messages, even if overrides are disabled.
		s.finished = true
		return nil
	}
	s.exchange, head.BufferLimit = s.gate.Open(route, s), maxLocalResponseBytes
	s.wakeups = make(chan struct{}, 1)
	supportsDuplex := s.checkDuplexSupport(message)
	head.DropsTrailers = !supportsDuplex
	head.Parent.Traceparent = readTraceparent(s.rpc.Context())
	if s.exchange.NeedsPeer() {
		if head.Peer = readPeerIdentity(message); head.Peer == "" {
			s.checker.report(noPeerAttributes)
		}
	}
	s.request.length = head.Headers.ContentLength()

	step, err := s.waitForStep(s.exchange.RequestHeaders(head, s.request.ended))
	switch {
	case err != nil:
		return err
	case step.Action == filter.Reply:
		return s.sendLocalResponse(step.Response)
	case step.Action == filter.Continue:
		return s.forwardHeaders(step)
	case message.GetProtocolConfig().GetRequestBodyMode() == modev3.ProcessingMode_STREAMED:
		return s.rejectMisconfigured(bodyModes)
	case s.checker.isPeerBlocked(s.rpc.Context(), leakedRequest):
		return s.rejectMisconfigured(leakedRequest)
	}
	s.held, s.expectsWake = true, step.Hold > 0
	if supportsDuplex {
		return s.requestDuplexBody()
	}
	return s.requestBufferedBody(head.Headers, step.Limit)
}

func (s *stream) forwardHeaders(step filter.Step) error {
	if step.Watch && s.request.isOpen() {
		s.requestMode = modev3.ProcessingMode_STREAMED
	}
	reply := requestHeadersReply(newHeaderMutation(step.Remove, step.Set))
	reply.ModeOverride = newModeOverride(s.requestMode, modev3.ProcessingMode_NONE, step.Watch)
	return s.forward(step, reply)
}

func (s *stream) handleRequestBody(chunk []byte, end bool) error {
	s.request.ended = end
	switch {
	case s.held && s.isDuplex():
		return s.handleDuplexBody(chunk, end)
	case s.held:
		return s.handleBufferedBody(chunk, end)
	}
	if s.watched && !s.request.complete {
		s.request.complete = end
		if _, err := s.waitForStep(s.exchange.RequestBody(chunk, end)); err != nil {
			return err
		}
	}
	if s.isDuplex() {
		return s.send(duplexBodyReply(chunk, end))
	}
	return s.send(requestBodyReply(nil))
}

func (s *stream) handleRequestTrailers(trailers *extprocv3.HttpTrailers) error {
	s.request.ended = true
	switch {
	case s.held && s.isDuplex():
		return s.handleDuplexTrailers(trailers)
	case s.held:
		return s.handleTrailersWithoutBody(trailers)
	}
	if s.watched && !s.request.complete {
		s.request.complete = true
		if _, err := s.waitForStep(s.exchange.RequestTrailers(copyFields(trailers.GetTrailers()))); err != nil {
			return err
		}
	}
	return s.send(requestTrailersReply())
}

// forward lets Envoy forward the request.
func (s *stream) forward(step filter.Step, reply *extprocv3.ProcessingResponse) error {
	if step.Claimed && s.checker.isPeerBlocked(s.rpc.Context(), routerRetries) {
		s.exchange.Abort()
		return s.rejectMisconfigured(routerRetries)
	}
	s.forwarded, s.claimed = true, step.Claimed
	err := s.send(reply)
	if err != nil {
		s.exchange.Abort()
	}
	return err
}
