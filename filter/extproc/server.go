// Package extproc runs the filter as an Envoy external processor. It only translates:
// Envoy's messages become an exchange's events, and the exchange's steps become replies.
package extproc

import (
	"log/slog"
	"time"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

const (
	// maxMessageBytes is well above Envoy's default buffers, so that an oversized body gets a 413, not a gRPC error.
	maxMessageBytes = 128 << 20
	// streamWorkers is the number of goroutines that are reused with their stacks. gRPC starts more as needed.
	streamWorkers = 256
	// streamWindow bounds what gRPC buffers for a stream whose handler is not in Recv. gRPC extends
	// it for the one message that is being received. Fixed windows also avoid gRPC's bandwidth probes.
	streamWindow     = 64 << 10
	connectionWindow = 16 << 20
	socketBuffer     = 128 << 10
)

// Processor serves Envoy's ext_proc streams for one gate.
type Processor struct {
	extprocv3.UnimplementedExternalProcessorServer

	gate    *filter.Gate
	log     *slog.Logger
	checker *configChecker
}

// New returns a processor that logs panics and errors in Envoy's configuration to log.
func New(gate *filter.Gate, log *slog.Logger) *Processor {
	return &Processor{gate: gate, log: log, checker: newConfigChecker(log)}
}

// Server returns a gRPC server for the processor, tuned for many short streams.
func (p *Processor) Server(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.NumStreamWorkers(streamWorkers),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connectionWindow),
		grpc.ReadBufferSize(socketBuffer),
		grpc.WriteBufferSize(socketBuffer),
		// Keepalive pings release the exchanges of an unreachable Envoy. Envoy's own pings are accepted at any rate.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Millisecond, PermitWithoutStream: true}),
	}, options...)...)
	extprocv3.RegisterExternalProcessorServer(server, p)
	return server
}

// Process handles one HTTP exchange. Envoy forwards the request after a nil result, whatever its
// failure mode, so nil is returned only after a decision.
func (p *Processor) Process(rpc extprocv3.ExternalProcessor_ProcessServer) (err error) {
	s := &stream{Processor: p, rpc: rpc}
	err = errPanic
	defer guard.Recover(p.log, nil)
	defer s.close()
	return s.run()
}
