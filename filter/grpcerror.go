package filter

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	errorDomain   = "idemgate.io"
	errorInfoType = "google.rpc.ErrorInfo"
	// retryPushbackMillis equals the Retry-After of an HTTP error.
	retryPushbackMillis = "1000"
	// maxErrorTextSize bounds the message and the changed fields, since clients reject more than 8 KiB of metadata.
	maxErrorTextSize = 1 << 10

	// The flags of the frames that end a gRPC-Web response and a Connect stream.
	webTrailersFlag, connectEndStreamFlag = 0x80, 0x02
)

// grpcCode returns the gRPC status code for the problem.
func (k *problemKind) grpcCode() code.Code {
	switch {
	case k.status == http.StatusTooManyRequests || k == bodyTooLarge || k == responseTooLarge:
		return code.Code_RESOURCE_EXHAUSTED
	case k.transient || k == upstreamReset:
		return code.Code_UNAVAILABLE
	case k == upstreamTimeout:
		return code.Code_DEADLINE_EXCEEDED
	case k.status == http.StatusConflict:
		return code.Code_FAILED_PRECONDITION
	case k.status < http.StatusInternalServerError:
		return code.Code_INVALID_ARGUMENT
	}
	return code.Code_INTERNAL
}

// encodeRPC encodes the problem as an error of a protocol other than HTTP.
func (p *problem) encodeRPC(protocol Protocol) httpmsg.Response {
	switch protocol {
	case GRPC:
		return httpmsg.Response{Status: http.StatusOK, Headers: append(newContentType("application/grpc"), p.encodeTrailers()...)}
	case GRPCWeb:
		return httpmsg.Response{Status: http.StatusOK, Headers: newContentType("application/grpc-web+proto"), Body: p.encodeWebTrailers()}
	case GRPCWebText:
		body := base64.StdEncoding.AppendEncode(nil, p.encodeWebTrailers())
		return httpmsg.Response{Status: http.StatusOK, Headers: newContentType("application/grpc-web-text+proto"), Body: body}
	case ConnectStreaming:
		body := encodeFrame(connectEndStreamFlag, fmt.Appendf(nil, `{"error":%s}`, p.encodeConnectError()))
		return httpmsg.Response{Status: http.StatusOK, Headers: newContentType("application/connect+proto"), Body: body}
	}
	response := httpmsg.Response{Status: p.status, Headers: newContentType("application/json"), Body: p.encodeConnectError()}
	if p.transient {
		response.Headers = append(response.Headers, httpmsg.Field{Name: "retry-after", Value: "1"})
	}
	return response
}

func newContentType(mediaType string) httpmsg.Headers {
	return httpmsg.Headers{{Name: "content-type", Value: mediaType}}
}

func (p *problem) message() string { return truncateText(p.name + ": " + p.document.Detail) }

// truncateText returns valid UTF-8, which protobuf requires of a string.
func truncateText(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxErrorTextSize)], "")
}

// encodeErrorInfo returns a google.rpc.ErrorInfo whose metadata has the members that the HTTP error would have.
func (p *problem) encodeErrorInfo() []byte {
	d := &p.document
	info := &errdetails.ErrorInfo{Reason: p.name, Domain: errorDomain, Metadata: map[string]string{}}
	members := httpmsg.Headers{
		{Name: "record", Value: d.Record}, {Name: "expected", Value: d.Expected}, {Name: "received", Value: d.Received},
		{Name: "version", Value: d.Version}, {Name: "changed", Value: strings.Join(d.Changed, ",")},
	}
	for _, member := range members {
		if member.Value != "" {
			info.Metadata[member.Name] = truncateText(member.Value)
		}
	}
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(info) // Only invalid UTF-8 is an error.
	return encoded
}

func (p *problem) encodeTrailers() httpmsg.Headers {
	statusCode, message := p.grpcCode(), p.message()
	details, _ := proto.Marshal(&status.Status{ // Only invalid UTF-8 is an error.
		Code: int32(statusCode), Message: message,
		Details: []*anypb.Any{{TypeUrl: "type.googleapis.com/" + errorInfoType, Value: p.encodeErrorInfo()}},
	})
	trailers := httpmsg.Headers{
		{Name: headerGRPCStatus, Value: strconv.Itoa(int(statusCode))},
		{Name: "grpc-message", Value: percentEncode(message)},
		{Name: "grpc-status-details-bin", Value: base64.RawStdEncoding.EncodeToString(details)},
	}
	switch {
	case p.transient:
		trailers = append(trailers, httpmsg.Field{Name: "grpc-retry-pushback-ms", Value: retryPushbackMillis})
	case statusCode == code.Code_RESOURCE_EXHAUSTED:
		// Retry policies often list this code, but a size limit is permanent. A negative value stops retries.
		trailers = append(trailers, httpmsg.Field{Name: "grpc-retry-pushback-ms", Value: "-1"})
	}
	return trailers
}

// percentEncode encodes the value of grpc-message.
func percentEncode(text string) string {
	encoded := make([]byte, 0, len(text))
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '%' {
			encoded = fmt.Appendf(encoded, "%%%02X", c)
		} else {
			encoded = append(encoded, c)
		}
	}
	return string(encoded)
}

func (p *problem) encodeWebTrailers() []byte {
	var block []byte
	for _, field := range p.encodeTrailers() {
		block = fmt.Appendf(block, "%s: %s\r\n", field.Name, field.Value)
	}
	return encodeFrame(webTrailersFlag, block)
}

func encodeFrame(flags byte, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(payload))), payload...)
}

func (p *problem) encodeConnectError() []byte {
	type detail struct {
		Type  string `json:"type"`
		Value string `json:"value"`
	}
	encoded, _ := json.Marshal(struct { // Strings always encode.
		Code    string   `json:"code"`
		Message string   `json:"message"`
		Details []detail `json:"details"`
	}{strings.ToLower(p.grpcCode().String()), p.message(), []detail{{errorInfoType, base64.RawStdEncoding.EncodeToString(p.encodeErrorInfo())}}})
	return encoded
}
