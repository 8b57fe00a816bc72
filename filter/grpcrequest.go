package filter

import (
	"encoding/binary"
	"time"

	"github.com/idemgate/idemgate/policy"
)

const (
	// frameHeaderSize is the size of the flags and the length that precede a gRPC message.
	frameHeaderSize = 5
	// halfCloseTimeout is the wait for the end of a request after its message. A unary client sends both together.
	halfCloseTimeout = 3 * time.Second
)

// checkProtocol returns why a request cannot be guarded in its protocol, or nil. Before the body
// has been read, it also rejects a request whose key could be in a body that cannot be parsed.
func (x *Exchange) checkProtocol() *problem {
	r, c := &x.request, &x.inspection.caller
	switch {
	case c.unkeyed:
	case r.protocol == GRPCWeb || r.protocol == GRPCWebText:
		return protocolNotSupported.withDetail("a gRPC-Web call with a key is guarded only if Envoy's grpc_web filter comes before idemgate")
	case r.protocol == ConnectStreaming:
		return streamingNotSupported.withDetail("this is a Connect streaming call, and only unary calls can be replayed; send it without a key")
	case r.protocol == GRPC && r.head.DropsTrailers && (c.key != "" || r.complete):
		return protocolNotSupported.withDetail("this Envoy cannot replay a gRPC response for an external processor; " +
			"that needs Envoy 1.40.1 or later with its version among the request attributes, or the dynamic module")
	}
	return nil
}

// checkGRPCBody returns why the body so far is not that of a unary gRPC call, or nil.
func (x *Exchange) checkGRPCBody(end bool) *problem {
	if x.request.protocol != GRPC {
		return nil
	}
	body := x.request.body.Bytes()
	if p := checkUnaryFraming(body, end, x.route); p != nil {
		return p
	}
	if !end && x.phase == phaseReadingRequest && int64(len(body)) == readFrameSize(body) {
		// The client of a bidirectional stream may wait for a response before it sends more.
		x.startTimer(halfCloseTimeout, (*Exchange).onHalfCloseTimeout)
	}
	return nil
}

func (x *Exchange) onHalfCloseTimeout() {
	if x.tasks.timer != nil && !x.request.complete && x.phase == phaseReadingRequest {
		x.rejectIncomplete(newStreamingProblem("did not end within " + halfCloseTimeout.String() + " of its first message"))
	}
}

// readFrameSize returns the size of the first frame with its header, or of a header if that is incomplete.
func readFrameSize(body []byte) int64 {
	if len(body) < frameHeaderSize {
		return frameHeaderSize
	}
	return frameHeaderSize + int64(binary.BigEndian.Uint32(body[1:]))
}

func checkUnaryFraming(body []byte, end bool, route *policy.Route) *problem {
	switch size, frameSize := int64(len(body)), readFrameSize(body); {
	case size == 0 && end:
		return newStreamingProblem("has no message")
	case size > 0 && body[0] > 1:
		return bodyInvalid.withDetail("the gRPC frame's compression flag is neither 0 nor 1")
	case frameSize > int64(route.MaxRequestBytes):
		return newTooLargeProblem(route)
	case size > frameSize:
		return newStreamingProblem("continues after its first message")
	case size < frameSize && end:
		return bodyInvalid.withDetail("the gRPC frame is truncated")
	}
	return nil
}

func newStreamingProblem(cause string) *problem {
	return streamingNotSupported.withDetail("this gRPC request " + cause + ", and only unary calls can be replayed; send a streaming call without a key")
}
