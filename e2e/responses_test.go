package e2e

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// respondWith returns a handler that sends text with a Content-Length.
func respondWith(status int, headers http.Header, text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		maps.Copy(w.Header(), headers)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}
}

// respondInChunks returns a handler that sends a 201 without Content-Length and flushes each chunk.
func respondInChunks(chunks ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(created)
		for _, chunk := range chunks {
			_, _ = io.WriteString(w, chunk)
			w.(http.Flusher).Flush()
		}
	}
}

// addTrailers appends fields as trailers to the response of handler, which must not set Content-Length.
func addTrailers(handler http.HandlerFunc, fields http.Header) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Trailer"] = slices.Collect(maps.Keys(fields))
		handler(w, r)
		maps.Copy(w.Header(), fields)
	}
}

// generateBytes returns size bytes that cover all byte values and have no short period.
func generateBytes(size int) string {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i ^ i>>8 ^ i>>16)
	}
	return string(data)
}

var responseCases = []testCase{
	{name: "a replay keeps resource headers and drops per-exchange headers", run: testReplayHeaders},
	{name: "cookies are replayed if the policy says so", route: "replayCookies: true", run: func(sc *scenario) {
		sc.setHandlers(respondWith(created, http.Header{"Set-Cookie": {"a=1", "b=2"}}, "{}"))
		first := sc.sendFirstAttempt(sc.a)
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b), first).Header, "Set-Cookie", "a=1", "b=2")
	}},
	{name: "a header that the route adds is not doubled", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a, withRoute("adds-header"))
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b, withRoute("adds-header")), first).Header, "X-Added", first.Header.Values("X-Added")...)
	}},
	{name: "204 is replayed with no body", draft: "2.6", run: func(sc *scenario) {
		sc.setHandlers(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
		first := sc.expectOriginal(sc.sendRequest(sc.a), http.StatusNoContent)
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b), first).Header, "Content-Length")
		sc.expectExecutionCount(1)
	}},
	{name: "upstream errors and redirects are replayed", draft: "2.6", run: func(sc *scenario) {
		for _, status := range []int{303, 400, 402, 404, 409, 422, 500} {
			sc := sc.withNewKey()
			sc.setHandlers(respondWith(status, http.Header{"Location": {"/elsewhere"}}, "no"), sc.upstream.Status(created))
			sc.expectReplayOnBoth(sc.expectOriginal(sc.sendRequest(sc.a), status))
			sc.expectExecutionCount(1)
		}
	}},
	{name: "bodies are replayed byte for byte, up to the limit", run: func(sc *scenario) {
		for _, text := range []string{"", generateBytes(300), generateBytes(100 << 10), generateBytes(1 << 20)} {
			for _, script := range []http.HandlerFunc{respondWith(created, nil, text), respondInChunks(text[:len(text)/3], text[len(text)/3:])} {
				sc := sc.withNewKey()
				sc.setHandlers(script)
				sc.expectBody(sc.sendFirstAttempt(sc.a), text)
				sc.expectReplay(sc.sendRequest(sc.b), &harness.Response{Status: created, Body: text})
				sc.expectExecutionCount(1)
			}
		}
	}},
	{name: "an informational response is not recorded", run: func(sc *scenario) {
		sc.setHandlers(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			sc.upstream.Status(created)(w, r)
		})
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a))
	}},
	{name: "trailers", run: testReplayTrailers},
	{name: "70 headers pass and are replayed", run: func(sc *scenario) {
		fields := generateFields(70)
		sc.setHandlers(respondWith(created, fields, "{}"))
		first := sc.sendFirstAttempt(sc.a, func(r *harness.Request) { maps.Copy(r.Header, fields) })
		sc.expectHeaders(sc.upstream.Last(sc.key).Header, fields)
		sc.expectHeaders(first.Header, fields)
		sc.expectHeaders(sc.expectReplay(sc.sendRequest(sc.b), first).Header, fields)
	}},
	{name: "a rejection is a failed call for a gRPC client", run: testRejectionsFailGRPCCalls},
	{name: "a retry gets a coding only if it accepts it", run: testReplayCodings},
	{name: "a response over the limit is delivered completely, once", route: "maxResponseBytes: 1Ki", run: func(sc *scenario) {
		for _, text := range []string{generateBytes(1025), generateBytes(3 << 20)} {
			for _, script := range []http.HandlerFunc{respondWith(created, nil, text), respondInChunks(text[:1000], text[1000:])} {
				sc := sc.withNewKey()
				sc.setHandlers(script)
				sc.expectBody(sc.sendFirstAttempt(sc.a), text)
				sc.expectNotStored(sc.retryWhileInProgress(sc.b))
			}
		}
	}},
	{name: "a relayed response over 16 MiB is delivered by the module, and not stored", appliesTo: isRelayed, run: func(sc *scenario) {
		sc.setHandlers(func(w http.ResponseWriter, _ *http.Request) {
			if sc.host == harness.ExtProc {
				// e2e/extproc covers a response of unknown length, whose result depends on Envoy's version.
				w.Header().Set("Content-Length", strconv.Itoa(16<<20+1))
			}
			w.WriteHeader(created)
			_, _ = io.CopyN(w, spaceReader{}, 16<<20+1)
		})
		if r := sc.sendRequest(sc.a); sc.host == harness.ExtProc {
			sc.expectRejection(r, "ResponseTooLarge")
		} else if size := len(sc.expectOriginal(r, created).Body); size != 16<<20+1 {
			sc.Errorf("the client received %d bytes", size)
		}
		sc.expectNotStored(sc.sendRequest(sc.b))
	}},
	{name: "a truncated response is never replayed", exclusive: true, run: func(sc *scenario) {
		testTruncatedResponse(sc.withNewKey(), respondInChunks("half"))
		testTruncatedResponse(sc.withNewKey(), respondWith(created, http.Header{"Content-Length": {"100000"}}, generateBytes(50000)))
	}},
	{name: "a response streams while it is recorded", appliesTo: isForwarded, run: func(sc *scenario) {
		hold := harness.NewHold(sc)
		sc.setHandlers(func(w http.ResponseWriter, r *http.Request) {
			respondInChunks("start,")(w, r)
			hold.Block()
			_, _ = io.WriteString(w, "end")
		})
		rest := sc.readResponsePrefix("start,")
		sc.expectRejection(sc.sendRequest(sc.b), "RequestInProgress")
		hold.Release()
		_, err := io.ReadAll(rest)
		testutil.Must(sc, err)
		sc.expectReplayOnBoth(&harness.Response{Status: created, Body: "start,end"})
	}},
}

