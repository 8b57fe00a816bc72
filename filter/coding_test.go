package filter_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

func newAcceptEncoding(value string) httpmsg.Field {
	return httpmsg.Field{Name: "accept-encoding", Value: value}
}

func encodeResponse(t testing.TB, codings string, body []byte) httpmsg.Response {
	for coding := range strings.SplitSeq(codings, ", ") {
		var out bytes.Buffer
		var encoder io.WriteCloser
		switch strings.ToLower(coding) {
		case "gzip", "x-gzip":
			encoder = gzip.NewWriter(&out)
		case "deflate":
			encoder = zlib.NewWriter(&out)
		case "br":
			encoder = brotli.NewWriterLevel(&out, 1)
		case "zstd":
			encoder, _ = zstd.NewWriter(&out)
		default:
			continue
		}
		if _, err := encoder.Write(body); err != nil || encoder.Close() != nil {
			t.Fatalf("%s: %v", coding, err)
		}
		body = out.Bytes()
	}
	return httpmsg.Response{Status: 201, Body: body, Headers: httpmsg.Headers{
		{Name: "content-encoding", Value: codings}, {Name: "etag", Value: `"1"`}, {Name: "content-digest", Value: "sha-256=:AA==:"},
	}}
}

// isDecoded reports whether a replay is the decoded form of stored. It fails the test unless the replay is that or the
// stored form.
func isDecoded(t testing.TB, got clientResponse, stored httpmsg.Response) bool {
	t.Helper()
	replayedHeader := httpmsg.Field{Name: httpmsg.HeaderReplayed, Value: "true"}
	if bytes.Equal(got.Body, stored.Body) && slices.Equal(got.Headers, append(slices.Clone(stored.Headers), replayedHeader)) {
		return false
	}
	if !bytes.Equal(got.Body, created.Body) || !slices.Equal(got.Headers, httpmsg.Headers{{Name: "etag", Value: `W/"1"`}, replayedHeader}) {
		t.Fatalf("the replay is neither as stored nor decoded: %s %v, %d bytes", got.Kind, got.Headers, len(got.Body))
	}
	return true
}

// rejectsGzip follows RFC 9110, section 12.5.3.
var rejectsGzip = map[string]bool{
	"gzip": false, "GZip": false, "x-gzip": false, "br, gzip;q=0.001": false, "*": false, "gzip ; q=1.0": false, "*;q=0, gzip": false, ",,gzip": false,
	"": true, "identity": true, "br": true, "gzip;q=0": true, "gzip; Q=0.000": true, "*, gzip;q=0": true, "*;q=0": true, "gzipped": true,
}

func TestAcceptEncoding(t *testing.T) {
	fx, stored := newFixture(t, fixtureOptions{cache: true}), encodeResponse(t, "gzip", created.Body)
	fx.runFirstAttempt("negotiated", stored, newAcceptEncoding("gzip"))
	for value, expected := range rejectsGzip {
		if got := isDecoded(t, fx.runExchange("negotiated", payment, newAcceptEncoding(value)), stored); got != expected {
			t.Errorf("%q: decoded is %t", value, got)
		}
	}
	if isDecoded(t, fx.runExchange("negotiated", payment, newAcceptEncoding("br"), newAcceptEncoding("gzip")), stored) {
		t.Error("the second Accept-Encoding header was ignored")
	}
	if !isDecoded(t, fx.runExchange("negotiated", payment), stored) {
		t.Error("a retry without Accept-Encoding got the coding that the first attempt negotiated")
	}
	fx.runFirstAttempt("not-negotiated", stored)
	if isDecoded(t, fx.runExchange("not-negotiated", payment), stored) {
		t.Error("a retry with the first attempt's headers got a different body")
	}
}

