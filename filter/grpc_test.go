package filter

import (
	"encoding/base64"
	"net/url"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy"
)

func TestDetectProtocol(t *testing.T) {
	for contentType, expected := range map[string]Protocol{
		"": HTTP, "application/json": HTTP, "application/grpcish": HTTP, "application/proto": HTTP,
		"application/grpc": GRPC, "application/grpc+proto": GRPC, "Application/GRPC; x=1": GRPC,
		"application/grpc-web+proto": GRPCWeb, "application/grpc-web-text": GRPCWebText, "application/connect+json": ConnectStreaming,
	} {
		if got := DetectProtocol(newContentType(contentType)); got != expected {
			t.Errorf("%q: got %d, expected %d", contentType, got, expected)
		}
	}
}

func TestGRPCErrorCodes(t *testing.T) {
	for _, test := range []struct {
		code     code.Code
		pushback string
		kinds    []*problemKind
	}{
		{code.Code_UNAVAILABLE, "1000", []*problemKind{requestInProgress, storeUnavailable, overloaded, serviceUnreachable}},
		{code.Code_UNAVAILABLE, "", []*problemKind{upstreamReset}},
		{code.Code_RESOURCE_EXHAUSTED, "1000", []*problemKind{tooManyRequests}},
		{code.Code_RESOURCE_EXHAUSTED, "-1", []*problemKind{bodyTooLarge, responseTooLarge}},
		{code.Code_INVALID_ARGUMENT, "", []*problemKind{fingerprintMismatch, keyMissing, keyInvalid, scopeMissing, bodyInvalid, streamingNotSupported, protocolNotSupported}},
		{code.Code_FAILED_PRECONDITION, "", []*problemKind{outcomeUnknown, responseNotStored, callerChanged, fingerprintCollision}},
		{code.Code_DEADLINE_EXCEEDED, "", []*problemKind{upstreamTimeout}},
		{code.Code_INTERNAL, "", []*problemKind{internalError, loopDetected, responseTruncated}},
	} {
		for _, kind := range test.kinds {
			if got, pushback := kind.grpcCode(), kind.withDetail("").encodeTrailers().Get("grpc-retry-pushback-ms"); got != test.code || pushback != test.pushback {
				t.Errorf("%s: got %v with pushback %q, expected %v with %q", kind.name, got, pushback, test.code, test.pushback)
			}
		}
	}
}

// An error's text can quote a request, which must not break the headers or exceed a client's limit on metadata.
func FuzzGRPCError(f *testing.F) {
	f.Add("100% \r\nx: é\xff")
	f.Add(strings.Repeat("é", 5000))
	f.Fuzz(func(t *testing.T, text string) {
		p := fingerprintMismatch.withDetail(text)
		p.document.Changed = []string{text, text}
		trailers := p.encodeTrailers()
		if trailers.Size() > 7<<10 || strings.ContainsFunc(trailers.Get("grpc-message"), func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("the trailers are too large or not ASCII: %q", trailers)
		}
		var decoded status.Status
		var info errdetails.ErrorInfo
		encoded, err := base64.RawStdEncoding.DecodeString(trailers.Get("grpc-status-details-bin"))
		testutil.Must(t, err)
		testutil.Must(t, proto.Unmarshal(encoded, &decoded))
		testutil.Must(t, decoded.GetDetails()[0].UnmarshalTo(&info))
		if message, err := url.PathUnescape(trailers.Get("grpc-message")); err != nil || message != decoded.GetMessage() || info.GetReason() != p.name {
			t.Errorf("grpc-message %q and the details %v disagree", message, &decoded)
		}
	})
}

func FuzzUnaryFraming(f *testing.F) {
	for _, body := range []string{"", "\x00", "\x00\x00\x00\x00\x00", "\x01\x00\x00\x00\x02ab", "\x00\x00\x00\x00\x01ab", "\x02\x00\x00\x00\x00", "\x00\xff\xff\xff\xff"} {
		f.Add([]byte(body))
	}
	route := &policy.Route{MaxRequestBytes: 64}
	f.Fuzz(func(t *testing.T, body []byte) {
		isUnary := len(body) >= frameHeaderSize && len(body) <= route.MaxRequestBytes && body[0] <= 1 &&
			string(body) == string(encodeFrame(body[0], body[frameHeaderSize:]))
		if p := checkUnaryFraming(body, true, route); (p == nil) != isUnary {
			t.Fatalf("%q: got %+v", body, p)
		}
		for size := 0; isUnary && size <= len(body); size++ {
			if p := checkUnaryFraming(body[:size], false, route); p != nil {
				t.Fatalf("the first %d bytes of %q: got %+v", size, body, p)
			}
		}
	})
}

func TestGRPCTrailersDecideResult(t *testing.T) {

	policies, err := policy.Parse("policy", []byte("{apiVersion: idemgate/v1, name: p, routes: {r: {match: POST /p, scope: shared}}}"))
	testutil.Must(t, err)
	route := policies.Routes()[0]
	for _, test := range []struct {
		head            grpcResponse
		status, outcome string
		expected        AttemptResult
	}{
		{grpcResponse{attemptCount: 1}, "0", "", ResultStored},
		{grpcResponse{attemptCount: 1}, "", "", ResultUnknown},
		{grpcResponse{attemptCount: 1, declaresStore: true}, "", "", ResultNotStored},
		{grpcResponse{attemptCount: 1}, "-16", "", ResultStored},
		{grpcResponse{attemptCount: 1}, "429", "", ResultStored},
		{grpcResponse{attemptCount: 1}, "16", "", ResultReleased},
		{grpcResponse{attemptCount: 2}, "16", "", ResultUnknown},
		{grpcResponse{attemptCount: 2}, "0", "release", ResultUnknown},
		{grpcResponse{attemptCount: 1}, "0", "other", ResultUnknown},
		{grpcResponse{attemptCount: 1, declaresStore: true}, "16", "", ResultStored},
		{grpcResponse{attemptCount: 1, declaresStore: true}, "0", "release", ResultUnknown},
	} {
		x := &Exchange{route: route, attempt: attempt{grpc: test.head}}
		x.attempt.grpc.expectsTrailers, x.attempt.recorder.response.Status = true, 200
		trailers := httpmsg.Headers{{Name: httpmsg.HeaderOutcome, Value: test.outcome}}
		if test.status != "" {
			trailers = append(trailers, httpmsg.Field{Name: headerGRPCStatus, Value: test.status})
		}
		if got := x.classifyGRPCTrailers(trailers); got != test.expected {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}
