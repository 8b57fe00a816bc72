package relay

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sys/unix"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
)

// upstreamStream is the upstream's end of an HTTP/2 stream whose headers have arrived.
type upstreamStream struct {
	*http2.Framer
	conn   upstreamConn
	id     uint32
	fields httpmsg.Headers
}

func (s upstreamStream) writeHeaders(end bool, pairs ...string) {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range newHeaders(pairs...) {
		// A sensitive field leaves the dynamic table unchanged.
		_ = encoder.WriteField(hpack.HeaderField{Name: field.Name, Value: field.Value, Sensitive: true})
	}
	_ = s.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: block.Bytes(), EndStream: end, EndHeaders: true})
}

// startFrameUpstream calls handler for each HEADERS frame. It returns a client and the count of those frames.
func startFrameUpstream(t *testing.T, handler func(upstreamStream)) (*Client, *atomic.Int64) {
	var requestCount atomic.Int64
	client, _ := startRawUpstream(t, func(p upstreamConn) {
		_, _ = p.in.Discard(len(http2.ClientPreface))
		framer := http2.NewFramer(p, p.in)
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		_ = framer.WriteSettings()
		for {
			frame, err := framer.ReadFrame()
			if err != nil {
				return
			}
			if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
				requestCount.Add(1)
				s := upstreamStream{Framer: framer, conn: p, id: headers.StreamID}
				for _, field := range headers.Fields {
					s.fields = append(s.fields, httpmsg.Field{Name: field.Name, Value: field.Value})
				}
				handler(s)
			}
		}
	})
	client.options.HTTP2 = true
	return client, &requestCount
}

func startHTTP2Upstream(t *testing.T, handler http.HandlerFunc) *Client {
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	client := newClient(t, "tcp", server.Listener.Addr().String())
	client.options.HTTP2 = true
	return client
}

func TestHTTP2NeverResends(t *testing.T) {
	for name, test := range map[string]struct {
		fail     func(upstreamStream)
		expected filter.RelayFailure
	}{
		"refused stream": {func(s upstreamStream) { _ = s.WriteRSTStream(s.id, http2.ErrCodeRefusedStream) }, filter.RelayNotSent},
		"reset":          {func(s upstreamStream) { _ = s.WriteRSTStream(s.id, http2.ErrCodeInternal) }, filter.RelayReset},
		"protocol error": {func(s upstreamStream) { _ = s.WriteRSTStream(s.id, http2.ErrCodeProtocol) }, filter.RelayReset},
		// net/http has no exported error for a stream that GOAWAY excludes, so it counts as possibly processed.
		"GOAWAY before the stream": {func(s upstreamStream) { _ = s.WriteGoAway(s.id-2, http2.ErrCodeNo, nil) }, filter.RelayReset},
		"GOAWAY after the stream": {func(s upstreamStream) {
			_ = s.WriteGoAway(s.id, http2.ErrCodeNo, nil)
			s.conn.Close()
		}, filter.RelayReset},
		"closed connection": {func(s upstreamStream) { s.conn.Close() }, filter.RelayReset},
		"refused after the headers": {func(s upstreamStream) {
			s.writeHeaders(false, ":status", "200")
			_ = s.WriteRSTStream(s.id, http2.ErrCodeRefusedStream)
		}, filter.RelayTruncated},
		"short body": {func(s upstreamStream) {
			s.writeHeaders(false, ":status", "200", "content-length", "9")
			_ = s.WriteData(s.id, true, []byte("a"))
		}, filter.RelayTruncated},
	} {
		// http.Transport would resend a request without a body on a reused connection.
		for _, body := range [][]byte{nil, []byte("body")} {
			t.Run(name+"/"+string(body), func(t *testing.T) {
				client, requestCount := startFrameUpstream(t, func(s upstreamStream) {
					if s.fields.Get(":path") == "/fail" {
						test.fail(s)
					} else {
						s.writeHeaders(true, ":status", "201")
					}
				})
				expectResult(t, sendAsync(client, newPayment()), noFailure)
				request := newPayment()
				request.Target, request.Body = "/fail", body
				got := <-sendAsync(client, request)
				// net/http can report a reset in place of headers that arrived just before it.
				if got.Failure != test.expected && (test.expected != filter.RelayTruncated || got.Failure != filter.RelayReset) {
					t.Errorf("failure %d (%v), expected %d", got.Failure, got.Err, test.expected)
				}
				if count := requestCount.Load(); count != 2 {
					t.Errorf("two attempts caused %d requests", count)
				}
			})
		}
	}
}

