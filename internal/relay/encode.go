package relay

import (
	"errors"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxRetainedBuffer is the largest scratch buffer that outlives the attempt that needed it.
const maxRetainedBuffer = 8 << 10

var (
	errRequestLine  = errors.New("the request's method, target or authority is not valid")
	errRequestField = errors.New("a header or trailer of the request is not valid")
)

// message is a request on the wire: what precedes the body, the body, and what follows it.
type message [3][]byte

func (m *message) size() int { return len(m[0]) + len(m[1]) + len(m[2]) }

// skip returns all but the first n bytes.
func (m *message) skip(n int) net.Buffers {
	var rest net.Buffers
	for _, part := range m {
		skipped := min(n, len(part))
		n -= skipped
		if skipped < len(part) {
			rest = append(rest, part[skipped:])
		}
	}
	return rest
}

type encoder struct {
	buffer []byte
}

// encode frames a request. The message is valid until the next call.
func (e *encoder) encode(r *filter.RelayRequest) (message, error) {
	if err := checkRequest(r); err != nil {
		return message{}, err
	}
	b := append(e.buffer[:0], r.Method...)
	b = append(append(b, ' '), r.Target...)
	b = append(append(b, " HTTP/1.1\r\nhost: "...), r.Authority...)
	b = appendFields(append(b, "\r\n"...), r.Headers)
	b = appendFraming(b, r)
	head := len(b)
	if len(r.Trailers) > 0 {
		if len(r.Body) > 0 {
			b = append(b, "\r\n"...)
		}
		b = append(appendFields(append(b, "0\r\n"...), r.Trailers), "\r\n"...)
	}
	if cap(b) <= maxRetainedBuffer {
		e.buffer = b
	}
	return message{b[:head], r.Body, b[head:]}, nil
}

// appendFraming ends the headers. A request with trailers goes as one chunk.
func appendFraming(b []byte, r *filter.RelayRequest) []byte {
	size := int64(len(r.Body))
	if len(r.Trailers) > 0 {
		b = append(b, "transfer-encoding: chunked\r\n\r\n"...)
		if size > 0 {
			b = append(strconv.AppendInt(b, size, 16), "\r\n"...)
		}
		return b
	}
	if size > 0 || expectsBody(r.Method) || r.Headers.Get("content-length") != "" {
		b = append(strconv.AppendInt(append(b, "content-length: "...), size, 10), "\r\n"...)
	}
	return append(b, "\r\n"...)
}

func expectsBody(method string) bool {
	return method == http.MethodPost || method == http.MethodPut || method == http.MethodPatch
}

// isRelayedField keeps headers that Connection names: Envoy has removed the client's own, and a client
// must not be able to remove one that a filter set afterwards. Like Envoy, it keeps "te: trailers", which gRPC needs.
func isRelayedField(f httpmsg.Field) bool {
	return f.Name != "host" && f.Name != "content-length" && !httpmsg.IsHopByHop(f.Name) || f.Name == "te" && f.Value == "trailers"
}

func appendFields(b []byte, fields httpmsg.Headers) []byte {
	for _, f := range fields {
		if !isRelayedField(f) {
			continue
		}
		b = append(append(b, f.Name...), ": "...)
		b = append(append(b, f.Value...), "\r\n"...)
	}
	return b
}

func checkRequest(r *filter.RelayRequest) error {
	if !httpguts.ValidHeaderFieldName(r.Method) || r.Target == "" || !isVisible(r.Target) || !isVisible(r.Authority) {
		return errRequestLine
	}
	if !areValidFields(r.Headers) || !areValidFields(r.Trailers) {
		return errRequestField
	}
	return nil
}

// areValidFields also requires lower case, or a second Content-Length could pass isRelayedField.
func areValidFields(fields httpmsg.Headers) bool {
	for _, f := range fields {
		if !isLowerToken(f.Name) || !httpguts.ValidHeaderFieldValue(f.Value) {
			return false
		}
	}
	return true
}

func isLowerToken(s string) bool {
	for i := range len(s) {
		if c := s[i]; !httpguts.IsTokenRune(rune(c)) || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return s != ""
}

// isVisible reports whether s is free of spaces and control characters.
func isVisible(s string) bool {
	for i := range len(s) {
		if s[i] <= ' ' || s[i] == 0x7f {
			return false
		}
	}
	return true
}
