package extproc

import (
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// maxExtension is the largest max_message_timeout. Envoy ignores a request for more.
const maxExtension = time.Hour

// These values are shared between replies, and are read-only.
var (
	markUndecided = newHeaderMutation(nil, undecided)
	appendLine    = wrapperspb.Bool(true)
)

// newModeOverride sets every field, because an omitted one reverts to the filter's configuration.
func newModeOverride(request, response modev3.ProcessingMode_BodySendMode, responseHeaders bool) *modev3.ProcessingMode {
	return &modev3.ProcessingMode{
		RequestBodyMode:     request,
		RequestTrailerMode:  sendIf(request != modev3.ProcessingMode_NONE),
		ResponseHeaderMode:  sendIf(responseHeaders),
		ResponseBodyMode:    response,
		ResponseTrailerMode: sendIf(response != modev3.ProcessingMode_NONE),
	}
}

func sendIf(enabled bool) modev3.ProcessingMode_HeaderSendMode {
	if enabled {
		return modev3.ProcessingMode_SEND
	}
	return modev3.ProcessingMode_SKIP
}

// newHeaderMutation replaces with the first line of a name and appends the others, so that a header
// that the route adds is not doubled.
func newHeaderMutation(remove []string, set httpmsg.Headers) *extprocv3.HeaderMutation {
	if len(remove) == 0 && len(set) == 0 {
		return nil
	}
	type line struct {
		option corev3.HeaderValueOption
		header corev3.HeaderValue
	}
	lines := make([]line, len(set))
	values := make([]byte, 0, set.Size())
	seen := map[string]bool{}
	edits := &extprocv3.HeaderMutation{RemoveHeaders: remove, SetHeaders: make([]*corev3.HeaderValueOption, len(set))}
	for i, field := range set {
		l := &lines[i]
		values = append(values, field.Value...)
		l.header.Key, l.header.RawValue = field.Name, values[len(values)-len(field.Value):]
		l.option.Header = &l.header
		if seen[field.Name] {
			l.option.Append = appendLine //nolint:staticcheck // Envoy's ext_proc ignores append_action.
		}
		seen[field.Name] = true
		edits.SetHeaders[i] = &l.option
	}
	return edits
}

func newCommonResponse(edits *extprocv3.HeaderMutation) *extprocv3.CommonResponse {
	if edits == nil {
		return nil
	}
	return &extprocv3.CommonResponse{HeaderMutation: edits}
}

func requestHeadersReply(edits *extprocv3.HeaderMutation) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestHeaders{
		RequestHeaders: &extprocv3.HeadersResponse{Response: newCommonResponse(edits)},
	}}
}

func requestBodyReply(edits *extprocv3.HeaderMutation) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestBody{
		RequestBody: &extprocv3.BodyResponse{Response: newCommonResponse(edits)},
	}}
}

// duplexBodyReply gives Envoy a chunk of the request body to forward.
func duplexBodyReply(chunk []byte, end bool) *extprocv3.ProcessingResponse {
	mutation := &extprocv3.BodyMutation_StreamedResponse{StreamedResponse: &extprocv3.StreamedBodyResponse{Body: chunk, EndOfStream: end}}
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestBody{
		RequestBody: &extprocv3.BodyResponse{Response: &extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{Mutation: mutation}}},
	}}
}

func requestTrailersReply() *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_RequestTrailers{
		RequestTrailers: &extprocv3.TrailersResponse{},
	}}
}

func responseHeadersReply(edits *extprocv3.HeaderMutation) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseHeaders{
		ResponseHeaders: &extprocv3.HeadersResponse{Response: newCommonResponse(edits)},
	}}
}

func responseBodyReply(edits *extprocv3.HeaderMutation) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseBody{
		ResponseBody: &extprocv3.BodyResponse{Response: newCommonResponse(edits)},
	}}
}

func responseTrailersReply(edits *extprocv3.HeaderMutation) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ResponseTrailers{
		ResponseTrailers: &extprocv3.TrailersResponse{HeaderMutation: edits},
	}}
}

// immediateResponse omits the trailers, for which the message has no field.
func immediateResponse(response *filter.LocalResponse) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_ImmediateResponse{
		ImmediateResponse: &extprocv3.ImmediateResponse{
			Status:  &typev3.HttpStatus{Code: typev3.StatusCode(response.Status)},
			Headers: newHeaderMutation(nil, response.Headers),
			Body:    response.Body,
			Details: response.Details,
		},
	}}
}

func streamedReply(part *extprocv3.StreamedImmediateResponse) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{Response: &extprocv3.ProcessingResponse_StreamedImmediateResponse{StreamedImmediateResponse: part}}
}

func streamedHeadersReply(headers httpmsg.Headers, end bool) *extprocv3.ProcessingResponse {
	return streamedReply(&extprocv3.StreamedImmediateResponse{Response: &extprocv3.StreamedImmediateResponse_HeadersResponse{
		HeadersResponse: &extprocv3.HttpHeaders{Headers: newJoinedHeaderMap(headers), EndOfStream: end},
	}})
}

func streamedBodyReply(chunk []byte, end bool) *extprocv3.ProcessingResponse {
	return streamedReply(&extprocv3.StreamedImmediateResponse{Response: &extprocv3.StreamedImmediateResponse_BodyResponse{
		BodyResponse: &extprocv3.StreamedBodyResponse{Body: chunk, EndOfStream: end},
	}})
}

func streamedTrailersReply(trailers httpmsg.Headers) *extprocv3.ProcessingResponse {
	return streamedReply(&extprocv3.StreamedImmediateResponse{Response: &extprocv3.StreamedImmediateResponse_TrailersResponse{
		TrailersResponse: newJoinedHeaderMap(trailers),
	}})
}

// newJoinedHeaderMap joins the values of a repeated name with commas (RFC 9110, section 5.3), because
// Envoy keeps only the last line of each name in a streamed response.
func newJoinedHeaderMap(fields httpmsg.Headers) *corev3.HeaderMap {
	lines, values := make([]corev3.HeaderValue, len(fields)), make([]byte, 0, fields.Size())
	joined := make([]*corev3.HeaderValue, 0, len(fields))
	indexes := map[string]int{}
	for i, field := range fields {
		if index, found := indexes[field.Name]; found {
			joined[index].RawValue = append(append(joined[index].RawValue, ','), field.Value...)
			continue
		}
		values = append(values, field.Value...)
		lines[i].Key, lines[i].RawValue = field.Name, slices.Clip(values[len(values)-len(field.Value):])
		indexes[field.Name], joined = len(joined), append(joined, &lines[i])
	}
	return &corev3.HeaderMap{Headers: joined}
}

func timeoutExtension(timeout time.Duration) *extprocv3.ProcessingResponse {
	return &extprocv3.ProcessingResponse{OverrideMessageTimeout: durationpb.New(min(timeout, maxExtension))}
}
