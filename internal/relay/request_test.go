package relay

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/filter"
)

func TestRequestIsSentUnmodified(t *testing.T) {
	tests := map[string]struct {
		request  filter.RelayRequest
		expected string
	}{
		"target and headers unmodified": {
			filter.RelayRequest{Method: "POST", Target: "//a/../%7e;b?z=1&a=%zz", Body: []byte("hi"),
				Headers: newHeaders("b", "1", "cookie", "z=1", "a", "", "b", "2", "cookie", "a=2", "c", "caf\xe9")},
			"POST //a/../%7e;b?z=1&a=%zz HTTP/1.1\r\nhost: api.test\r\nb: 1\r\ncookie: z=1\r\na: \r\nb: 2\r\ncookie: a=2\r\nc: caf\xe9\r\ncontent-length: 2\r\n\r\nhi",
		},
		"framing headers are replaced": {
			filter.RelayRequest{Method: "PUT", Target: "/", Body: []byte("hi"),
				Headers: newHeaders("content-length", "9", "transfer-encoding", "chunked", "host", "other", "upgrade", "h2c", "te", "gzip", "te", "trailers")},
			"PUT / HTTP/1.1\r\nhost: api.test\r\nte: trailers\r\ncontent-length: 2\r\n\r\nhi",
		},
		"Connection cannot remove a trusted header": {
			filter.RelayRequest{Method: "DELETE", Target: "/", Headers: newHeaders("connection", "x-account-id", "x-account-id", "a")},
			"DELETE / HTTP/1.1\r\nhost: api.test\r\nx-account-id: a\r\n\r\n",
		},
		"empty POST": {
			filter.RelayRequest{Method: "POST", Target: "/"},
			"POST / HTTP/1.1\r\nhost: api.test\r\ncontent-length: 0\r\n\r\n",
		},
		"trailers": {
			filter.RelayRequest{Method: "POST", Target: "/", Body: []byte("0123456789abcdef"),
				Headers: newHeaders("content-length", "16", "trailer", "sum"), Trailers: newHeaders("sum", "1", "sum", "2")},
			"POST / HTTP/1.1\r\nhost: api.test\r\ntrailer: sum\r\ntransfer-encoding: chunked\r\n\r\n10\r\n0123456789abcdef\r\n0\r\nsum: 1\r\nsum: 2\r\n\r\n",
		},
		"trailers without a body": {
			filter.RelayRequest{Method: "POST", Target: "/", Trailers: newHeaders("sum", "1")},
			"POST / HTTP/1.1\r\nhost: api.test\r\ntransfer-encoding: chunked\r\n\r\n0\r\nsum: 1\r\n\r\n",
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			received := make(chan string, 1)
			client, _ := startRawUpstream(t, func(p upstreamConn) {
				var wire strings.Builder
				p.in = bufio.NewReader(io.TeeReader(p.Conn, &wire))
				p.readRequest()
				p.writeString("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
				p.waitForClose()
				received <- wire.String()
			})
			request := test.request
			request.Authority, request.Timeout = "api.test", requestTimeout
			expectResult(t, sendAsync(client, &request), noFailure)
			if got := <-received; got != test.expected {
				t.Errorf("the upstream received\n%q, expected\n%q", got, test.expected)
			}
		})
	}
}

func TestRequestSplittingIsRejected(t *testing.T) {
	const split = "secret\r\nx: y"
	client, connections := startRawUpstream(t, func(upstreamConn) {})
	for name, invalidate := range map[string]func(*filter.RelayRequest){
		"method":       func(r *filter.RelayRequest) { r.Method = split },
		"target":       func(r *filter.RelayRequest) { r.Target = "/secret HTTP/1.1" },
		"empty target": func(r *filter.RelayRequest) { r.Target = "" },
		"authority":    func(r *filter.RelayRequest) { r.Authority = split },
		"name":         func(r *filter.RelayRequest) { r.Headers = newHeaders(split, "v") },
		"upper case":   func(r *filter.RelayRequest) { r.Headers = newHeaders("Content-Length", "0") },
		"value":        func(r *filter.RelayRequest) { r.Headers = newHeaders("a", split) },
		"line feed":    func(r *filter.RelayRequest) { r.Headers = newHeaders("a", "secret\nx: y") },
		"NUL":          func(r *filter.RelayRequest) { r.Headers = newHeaders("a", "secret\x00") },
		"trailer":      func(r *filter.RelayRequest) { r.Trailers = newHeaders("a", split) },
	} {
		request := newPayment()
		invalidate(request)
		if result := expectResult(t, sendAsync(client, request), filter.RelayNotSent); strings.Contains(result.Err.Error(), "secret") {
			t.Errorf("%s: the error quotes the request: %v", name, result.Err)
		}
	}
	if n := connections.Load(); n != 0 {
		t.Errorf("%d connections were opened", n)
	}
}

// FuzzEncode checks that net/http never reads another body, or a second request, from the encoder's output.
func FuzzEncode(f *testing.F) {
	f.Add("POST", "/a?b", "h", "name", "value", []byte("body"), false)
	f.Add("GET", "/", "h", "content-length", "7", []byte("GET / HTTP/1.1\r\n\r\n"), true)
	f.Add("PUT", "/", "h", "a", "b\r\n\r\nc", []byte{}, true)
	f.Fuzz(func(t *testing.T, method, target, authority, name, value string, body []byte, trailers bool) {
		request := &filter.RelayRequest{Method: method, Target: target, Authority: authority, Headers: newHeaders(name, value), Body: body}
		if trailers {
			request.Trailers = request.Headers
		}
		m, err := new(encoder).encode(request)
		if err != nil {
			return
		}
		in := bufio.NewReader(bytes.NewReader(bytes.Join(m[:], nil)))
		parsed, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		got, err := io.ReadAll(parsed.Body)
		if err != nil {
			return
		}
		rest, _ := io.ReadAll(in)
		if parsed.Method != method || parsed.RequestURI != target || !bytes.Equal(got, body) || len(rest) > 0 {
			t.Errorf("%q was read as %s %s with body %q and then %q", m, parsed.Method, parsed.RequestURI, got, rest)
		}
	})
}
