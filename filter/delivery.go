package filter

import (
	"errors"
	"io"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// streamChunkSize is the largest part of a streamed response, and the largest body that is sent in one step.
const streamChunkSize = 32 << 10

// delivery is the local response that the host is sending.
type delivery struct {
	response LocalResponse
	// hostIsWaiting is set when ReadResponseBody had nothing to return.
	hostIsWaiting bool

	// The rest is for a streamed replay. unread is sent first, and then what decoder yields.
	unread   []byte
	decoder  io.ReadCloser
	buffer   []byte
	trailers httpmsg.Headers
}

func (x *Exchange) respond(response LocalResponse) {
	if !response.Verbatim || x.report.Outcome == Hit {
		response.Headers = echoHeaders(response.Headers, x.request.head.Headers, x.route.EchoHeaders)
	}
	x.delivery.response = response
	x.queueStep(Step{Action: Reply, Response: &x.delivery.response})
}

// ReadResponseBody returns the next part of a LocalResponse that is streamed. A host applies
// backpressure by not calling it. After a part with End or Reset, only Close may follow.
func (x *Exchange) ReadResponseBody() (part BodyPart) {
	part.Reset = true // The result after a panic.
	x.mu.Lock()
	var step Step
	defer x.endEvent(&step)
	switch {
	case x.aborted || x.phase != phaseResponding:
	case x.attempt.transport == relayed:
		part = x.readRelayedBody()
	default:
		part = x.delivery.readReplayBody()
	}
	x.delivery.hostIsWaiting = len(part.Data) == 0 && !part.End && !part.Reset
	return part
}

func (d *delivery) readReplayBody() BodyPart {
	if len(d.unread) == 0 && d.decoder != nil && d.decodeChunk() != nil {
		return BodyPart{Reset: true}
	}
	size := min(len(d.unread), streamChunkSize)
	part := BodyPart{Data: d.unread[:size]}
	if d.unread = d.unread[size:]; len(d.unread) == 0 && d.decoder == nil {
		part.End, part.Trailers = true, d.trailers
	}
	return part
}

// decodeChunk fills unread from the decoder, and releases the decoder at the end of its input.
func (d *delivery) decodeChunk() error {
	size, err := 0, error(nil)
	// io.ReadFull would report both a short last chunk and truncated input as ErrUnexpectedEOF.
	for size < len(d.buffer) && err == nil {
		var n int
		n, err = d.decoder.Read(d.buffer[size:])
		size += n
	}
	d.unread = d.buffer[:size]
	if errors.Is(err, io.EOF) {
		d.release()
		return nil
	}
	return err
}

func (d *delivery) release() {
	if d.decoder != nil {
		d.decoder.Close()
		d.decoder = nil
	}
}
