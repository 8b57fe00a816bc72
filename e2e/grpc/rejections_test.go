package grpc_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"slices"
	"strconv"
	"strings"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func encodeFrame(flags byte, message []byte) string {
	return string(append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(message))), message...))
}

// post sends a body that no gRPC library would. headers are names and values, alternating.
func (sc *scenario) post(contentType, body string, headers ...string) *harness.Response {
	request := harness.Request{Path: chargeMethod, Key: sc.key, Body: body, Header: http.Header{"Content-Type": {contentType}, "Te": {"trailers"}}}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	return harness.NewClient(sc, harness.HTTP2).Send(sc, sc.Addr, request)
}

func (sc *scenario) decodeStatus(encoded []byte) result {
	var decoded statuspb.Status
	testutil.Must(sc, proto.Unmarshal(encoded, &decoded))
	return newResult(status.FromProto(&decoded), "")
}

func (sc *scenario) decodeTrailers(trailers http.Header) result {
	encoded, err := base64.RawStdEncoding.DecodeString(trailers.Get("Grpc-Status-Details-Bin"))
	testutil.Must(sc, err)
	r := sc.decodeStatus(encoded)
	if trailers.Get("Grpc-Status") != strconv.Itoa(int(r.code)) {
		sc.Errorf("%s: grpc-status differs from the details: %v", sc.key, trailers)
	}
	return r
}

func testInvalidBodies(sc *scenario) {
	var bomb bytes.Buffer
	compressor := gzip.NewWriter(&bomb)
	_, _ = compressor.Write(encodeField(2, strings.Repeat("x", 8<<20)))
	compressor.Close()
	nested := encodeCharge(1)
	for range 2000 {
		nested = encodeField(5, nested)
	}
	valid := encodeFrame(0, encodeCharge(1200))
	for name, test := range map[string]struct {
		body   string
		code   codes.Code
		reason string
	}{
		"partial frame header":   {valid[:3], codes.InvalidArgument, "BodyInvalid"},
		"truncated frame":        {valid[:len(valid)-1], codes.InvalidArgument, "BodyInvalid"},
		"invalid flags":          {encodeFrame(7, encodeCharge(1)), codes.InvalidArgument, "BodyInvalid"},
		"invalid gzip":           {encodeFrame(1, encodeCharge(1)), codes.InvalidArgument, "BodyInvalid"},
		"truncated field":        {encodeFrame(0, encodeCharge(1)[:5]), codes.InvalidArgument, "BodyInvalid"},
		"deep nesting":           {encodeFrame(0, nested), codes.InvalidArgument, "BodyInvalid"},
		"string for a message":   {encodeFrame(0, encodeField(5, "a message of another type")), codes.InvalidArgument, "BodyInvalid"},
		"bytes for a string":     {encodeFrame(0, encodeField(2, "\xff\xfe")), codes.InvalidArgument, "BodyInvalid"},
		"4 GiB frame":            {"\x00\xff\xff\xff\xff", codes.ResourceExhausted, "BodyTooLarge"},
		"compressed bomb":        {encodeFrame(1, bomb.Bytes()), codes.ResourceExhausted, "BodyTooLarge"},
		"no message":             {"", codes.InvalidArgument, "StreamingNotSupported"},
		"two messages in a read": {valid + valid, codes.InvalidArgument, "StreamingNotSupported"},
	} {
		sc := sc.withKey(name)
		response := sc.post("application/grpc", test.body, "Grpc-Encoding", "gzip")
		sc.expectError(sc.decodeTrailers(response.Header), test.code, test.reason)
		sc.expectKeyUnbound()
	}
}

func testStreamingCalls(sc *scenario) {
	description := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	// Neither stream is half-closed.
	for _, messageCount := range []int{1, 2} {
		sc := sc.withKey(messageCount)
		stream, err := sc.conn.NewStream(sc.newKeyedContext(), description, opaqueMethod)
		testutil.Must(sc, err)
		for range messageCount {
			_ = stream.SendMsg(newRawMessage(encodeCharge(1))) // RecvMsg returns the status.
		}
		sc.expectError(newResult(status.Convert(stream.RecvMsg(&wrapperspb.StringValue{})), ""), codes.InvalidArgument, "StreamingNotSupported")
		sc.expectKeyUnbound()
	}

	stream, err := sc.conn.NewStream(metadata.AppendToOutgoingContext(sc.Context(), "test-id", sc.key), description, opaqueMethod)
	testutil.Must(sc, err)
	for range 3 {
		testutil.Must(sc, stream.SendMsg(newRawMessage(encodeCharge(1))))
	}
	testutil.Must(sc, stream.CloseSend())
	testutil.Must(sc, stream.RecvMsg(&wrapperspb.StringValue{}))
	sc.expectExecutionCount(1)
}
