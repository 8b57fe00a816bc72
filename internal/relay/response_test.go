package relay

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const chunkedHead = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"

var longValue = strings.Repeat("v", 96<<10)

var completeResponses = map[string]struct {
	method, wire string
	expected     httpmsg.Response
}{
	"no headers added": {"POST", created,
		httpmsg.Response{Status: 201, Headers: newHeaders("content-length", "2"), Body: []byte("ok")}},
	"repeated, empty and special headers in order": {"POST",
		"HTTP/1.1 200\r\nSet-Cookie: b=1\r\nServer: S\r\nX-Empty:\r\nContent-Type: A\r\nSet-Cookie: a=2\r\ncontent-type: B\r\nContent-Length: 0\r\n\r\n",
		httpmsg.Response{Status: 200, Headers: newHeaders("set-cookie", "b=1", "server", "S", "x-empty", "", "content-type", "A", "set-cookie", "a=2", "content-type", "B", "content-length", "0")}},
	"loose syntax": {"POST", "\r\nHTTP/1.1 200 OK\nA :\t1 \nB: X\r\n  Y: Z\n\nbody",
		httpmsg.Response{Status: 200, Headers: newHeaders("a", "1", "b", "X Y: Z"), Body: []byte("body")}},
	"hop-by-hop": {"POST", "HTTP/1.1 204 -\r\nConnection: keep-alive, X-Hop\r\nKeep-Alive: timeout=5\r\nX-Hop: 1\r\nX-End: 2\r\n\r\n",
		httpmsg.Response{Status: 204, Headers: newHeaders("x-end", "2")}},
	"large headers": {"POST", "HTTP/1.1 204 -\r\nA: " + longValue + "\r\n\r\n",
		httpmsg.Response{Status: 204, Headers: newHeaders("a", longValue)}},
	"interim responses": {"POST", "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + created,
		httpmsg.Response{Status: 201, Headers: newHeaders("content-length", "2"), Body: []byte("ok")}},
	"304": {"PUT", "HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n",
		httpmsg.Response{Status: 304, Headers: newHeaders("content-length", "9")}},
	"HEAD": {"HEAD", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n",
		httpmsg.Response{Status: 200, Headers: newHeaders("content-length", "9")}},
	"redirect": {"POST", "HTTP/1.1 307 -\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n",
		httpmsg.Response{Status: 307, Headers: newHeaders("location", "/b", "content-length", "0")}},
	"chunks and trailers": {"POST", chunkedHead + "2;x=y\r\nab\r\n1\r\nc\r\n0\r\nX-Sum: 1\r\nX-Sum: 2\r\n\r\n",
		httpmsg.Response{Status: 200, Body: []byte("abc"), Trailers: newHeaders("x-sum", "1", "x-sum", "2")}},
	"chunks override a length": {"POST", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
		httpmsg.Response{Status: 200, Body: []byte("a")}},
	"ended by closing": {"POST", "HTTP/1.0 200 OK\r\n\r\n" + longValue,
		httpmsg.Response{Status: 200, Body: []byte(longValue)}},
}

func respondOnce(t *testing.T, wire string) *Client {
	client, _ := startRawUpstream(t, func(p upstreamConn) {
		p.readRequest()
		p.writeString(wire)
	})
	return client
}

func decodeResponse(in io.Reader, method string) (response httpmsg.Response, err error) {
	c, part := &conn{decoder: decoder{in: bufio.NewReader(in)}}, filter.RelayPart{}
	frame, err := c.decoder.readHead(method, &part)
	if err != nil {
		return response, err
	}
	var body http1Body
	body.reset(c, frame)
	if response.Body, err = io.ReadAll(&body); err == nil {
		err = body.finish(&part, io.EOF)
	}
	response.Status, response.Headers, response.Trailers = part.Status, part.Headers, part.Trailers
	return response, err
}