func TestHTTP2ReconnectsAfterGoAway(t *testing.T) {
	client, requestCount := startFrameUpstream(t, func(s upstreamStream) {
		_ = s.WriteGoAway(s.id, http2.ErrCodeNo, nil)
		s.writeHeaders(true, ":status", "201")
	})
	for range 3 {
		expectResult(t, sendAsync(client, newPayment()), noFailure)
	}
	if count := requestCount.Load(); count != 3 {
		t.Errorf("three attempts caused %d requests", count)
	}
}

func TestHTTP2NotSent(t *testing.T) {
	unreachable := newClient(t, "unix", newSocketPath(t))
	unreachable.options.HTTP2 = true
	expectResult(t, sendAsync(unreachable, newPayment()), filter.RelayNotSent)

	client, requestCount := startFrameUpstream(t, func(upstreamStream) {})
	invalidValue, invalidTrailer := newPayment(), newPayment()
	invalidValue.Headers, invalidTrailer.Trailers = newHeaders("a", "b\r\nc"), newHeaders("A", "b")
	expectResult(t, sendAsync(client, invalidValue), filter.RelayNotSent)
	expectResult(t, sendAsync(client, invalidTrailer), filter.RelayNotSent)
	client.Close()
	expectResult(t, sendAsync(client, newPayment()), filter.RelayNotSent)
	if count := requestCount.Load(); count != 0 {
		t.Errorf("the upstream received %d requests", count)
	}
}

func TestHTTP2RequestIsSentUnmodified(t *testing.T) {
	received := make(chan httpmsg.Headers, 1)
	client, _ := startFrameUpstream(t, func(s upstreamStream) {
		received <- s.fields
		s.writeHeaders(true, ":status", "200", "grpc-status", "5")
	})
	// The content type alone selects HTTP/2.
	client.options.HTTP2 = false
	for _, target := range []string{"/a", "//a/../%7e;b?z=1&a=%zz", "/a?", "/%2F/./b#c", "/caf\xc3\xa9|{}", "//", "//api.test/a"} {
		request := newPayment()
		request.Target = target
		request.Headers = newHeaders("content-type", "application/grpc+proto", "te", "trailers", "content-length", "12", "connection", "close", "a", "2", "a", "1")
		response := expectResult(t, sendAsync(client, request), noFailure).Response
		if diff := cmp.Diff(httpmsg.Response{Status: 200, Headers: newHeaders("grpc-status", "5")}, response, cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("a trailers-only response: %s", diff)
		}
		got := <-received
		slices.SortStableFunc(got, func(a, b httpmsg.Field) int { return bytes.Compare([]byte(a.Name), []byte(b.Name)) })
		expected := newHeaders(":authority", "api.test", ":method", "POST", ":path", target, ":scheme", "http",
			"a", "2", "a", "1", "content-length", "12", "content-type", "application/grpc+proto", "te", "trailers")
		if !slices.Equal(got, expected) {
			t.Errorf("the upstream received %q, expected %q", got, expected)
		}
	}
}

func TestHTTP2TrailersOnlyResponseIsOnePart(t *testing.T) {
	client, _ := startFrameUpstream(t, func(s upstreamStream) { s.writeHeaders(true, ":status", "200", "grpc-status", "5") })
	listener := newCollector(func(part *filter.RelayPart) bool {
		if !part.End {
			t.Error("the headers arrived without the end of the stream")
		}
		return true
	})
	client.Send(newPayment(), listener)
	expectResult(t, listener.results, noFailure)
}

