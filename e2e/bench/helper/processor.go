//go:build bench

package main

import (
	"errors"
	"io"
	"log/slog"
	"net"

	filter "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	types "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"

	"github.com/idemgate/idemgate/e2e/bench/load"
	host "github.com/idemgate/idemgate/filter/extproc"
)

// idleProcessor requests the same messages as "idemgate serve", and does no work on them.
type idleProcessor struct {
	replay  bool
	receipt load.Receipt
}

// serveProcessor intercepts every stream of idemgate's own gRPC server, so that both have the same gRPC settings.
func serveProcessor(listener net.Listener, replay bool) error {
	idle := &idleProcessor{replay: replay, receipt: load.NewReceipt(load.ReceiptBytes)}
	interceptor := func(_ any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, _ grpc.StreamHandler) error {
		return idle.process(&grpc.GenericServerStream[extproc.ProcessingRequest, extproc.ProcessingResponse]{ServerStream: stream})
	}
	return host.New(nil, slog.Default()).Server(grpc.StreamInterceptor(interceptor)).Serve(listener)
}

var (
	bodies = &filter.ProcessingMode{
		RequestBodyMode: filter.ProcessingMode_BUFFERED_PARTIAL, ResponseBodyMode: filter.ProcessingMode_BUFFERED,
	}
	afterRequestHeaders = &extproc.ProcessingResponse{
		Response: &extproc.ProcessingResponse_RequestHeaders{RequestHeaders: &extproc.HeadersResponse{}}, ModeOverride: bodies,
	}
	afterRequestBody = &extproc.ProcessingResponse{
		Response: &extproc.ProcessingResponse_RequestBody{RequestBody: &extproc.BodyResponse{}},
	}
	afterResponseHeaders = &extproc.ProcessingResponse{
		Response: &extproc.ProcessingResponse_ResponseHeaders{ResponseHeaders: &extproc.HeadersResponse{}},
	}
	afterResponseBody = &extproc.ProcessingResponse{
		Response: &extproc.ProcessingResponse_ResponseBody{ResponseBody: &extproc.BodyResponse{}},
	}
)

func (p *idleProcessor) process(stream extproc.ExternalProcessor_ProcessServer) error {
	var head *extproc.HttpHeaders
	for {
		message, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		reply, last := afterResponseBody, true
		switch {
		case message.GetRequestHeaders() != nil:
			head, reply, last = message.GetRequestHeaders(), afterRequestHeaders, false
		case message.GetRequestBody() != nil && p.replay:
			reply = p.buildReplay(head)
		case message.GetRequestBody() != nil:
			reply, last = afterRequestBody, false
		case message.GetResponseHeaders() != nil:
			reply, last = afterResponseHeaders, false
		}
		if err := stream.Send(reply); err != nil || last {
			return err
		}
	}
}

func (p *idleProcessor) buildReplay(head *extproc.HttpHeaders) *extproc.ProcessingResponse {
	response := &extproc.ImmediateResponse{Status: &types.HttpStatus{Code: types.StatusCode_Created}}
	for _, h := range head.GetHeaders().GetHeaders() {
		if h.GetKey() == "idempotency-key" {
			response.Body = p.receipt.Append(make([]byte, 0, load.ReceiptBytes), h.GetRawValue())
		}
	}
	return &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_ImmediateResponse{ImmediateResponse: response}}
}
