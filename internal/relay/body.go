package relay

import (
	"errors"
	"io"
	"net/http/httputil"
	"time"

	"github.com/idemgate/idemgate/filter"
)

var errFraming = errors.New("the response's Content-Length or Transfer-Encoding is not valid")

// http1Body is a responseBody on an HTTP/1.1 connection.
type http1Body struct {
	conn  *conn
	frame framing
	// remaining counts down a declared length. chunks decodes a chunked body.
	remaining int
	chunks    io.Reader
	// reusable is set by finish if the connection can carry another request.
	reusable bool
}

func (b *http1Body) reset(conn *conn, frame framing) {
	*b = http1Body{conn: conn, frame: frame, remaining: frame.length}
	if frame.length == lengthChunked {
		b.chunks = httputil.NewChunkedReader(conn.decoder.in)
	}
}

func (b *http1Body) Read(buffer []byte) (int, error) {
	in := b.conn.decoder.in
	switch b.remaining {
	case 0:
		return 0, io.EOF
	case lengthInvalid:
		return 0, errFraming
	case lengthUntilClose:
		return in.Read(buffer)
	case lengthChunked:
		return b.chunks.Read(buffer)
	}
	size, err := in.Read(buffer[:min(len(buffer), b.remaining)])
	if b.remaining -= size; b.remaining == 0 {
		return size, io.EOF
	}
	return size, toUnexpectedEOF(err)
}

func (b *http1Body) isReady() bool { return b.remaining == 0 || b.conn.decoder.in.Buffered() > 0 }

func (b *http1Body) setTimeout(timeout time.Duration) {
	_ = b.conn.socket.SetReadDeadline(time.Now().Add(timeout)) // It fails only if closed, and then so does Read.
}

func (b *http1Body) interrupt() { b.setTimeout(-time.Second) }

func (b *http1Body) finish(part *filter.RelayPart, err error) error {
	if errors.Is(err, io.EOF) {
		if err = nil; b.frame.length == lengthChunked {
			part.Trailers, err = b.conn.decoder.readTrailers()
		}
	}
	writeErr := b.conn.stopWriting()
	if err == nil && b.frame.length == lengthUntilClose && isConnectionReset(writeErr) {
		// The writer consumed the reset that would have told the reader that the body is truncated.
		return writeErr
	}
	b.reusable = err == nil && writeErr == nil && b.conn.decoder.in.Buffered() == 0
	return err
}
