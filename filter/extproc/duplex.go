package extproc

import (
	"slices"

	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"

	"github.com/idemgate/idemgate/filter"
)

// This file holds a request in full duplex. Envoy sends the body as it arrives and keeps no copy.
// The request headers have no reply until the decision, so that a streamed response can replace it.

const (
	minorVersionAttribute = "xds.node.user_agent_build_version.version.minor_number"
	patchVersionAttribute = "xds.node.user_agent_build_version.version.patch"
	// duplexMinorVersion is the first release of Envoy that accepts a mode override in a message of its own.
	duplexMinorVersion = 40
	// maxChunkBytes is the largest body chunk in one message to Envoy.
	maxChunkBytes = 32 << 10
)

// duplexOverride is read-only. It skips the response headers, so that a local reply such as a timeout
// ends the stream at once. Otherwise that reply would wait for the processor, and a streamed response could overwrite it.
var duplexOverride = &extprocv3.ProcessingResponse{
	ModeOverride: newModeOverride(modev3.ProcessingMode_FULL_DUPLEX_STREAMED, modev3.ProcessingMode_NONE, false),
}

// checkDuplexSupport decides by Envoy's version, because an older one treats duplexOverride as a
// protocol error. It excludes 1.40.0, which development builds without the feature also report.
func (s *stream) checkDuplexSupport(message *extprocv3.ProcessingRequest) bool {
	attributes := readAttributes(message)
	minor, patch := attributes[minorVersionAttribute], attributes[patchVersionAttribute]
	if minor == nil || patch == nil {
		s.checker.report(noVersionAttributes)
		return false
	}
	isSupported := minor.GetNumberValue() > duplexMinorVersion || minor.GetNumberValue() == duplexMinorVersion && patch.GetNumberValue() > 0
	return isSupported && message.GetProtocolConfig().GetRequestBodyMode() == modev3.ProcessingMode_NONE
}

func (s *stream) isDuplex() bool { return s.requestMode == modev3.ProcessingMode_FULL_DUPLEX_STREAMED }

func (s *stream) requestDuplexBody() error {
	s.requestMode = modev3.ProcessingMode_FULL_DUPLEX_STREAMED
	return s.rpc.Send(duplexOverride)
}

func (s *stream) handleDuplexBody(chunk []byte, end bool) error {
	s.request.complete = end
	step := s.exchange.RequestBody(chunk, end)
	if step.Action == filter.NeedBody {
		s.saveLabels(step)
		s.request.size += len(chunk)
		s.expectsWake = step.Hold > 0
		return nil
	}
	return s.decideDuplex(step, chunk, end)
}

func (s *stream) handleDuplexTrailers(trailers *extprocv3.HttpTrailers) error {
	s.request.complete = true
	err := s.decideDuplex(s.exchange.RequestTrailers(copyFields(trailers.GetTrailers())), nil, false)
	if err != nil || !s.forwarded {
		return err
	}
	return s.send(requestTrailersReply())
}

// decideDuplex waits for the exchange's decision, and performs it. lastChunk is passed separately
// from the earlier chunks, because the exchange does not keep a chunk that exceeds its limits.
func (s *stream) decideDuplex(step filter.Step, lastChunk []byte, end bool) error {
	s.held = false
	step, shouldForward, err := s.waitForDecision(step)
	if !shouldForward {
		return err
	}
	reply := requestHeadersReply(newHeaderMutation(step.Remove, step.Set))
	reply.ModeOverride = newModeOverride(s.requestMode, modev3.ProcessingMode_NONE, step.Watch)
	if err := s.forward(step, reply); err != nil || !s.forwarded {
		return err
	}
	// Send can block, so it must not run under the exchange's lock.
	var earlierChunks []byte
	s.exchange.TakeRequestBody(func(body []byte) { earlierChunks = slices.Clone(body[:s.request.size]) })
	for chunk := range slices.Chunk(earlierChunks, maxChunkBytes) {
		if err := s.send(duplexBodyReply(chunk, false)); err != nil {
			return err
		}
	}
	if len(lastChunk) == 0 && !end {
		return nil
	}
	return s.send(duplexBodyReply(lastChunk, end))
}
