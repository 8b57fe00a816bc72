package grpc_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// handler responds to a call whose request has been read. paymentID is unique to this execution.
type handler func(stream grpc.ServerStream, paymentID string) error

// server is a grpc-go server that accepts any method, and counts the executions for each test-id.
type server struct {
	addr string

	mu              sync.Mutex
	handlers        map[string][]handler
	executionCounts map[string]int
	metadata        map[string]metadata.MD
}

func startServer(t *testing.T) *server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	s := &server{addr: listener.Addr().String(), handlers: map[string][]handler{}, executionCounts: map[string]int{}, metadata: map[string]metadata.MD{}}
	grpcServer := grpc.NewServer(grpc.UnknownServiceHandler(s.handle))
	go func() { _ = grpcServer.Serve(listener) }()
	t.Cleanup(grpcServer.Stop)
	return s
}

func (s *server) handle(_ any, stream grpc.ServerStream) error {
	for {
		if err := stream.RecvMsg(&emptypb.Empty{}); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	incoming, _ := metadata.FromIncomingContext(stream.Context())
	id := append(incoming.Get("test-id"), incoming.Get("idempotency-key")...)[0]
	s.mu.Lock()
	index, next := s.executionCounts[id], respondOK
	if index < len(s.handlers[id]) {
		next = s.handlers[id][index]
	}
	s.executionCounts[id], s.metadata[id] = index+1, incoming
	s.mu.Unlock()
	return next(stream, fmt.Sprint("pay_", index+1))
}

// setHandlers sets the handlers of id's first executions. Later ones succeed.
func (s *server) setHandlers(id string, handlers ...handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers[id] = handlers
}

func (s *server) readExecutions(id string) (count int, last metadata.MD) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.executionCounts[id], s.metadata[id]
}

func respondOK(stream grpc.ServerStream, paymentID string) error {
	stream.SetTrailer(metadata.Pairs("receipt", paymentID))
	return stream.SendMsg(wrapperspb.String(paymentID))
}

// respondTrailersOnly fails with code and trailers, in one HEADERS frame.
func respondTrailersOnly(code codes.Code, trailers ...string) handler {
	return func(stream grpc.ServerStream, paymentID string) error {
		stream.SetTrailer(metadata.Pairs(trailers...))
		return status.Error(code, paymentID)
	}
}

// respondInTrailers sends the headers first, and then fails with code and trailers.
func respondInTrailers(code codes.Code, trailers ...string) handler {
	return func(stream grpc.ServerStream, paymentID string) error {
		if err := stream.SendHeader(nil); err != nil {
			return err
		}
		return respondTrailersOnly(code, trailers...)(stream, paymentID)
	}
}

// respondAfter succeeds once hold is released, unless the call has been canceled or has a deadline that has passed.
func respondAfter(hold *harness.Hold) handler {
	return func(stream grpc.ServerStream, paymentID string) error {
		hold.Block()
		if err := stream.Context().Err(); err != nil {
			return status.FromContextError(err).Err()
		}
		return respondOK(stream, paymentID)
	}
}