func (sc *scenario) expectBody(r *harness.Response, text string) {
	sc.Helper()
	if r.Body != text {
		sc.Fatalf("the client got %d bytes that differ from the %d sent", len(r.Body), len(text))
	}
}

func (sc *scenario) expectNotStored(r *harness.Response) {
	sc.Helper()
	if p := sc.expectRejection(r, "ResponseNotStored"); p.OriginalStatus != created {
		sc.Errorf("original_status is %d, expected %d", p.OriginalStatus, created)
	}
	sc.expectExecutionCount(1)
}

// readResponsePrefix sends the request to gateway a, checks that the body begins with start, and returns the remainder.
func (sc *scenario) readResponsePrefix(start string) io.Reader {
	sc.Helper()
	r, err := sc.client.Open(sc.newTimeoutContext(), sc.a.Addr, sc.buildRequest())
	testutil.Must(sc, err)
	sc.Cleanup(func() { r.Body.Close() })
	got := make([]byte, len(start))
	_, err = io.ReadFull(r.Body, got)
	testutil.Must(sc, err)
	sc.expectBody(&harness.Response{Body: string(got)}, start)
	return r.Body
}

func testTruncatedResponse(sc *scenario, start http.HandlerFunc) {
	hold := harness.NewHold(sc)
	sc.setHandlers(func(w http.ResponseWriter, r *http.Request) {
		start(w, r)
		w.(http.Flusher).Flush()
		hold.Block()
		harness.Drop(w, r)
	})
	countResponses := func() float64 {
		return sc.a.Envoy.Metrics(sc).Sum("envoy_cluster_upstream_rq", "envoy_response_code=201")
	}
	before := countResponses()
	call := sc.startRequest(sc.a)
	hold.Arrived(sc)
	// The relay reads its connection in order, so only Envoy's router needs this wait.
	if !sc.relayed {
		testutil.WaitUntil(sc, "Envoy to receive the response headers", func() bool { return countResponses() > before })
	}
	hold.Release()
	switch r, err := call.Result(); {
	case sc.relayed && err == nil:
		sc.expectRejection(r, "ResponseCut")
	case err == nil && r.Status == created:
		sc.Fatalf("the client received a truncated response as complete: %v", r)
	}
	// With ext_proc, Envoy may detect the reset before it has sent the status to the filter.
	if r := sc.retryWhileInProgress(sc.b); sc.host == harness.Module || sc.relayed || r.Problem().Error != "OutcomeUnknown" {
		sc.expectNotStored(r)
	}
	sc.expectExecutionCount(1)
}