func TestResponseIsReturnedUnmodified(t *testing.T) {
	for name, test := range completeResponses {
		t.Run(name, func(t *testing.T) {
			request := newPayment()
			request.Method = test.method
			result := expectResult(t, sendAsync(respondOnce(t, test.wire), request), noFailure)
			if diff := cmp.Diff(test.expected, result.Response, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
			bytewise, err := decodeResponse(iotest.OneByteReader(strings.NewReader(test.wire)), test.method)
			if diff := cmp.Diff(test.expected, bytewise, cmpopts.EquateEmpty()); err != nil || diff != "" {
				t.Errorf("byte by byte: %v %s", err, diff)
			}
		})
	}
}

func TestTruncatedResponseIsAnError(t *testing.T) {
	for _, name := range []string{"interim responses", "chunks and trailers", "hop-by-hop"} {
		wire := completeResponses[name].wire
		for n := range len(wire) {
			if _, err := decodeResponse(strings.NewReader(wire[:n]), "POST"); err == nil {
				t.Errorf("%q was decoded as a complete response", wire[:n])
			}
		}
	}
}

func TestMalformedResponses(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	for name, test := range map[string]struct {
		wire     string
		expected filter.RelayFailure
	}{
		"no response":       {"", filter.RelayReset},
		"another protocol":  {"-ERR secret\r\n", filter.RelayReset},
		"bad status":        {"HTTP/1.1 +20 secret\r\n\r\n", filter.RelayReset},
		"upgrade":           {"HTTP/1.1 101 secret\r\n\r\n", filter.RelayReset},
		"truncated headers": {ok + "A: secret\r\n", filter.RelayReset},
		"no colon":          {ok + "secret\r\n\r\n", filter.RelayReset},
		"CR in a value":     {ok + "A: secret\rB: c\r\n\r\n", filter.RelayReset},
		"oversized headers": {ok + strings.Repeat("A: secret\r\n", 20000) + "\r\n", filter.RelayReset},
		"short body":        {ok + "Content-Length: 9\r\n\r\nsecret", filter.RelayTruncated},
		"two lengths":       {ok + "Content-Length: 1\r\nContent-Length: 6\r\n\r\nsecret", filter.RelayTruncated},
		"negative length":   {ok + "Content-Length: -1\r\n\r\n0\r\n\r\n", filter.RelayTruncated},
		"unknown coding":    {ok + "Transfer-Encoding: secret\r\n\r\n", filter.RelayTruncated},
		"bad chunk":         {chunkedHead + "secret\r\n", filter.RelayTruncated},
		"no last chunk":     {chunkedHead + "6\r\nsecret\r\n", filter.RelayTruncated},
	} {
		t.Run(name, func(t *testing.T) {
			result := expectResult(t, sendAsync(respondOnce(t, test.wire), newPayment()), test.expected)
			if hasStatus := result.Response.Status == 200; hasStatus != (test.expected != filter.RelayReset) {
				t.Errorf("response %+v", result.Response)
			}
			if strings.Contains(result.Err.Error(), "secret") {
				t.Errorf("the error quotes the response: %v", result.Err)
			}
		})
	}
}

func TestBodyOfAnySizeArrivesInParts(t *testing.T) {
	framings := map[string]func(body string) string{
		"length": func(b string) string {
			return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s", len(b), b)
		},
		"chunks": func(b string) string { return fmt.Sprintf("%s%x\r\n%s\r\n0\r\n\r\n", chunkedHead, len(b), b) },
		"close":  func(b string) string { return "HTTP/1.1 200 OK\r\n\r\n" + b },
	}
	for name, frame := range framings {
		for _, size := range []int{smallPartSize + 1, 17 << 20} {
			body := strings.Repeat("0123456789a", size/11+1)
			listener := newCollector(func(part *filter.RelayPart) bool {
				if len(part.Data) > largePartSize {
					t.Errorf("%s: a part has %d bytes", name, len(part.Data))
				}
				return true
			})
			respondOnce(t, frame(body)).Send(newPayment(), listener)
			if got := expectResult(t, listener.results, noFailure).Response.Body; string(got) != body {
				t.Errorf("%s: sent %d bytes, received %d different bytes", name, len(body), len(got))
			}
		}
	}
}

// FuzzDecode checks that a response that both the decoder and net/http accept has the same status and body.
func FuzzDecode(f *testing.F) {
	for _, test := range completeResponses {
		if len(test.wire) < 1000 {
			f.Add([]byte(test.wire))
		}
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		got, err := decodeResponse(bytes.NewReader(wire), "POST")
		if err != nil {
			return
		}
		if !areValidFields(got.Headers) || !areValidFields(got.Trailers) {
			t.Fatalf("fields that could split a response: %q %q", got.Headers, got.Trailers)
		}
		expected, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(wire)), nil)
		if err != nil {
			return
		}
		defer expected.Body.Close()
		// net/http ignores chunking under HTTP/1.0, and a name with space before its colon.
		if expected.StatusCode < 200 || expected.ProtoMinor == 0 || bytes.Contains(wire, []byte(" :")) {
			return
		}
		if body, err := io.ReadAll(expected.Body); err == nil && (got.Status != expected.StatusCode || !bytes.Equal(got.Body, body)) {
			t.Errorf("got %d %q, net/http got %d %q", got.Status, got.Body, expected.StatusCode, body)
		}
	})
}
