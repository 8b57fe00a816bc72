package serve

import (
	"context"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// healthServer ignores the store: unguarded requests need the processor during a store outage too.
type healthServer struct {
	*health.Server
	watchContext  context.Context
	cancelWatches context.CancelFunc
}

func registerHealth(server *grpc.Server) *healthServer {
	h := &healthServer{Server: health.NewServer()}
	h.watchContext, h.cancelWatches = context.WithCancel(context.Background())
	h.SetServingStatus(extprocv3.ExternalProcessor_ServiceDesc.ServiceName, healthv1.HealthCheckResponse_SERVING)
	healthv1.RegisterHealthServer(server, h)
	return h
}

// Watch returns when cancelWatches is called, because an open stream would block GracefulStop.
func (h *healthServer) Watch(request *healthv1.HealthCheckRequest, stream healthv1.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.watchContext, cancel)()
	return h.Server.Watch(request, watchStream{stream, ctx})
}

type watchStream struct {
	healthv1.Health_WatchServer
	ctx context.Context
}

func (s watchStream) Context() context.Context { return s.ctx }