func testReplayHeaders(sc *scenario) {
	kept := http.Header{
		"Location": {"/payments/1"}, "Etag": {`"v1"`}, "Content-Type": {"application/vnd.pay+json; v=2"},
		"Link": {"</a>; rel=a", "</b>; rel=b"}, "X-Empty": {""}, "Cache-Control": {"no-store"}, "X-Latin": {"caf\xe9"},
	}
	dropped := http.Header{
		"Set-Cookie": {"session=first"}, "X-Ratelimit-Remaining": {"first"}, "Ratelimit-Remaining": {"first"}, "Ratelimit": {"first"},
		"X-Request-Id": {"first"}, "Traceparent": {"first"}, "Date": {"Mon, 01 Jan 2001 00:00:00 GMT"},
	}
	sent := kept.Clone()
	maps.Copy(sent, dropped)
	sc.setHandlers(respondWith(created, sent, "{}"))
	first := sc.sendFirstAttempt(sc.a)
	sc.expectHeaders(first.Header, sent)
	for _, g := range []*harness.Gateway{sc.a, sc.b} {
		replay := sc.expectReplay(sc.sendRequest(g), first)
		sc.expectHeader(replay.Header, "Content-Length", "2")
		sc.expectHeaders(replay.Header, kept)
		for name, values := range dropped {
			if replay.Header.Get(name) == values[0] {
				sc.Errorf("the replay has the first exchange's %s", name)
			}
		}
	}
}

func testReplayTrailers(sc *scenario) {
	sc.setHandlers(addTrailers(respondInChunks("body"), http.Header{"X-Checksum": {"abc"}}))
	first := sc.sendFirstAttempt(sc.a)
	replay := sc.expectReplay(sc.sendRequest(sc.b), first)
	sc.expectBody(replay, "body")
	// An ext_proc immediate response cannot carry trailers.
	if sc.host == harness.Module || !sc.relayed {
		sc.expectHeader(first.Trailer, "X-Checksum", "abc")
	}
	if sc.host == harness.Module {
		sc.expectHeader(replay.Trailer, "X-Checksum", "abc")
	}
}

func generateFields(count int) http.Header {
	fields := http.Header{}
	for i := range count {
		fields.Set("X-Field-"+strconv.Itoa(i), strconv.Itoa(i))
	}
	return fields
}

func testRejectionsFailGRPCCalls(sc *scenario) {
	call := withTypedBody("application/grpc", "\x00\x00\x00\x00\x01a")
	expectFailedCall := func(r *harness.Response) {
		sc.Helper()
		status := r.Header.Get("Grpc-Status") + r.Trailer.Get("Grpc-Status")
		if status == "0" || status == "" && r.Status == http.StatusOK {
			sc.Errorf("expected a failed call, got %v", r)
		}
	}
	expectFailedCall(sc.sendRequest(sc.a, call, withKey("")))
	if sc.version == harness.OldestExtProc {
		// This Envoy cannot take trailers from a processor, so every keyed call is rejected.
		r := sc.sendRequest(sc.a, call)
		expectFailedCall(r)
		if !strings.Contains(r.Header.Get("Grpc-Message"), "ProtocolNotSupported") {
			sc.Errorf("expected ProtocolNotSupported, got %v", r)
		}
		sc.expectExecutionCount(0)
		return
	}
	running, hold := sc.startBlockedAttempt(sc.a, call)
	expectFailedCall(sc.sendRequest(sc.b, call))
	hold.Release()
	running.Wait(sc)
	expectFailedCall(sc.sendRequest(sc.b, call, withBody("\x00\x00\x00\x00\x01b")))
	sc.expectExecutionCount(1)
}

var encoders = map[string]func(io.Writer) io.WriteCloser{
	"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
	"zstd": func(w io.Writer) io.WriteCloser {
		encoder, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
		return encoder
	},
}

func testReplayCodings(sc *scenario) {
	text := strings.Repeat(payment, 100)
	for coding, newEncoder := range encoders {
		var compressed bytes.Buffer
		encoder := newEncoder(&compressed)
		_, _ = io.WriteString(encoder, text)
		testutil.Must(sc, encoder.Close())

		sc := sc.withNewKey()
		sc.setHandlers(respondWith(created, http.Header{"Content-Encoding": {coding}}, compressed.String()))
		first := sc.sendFirstAttempt(sc.a, withHeader("Accept-Encoding", coding))
		sc.expectBody(first, compressed.String())
		for _, notAccepting := range []requestOption{combineOptions(), withHeader("Accept-Encoding", "identity"), withHeader("Accept-Encoding", "*, "+coding+";q=0")} {
			sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b, notAccepting), &harness.Response{Status: created, Body: text}).Header, "Content-Encoding")
		}
		accepts := withHeader("Accept-Encoding", "compress, "+strings.ToUpper(coding)+";q=0.5")
		sc.expectHeader(sc.expectReplay(sc.sendRequest(sc.b, accepts), first).Header, "Content-Encoding", coding)
		sc.expectExecutionCount(1)
	}
}
