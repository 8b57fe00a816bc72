package relay

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http2"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	// streamWindowSize bounds what net/http buffers of a paused response.
	streamWindowSize = 64 << 10
	// connectionWindowSize is large enough that paused streams cannot block the others.
	connectionWindowSize = maxAttempts * streamWindowSize
	// http2IdleTimeout can be long, since a server announces with GOAWAY that it closes a connection.
	http2IdleTimeout = time.Minute
)

// http2Pool runs HTTP/2 attempts. It uses http.ClientConn, because http.Transport resends requests.
type http2Pool struct {
	options *Options

	mu           sync.Mutex
	conns        []*http.ClientConn
	attemptCount int
	closed       bool
	// dialMu lets a burst of attempts share one new connection.
	dialMu sync.Mutex
}

func (p *http2Pool) start(c *call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.closed:
		return errClosed
	case p.attemptCount >= maxAttempts:
		return errTooManyAttempts
	}
	p.attemptCount++
	guard.Go(p.options.Log, func() {
		defer p.endAttempt()
		err := errPanic
		defer func() {
			if err != nil && !c.part.End {
				c.fail(err)
			}
		}()
		err = p.roundTrip(c)
	})
	return nil
}

func (p *http2Pool) endAttempt() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attemptCount--
	p.closeConnectionsIfUnused()
}

func (p *http2Pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.closeConnectionsIfUnused()
}

func (p *http2Pool) closeConnectionsIfUnused() {
	if p.closed && p.attemptCount == 0 {
		for _, conn := range p.conns {
			conn.Close()
		}
		p.conns = nil
	}
}

// reserveExisting returns an open connection with a stream reserved, or nil.
func (p *http2Pool) reserveExisting() *http.ClientConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = slices.DeleteFunc(p.conns, func(conn *http.ClientConn) bool { return conn.Err() != nil })
	for _, conn := range p.conns {
		if conn.Reserve() == nil {
			return conn
		}
	}
	return nil
}

// reserveStream returns a connection with a stream reserved.
func (p *http2Pool) reserveStream(deadline time.Time) (*http.ClientConn, error) {
	if conn := p.reserveExisting(); conn != nil {
		return conn, nil
	}
	if connectDeadline := time.Now().Add(connectTimeout); connectDeadline.Before(deadline) {
		deadline = connectDeadline
	}
	p.dialMu.Lock()
	defer p.dialMu.Unlock()
	if conn := p.reserveExisting(); conn != nil {
		return conn, nil
	}
	transport := &http.Transport{
		Protocols: new(http.Protocols), DisableCompression: true, IdleConnTimeout: http2IdleTimeout, MaxResponseHeaderBytes: maxBlockBytes,
		HTTP2:       &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindowSize, MaxReceiveBufferPerConnection: connectionWindowSize},
		DialContext: func(context.Context, string, string) (net.Conn, error) { return p.options.dial(deadline) },
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	conn, err := transport.NewClientConn(context.Background(), "http", "relay:80")
	if err != nil {
		return nil, err
	}
	err = conn.Reserve()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conns = append(p.conns, conn)
	return conn, err
}