func TestHTTP2Trailers(t *testing.T) {
	client := startHTTP2Upstream(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
		_ = http.NewResponseController(w).Flush()
		w.Header()[http.TrailerPrefix+"Echo"] = r.Trailer["Sum"]
	})
	for _, body := range [][]byte{nil, bytes.Repeat([]byte("0123456789a"), 100_000)} {
		request := newPayment()
		request.Body, request.Trailers = body, newHeaders("sum", "2", "sum", "1")
		got := expectResult(t, sendAsync(client, request), noFailure).Response
		if !bytes.Equal(got.Body, body) || !slices.Equal(got.Trailers, newHeaders("echo", "2", "echo", "1")) {
			t.Errorf("got %d of %d bytes, and the trailers %q", len(got.Body), len(body), got.Trailers)
		}
	}
}

func TestHTTP2PauseDoesNotBlockOtherStreams(t *testing.T) {
	const pausedCount = 20
	body := make([]byte, 16*streamWindowSize)
	client := startHTTP2Upstream(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	paused := map[filter.RelayCall]<-chan result{}
	for range pausedCount {
		call, results := sendAndPause(client, newPayment())
		paused[call] = results
	}
	expectResult(t, sendAsync(client, newPayment()), noFailure)
	if count := len(client.http2.conns); count != 1 {
		t.Errorf("the streams use %d connections", count)
	}
	cancels := false
	for call, results := range paused {
		if cancels = !cancels; cancels {
			call.Cancel()
			expectResult(t, results, filter.RelayTruncated)
		} else if call.Resume(); len(expectResult(t, results, noFailure).Response.Body) != len(body) {
			t.Error("a resumed response is incomplete")
		}
	}
}

func TestHTTP2Timeouts(t *testing.T) {
	t.Parallel()
	client := startHTTP2Upstream(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/complete" {
			_, _ = w.Write(make([]byte, 4*streamWindowSize))
			return
		}
		if r.URL.Path == "/stalled" {
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	})
	newRequest := func(target string) *filter.RelayRequest {
		request := newPayment()
		request.Target, request.Timeout = target, 2*time.Second
		return request
	}
	// This call stays paused until the later ones have timed out.
	call, paused := sendAndPause(client, newRequest("/complete"))
	for expected, results := range map[filter.RelayFailure]<-chan result{
		filter.RelayTimeout: sendAsync(client, newRequest("/silent")), filter.RelayTruncated: sendAsync(client, newRequest("/stalled")),
	} {
		if err := expectResult(t, results, expected).Err; !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error(err)
		}
	}
	call.Resume()
	expectResult(t, paused, noFailure)
}

// The filter unmaps a large body in the last callback, so a later read would crash this test.
func TestRequestBodyIsNotReadAfterLastCallback(t *testing.T) {
	const bodySize = 32 << 20
	respondEarly := func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/abort" {
			panic(http.ErrAbortHandler)
		}
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "ok")
		_ = http.NewResponseController(w).Flush()
		_, _ = io.CopyN(io.Discard, r.Body, bodySize/16)
	}
	server := httptest.NewServer(http.HandlerFunc(respondEarly))
	defer server.Close()
	for _, client := range []*Client{newClient(t, "tcp", server.Listener.Addr().String()), startHTTP2Upstream(t, respondEarly)} {
		for _, target := range slices.Repeat([]string{"/early", "/abort"}, 5) {
			body, err := unix.Mmap(-1, 0, bodySize, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
			testutil.Must(t, err)
			t.Cleanup(func() { _ = unix.Munmap(body) })
			request, listener := newPayment(), protectingListener{body, make(chan error, 1)}
			request.Target, request.Body = target, body
			client.Send(request, listener)
			testutil.Must(t, <-listener.done)
		}
	}
}

// protectingListener makes body unreadable in the last callback.
type protectingListener struct {
	body []byte
	done chan error
}

func (l protectingListener) OnResponse(part *filter.RelayPart) bool {
	if part.End {
		l.done <- unix.Mprotect(l.body, unix.PROT_NONE)
	}
	return true
}

func (l protectingListener) OnFailure(filter.RelayFailure, error) {
	l.done <- unix.Mprotect(l.body, unix.PROT_NONE)
}
