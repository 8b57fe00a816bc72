package filter

import (
	"net/http"
	"slices"
	"strconv"

	"google.golang.org/genproto/googleapis/rpc/code"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

const headerGRPCStatus = "grpc-status"

// grpcResponse is the state of a gRPC response whose status is in its trailers.
type grpcResponse struct {
	// expectsTrailers is set by the response's headers.
	expectsTrailers bool
	// declaresStore is set if the headers have Idempotency-Outcome: store, which overrides the status.
	declaresStore bool
	attemptCount  int
	// hasTrailers is set once trailers have decided the result.
	hasTrailers bool
}

// readGRPCStatus returns the status code in trailers, or in the headers of a trailers-only response.
// As for a client, a malformed one is UNKNOWN.
func readGRPCStatus(fields httpmsg.Headers) (statusCode int, found bool) {
	text, count := fields.Find(headerGRPCStatus)
	if count == 0 {
		return 0, false
	}
	parsed, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return int(code.Code_UNKNOWN), true
	}
	return int(parsed), true
}

// startGRPCResponse makes the recorder wait for the trailers of a gRPC response, whatever its Content-Length.
func (x *Exchange) startGRPCResponse(head *ResponseHead) {
	_, isTrailersOnly := readGRPCStatus(head.Headers)
	if !isTrailersOnly && head.Status == http.StatusOK && hasMediaType(head.Headers.Get("content-type"), "application/grpc") {
		x.attempt.grpc = grpcResponse{expectsTrailers: true, declaresStore: readDeclaredResult(head.Headers) == ResultStored, attemptCount: head.Attempts}
		x.attempt.recorder.length = httpmsg.UnknownLength
	}
}

// recordEnd passes the end of a response to the recorder. The trailers of a gRPC response decide its result.
func (x *Exchange) recordEnd(trailers httpmsg.Headers) {
	a, g := &x.attempt, &x.attempt.grpc
	if g.expectsTrailers && a.recorder.isRecording() {
		g.hasTrailers = len(trailers) > 0
		if result := x.classifyGRPCTrailers(trailers); result != ResultStored {
			a.recorder.stopRecording(result)
		}
	}
	if g.expectsTrailers && a.transport == relayed {
		trailers = x.selectRelayedTrailers(trailers)
	}
	a.recorder.end(trailers)
}

func (x *Exchange) classifyGRPCTrailers(trailers httpmsg.Headers) AttemptResult {
	g := &x.attempt.grpc
	grpcStatus, found := readGRPCStatus(trailers)
	result := ResultStored
	switch {
	case !found:
		return x.attempt.classifyTruncated(ResultNotStored)
	case x.isRefusedByInnerFilter(trailers):
		result = ResultReleased
	case !g.declaresStore:
		result = classifyGRPCStatus(grpcStatus, g.attemptCount, x.route)
	}
	declared := applyDeclaredResult(&ResponseHead{Headers: trailers, Attempts: g.attemptCount}, result)
	if g.declaresStore && declared != result {
		// The trailers contradict the headers.
		return ResultUnknown
	}
	return declared
}

// classifyTruncated takes the result that a truncated HTTP response would have. The headers of a
// gRPC response do not say whether the call ran, so without its trailers the outcome is unknown.
func (a *attempt) classifyTruncated(result AttemptResult) AttemptResult {
	if a.grpc.expectsTrailers && !a.grpc.declaresStore && a.recorder.isRecording() {
		return ResultUnknown
	}
	return result
}

// selectRelayedTrailers returns the trailers that the client receives. The headers may have been sent before the result was known.
func (x *Exchange) selectRelayedTrailers(trailers httpmsg.Headers) httpmsg.Headers {
	if !x.request.keepsOutcomeHeader() {
		trailers = removeOutcomeField(trailers)
	}
	if x.attempt.recorder.result == ResultReleased && x.attempt.grpc.hasTrailers {
		trailers = slices.DeleteFunc(trailers, func(field httpmsg.Field) bool { return field.Name == httpmsg.HeaderRefused })
		trailers = append(trailers, newRefusedHeader(x.request.head.Headers))
	}
	return trailers
}

// newSavedStep returns the step that lets the rest of a forwarded response pass after the save.
func (x *Exchange) newSavedStep() Step {
	step := Step{Action: Continue, EditsTrailers: x.attempt.grpc.hasTrailers}
	if step.EditsTrailers && !x.request.keepsOutcomeHeader() && x.attempt.recorder.response.Trailers.Get(httpmsg.HeaderOutcome) != "" {
		step.Remove = outcomeHeaders
	}
	return step
}

// removeOutcomeField returns fields without Idempotency-Outcome. It does not modify them.
func removeOutcomeField(fields httpmsg.Headers) httpmsg.Headers {
	isOutcome := func(field httpmsg.Field) bool { return field.Name == httpmsg.HeaderOutcome }
	if !slices.ContainsFunc(fields, isOutcome) {
		return fields
	}
	return slices.DeleteFunc(slices.Clone(fields), isOutcome)
}

// isSmallGRPCResponse reports whether a relayed gRPC response should still be held until its trailers.
// A client then gets it in one step, or else an error that it can retry.
func (x *Exchange) isSmallGRPCResponse() bool {
	// Without a descriptor, the method could be a server-streaming one.
	return x.route.RPC != nil && x.attempt.grpc.expectsTrailers && x.attempt.recorder.size <= smallResponseSize
}