func FuzzAcceptEncoding(f *testing.F) {
	for value := range rejectsGzip {
		f.Add(value)
	}
	f.Add("gzip;q=NaN;=,*;q=1e999")
	backend, stored := newBackend(f), encodeResponse(f, "gzip", created.Body)
	newFixture(f, fixtureOptions{backend: backend}).runFirstAttempt("k", stored, newAcceptEncoding("gzip"))
	f.Fuzz(func(t *testing.T, value string) {
		plain := isDecoded(t, newFixture(t, fixtureOptions{backend: backend}).runExchange("k", payment, newAcceptEncoding(value)), stored)
		if !plain && !strings.Contains(strings.ToLower(value), "gzip") && !strings.Contains(value, "*") {
			t.Errorf("%q got gzip", value)
		}
	})
}

func TestEachCodingIsDecoded(t *testing.T) {
	for _, codings := range []string{"gzip", "X-Gzip", "deflate", "br", "zstd", "gzip, br", "identity, zstd"} {
		runWithFakeClock(t, codings, func(t *testing.T) {
			fx, stored := newFixture(t, fixtureOptions{}), encodeResponse(t, codings, created.Body)
			fx.runFirstAttempt("k", stored, newAcceptEncoding("*"))
			if !isDecoded(t, fx.runExchange("k", payment, newAcceptEncoding("identity")), stored) {
				t.Error("the replay was not decoded")
			}
			fx.waitUntilIdle()
		})
	}
}

func TestUndecodableResponseIsReplayedAsStored(t *testing.T) {
	truncated := encodeResponse(t, "gzip", created.Body)
	truncated.Body = truncated.Body[:len(truncated.Body)-4]
	for name, stored := range map[string]httpmsg.Response{
		"unknown": encodeResponse(t, "compress", created.Body), "truncated": truncated,
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			fx := newFixture(t, fixtureOptions{})
			fx.runFirstAttempt("k", stored, newAcceptEncoding("*"))
			if isDecoded(t, fx.runExchange("k", payment, newAcceptEncoding("identity")), stored) {
				t.Error("the replay was decoded")
			}
			fx.waitUntilIdle()
		})
	}
}

func TestLargeDecodedReplayIsStreamed(t *testing.T) {
	const decodedSize = 20 << 20
	for _, coding := range []string{"gzip", "zstd"} {
		runWithFakeClock(t, coding, func(t *testing.T) {
			fx := newFixture(t, fixtureOptions{})
			fx.runFirstAttempt("k", encodeResponse(t, coding, make([]byte, decodedSize)), newAcceptEncoding("*"))
			fx.waitUntilIdle()
			h := fx.openStream()
			step := h.waitForStep(h.sendRequest("k", payment))
			if !step.Response.Streamed || fx.MemoryInUse() >= decodedSize {
				t.Errorf("Streamed is %t, and %d bytes are reserved", step.Response.Streamed, fx.MemoryInUse())
			}
			if got := h.finishExchange(step, created); got.WasReset || len(got.Body) != decodedSize {
				t.Errorf("the replay has %d bytes, and WasReset is %t", len(got.Body), got.WasReset)
			}
			fx.waitUntilIdle()
		})
	}
}

func TestDecodingErrorAfterFirstPartResetsReplay(t *testing.T) {
	fx, stored := newFixture(t, fixtureOptions{}), encodeResponse(t, "gzip", make([]byte, 1<<20))
	stored.Body = stored.Body[:len(stored.Body)-4]
	fx.runFirstAttempt("k", stored, newAcceptEncoding("gzip"))
	if got := fx.expectResult("k", payment, "replay"); !got.WasReset {
		t.Errorf("the replay ended normally after %d bytes", len(got.Body))
	}
}

func TestTakeoverRecordsItsOwnNegotiation(t *testing.T) {
	runWithFakeClock(t, "gzip", func(t *testing.T) {
		fx, stored := newFixture(t, fixtureOptions{route: "onUnknown: retry"}), encodeResponse(t, "gzip", created.Body)
		h := fx.openStream()
		h.waitForStep(h.sendRequest("k", payment))
		h.Close()
		fx.waitUntilIdle()
		fx.runFirstAttempt("k", stored, newAcceptEncoding("gzip"))
		if !isDecoded(t, fx.runExchange("k", payment), stored) {
			t.Error("a retry without Accept-Encoding got the coding that the takeover negotiated")
		}
	})
}