func (p *http2Pool) roundTrip(c *call) error {
	if err := checkRequest(c.request); err != nil {
		return err
	}
	conn, err := p.reserveStream(c.deadline)
	if err != nil {
		return err
	}
	if err := checkSendDeadline(c.request.SendDeadline); err != nil {
		conn.Release()
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	body := &http2Body{ctx: ctx, cancel: cancel, source: &detachableReader{data: c.request.Body}}
	defer body.source.Close()
	body.timer = time.AfterFunc(time.Until(c.deadline), func() { cancel(os.ErrDeadlineExceeded) })
	defer body.timer.Stop()

	var encodedHeaders atomic.Bool
	trace := &httptrace.ClientTrace{WroteHeaderField: func(string, []string) { encodedHeaders.Store(true) }}
	c.failure = filter.RelayReset
	//nolint:bodyclose // The linter does not follow the deferred Close of a field.
	if body.response, err = conn.RoundTrip(newHTTP2Request(c.request, body.source).WithContext(httptrace.WithClientTrace(ctx, trace))); err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		// RFC 9113, section 8.7: a refused stream was not processed.
		if streamErr, ok := errors.AsType[http2.StreamError](err); !encodedHeaders.Load() || ok && streamErr.Code == http2.ErrCodeRefusedStream {
			c.failure = filter.RelayNotSent
		}
		return err
	}
	defer body.response.Body.Close()
	body.timer.Stop()
	c.part.Status, c.part.Headers = body.response.StatusCode, toFields(body.response.Header)
	return c.streamResponse(body)
}

func newHTTP2Request(r *filter.RelayRequest, body io.ReadCloser) *http.Request {
	// Opaque is sent as it is, but one that starts with two slashes is taken to start with a host.
	target := &url.URL{Scheme: "http", Host: r.Authority, Opaque: r.Target}
	if r.Headers.Get("x-forwarded-proto") == "https" {
		target.Scheme = "https"
	}
	if strings.HasPrefix(r.Target, "//") {
		target.Opaque = "//" + r.Authority + r.Target
	}
	request := &http.Request{Method: r.Method, URL: target, Host: r.Authority, Header: toHeader(r.Headers), ContentLength: int64(len(r.Body))}
	if _, found := request.Header["User-Agent"]; !found {
		request.Header["User-Agent"] = nil // Or net/http adds its own.
	}
	if len(r.Trailers) > 0 {
		request.Trailer = toHeader(r.Trailers)
	}
	if len(r.Body) > 0 || len(r.Trailers) > 0 {
		request.Body = body
		if r.Headers.ContentLength() == httpmsg.UnknownLength {
			request.ContentLength = -1
		}
	}
	return request
}

func toHeader(fields httpmsg.Headers) http.Header {
	header := make(http.Header, len(fields)+1)
	for _, field := range fields {
		if isRelayedField(field) {
			header.Add(field.Name, field.Value)
		}
	}
	return header
}

// toFields sorts by name, since http.Header has lost the order between names.
func toFields(header http.Header) (fields httpmsg.Headers) {
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			fields = append(fields, httpmsg.Field{Name: strings.ToLower(name), Value: value})
		}
	}
	return fields
}

// http2Body is a responseBody on an HTTP/2 stream.
type http2Body struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	source   *detachableReader
	response *http.Response
}

func (b *http2Body) Read(buffer []byte) (int, error) {
	defer b.timer.Stop()
	return b.response.Body.Read(buffer)
}

// isReady knows only of a response that ended with its headers.
func (b *http2Body) isReady() bool {
	return b.response.ContentLength == 0 && b.response.Header.Get("Content-Length") == ""
}

func (b *http2Body) setTimeout(timeout time.Duration) { b.timer.Reset(timeout) }

func (b *http2Body) interrupt() { b.cancel(errCanceled) }

func (b *http2Body) finish(part *filter.RelayPart, err error) error {
	b.source.Close()
	switch {
	case errors.Is(err, io.EOF):
		part.Trailers = toFields(b.response.Trailer)
		return nil
	case b.ctx.Err() != nil:
		return context.Cause(b.ctx)
	}
	return err
}

// detachableReader does not touch its data after Close. net/http may read a request's body after RoundTrip has returned.
type detachableReader struct {
	mu     sync.Mutex
	data   []byte
	closed bool
}

func (r *detachableReader) Read(buffer []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return 0, io.ErrClosedPipe
	}
	size := copy(buffer, r.data)
	if r.data = r.data[size:]; len(r.data) == 0 {
		return size, io.EOF
	}
	return size, nil
}

func (r *detachableReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.data, r.closed = nil, true
	return nil
}
