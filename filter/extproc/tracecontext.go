package extproc

import (
	"context"

	"go.opentelemetry.io/contrib/propagators/b3"
	"go.opentelemetry.io/otel/propagation"
	"google.golang.org/grpc/metadata"
)

const traceparentHeader = "traceparent"

var b3Propagator = b3.New()

// readTraceparent returns the span context that Envoy's tracer wrote to the stream's metadata, in W3C format.
// Envoy's Zipkin tracer writes B3.
func readTraceparent(ctx context.Context) string {
	carrier := metadataCarrier{ctx}
	if value := carrier.Get(traceparentHeader); value != "" || carrier.Get("x-b3-spanid")+carrier.Get("b3") == "" {
		return value
	}
	converted := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(b3Propagator.Extract(context.Background(), carrier), converted)
	return converted[traceparentHeader]
}

// metadataCarrier is a read-only propagation.TextMapCarrier for a stream's metadata.
type metadataCarrier struct{ ctx context.Context }

func (c metadataCarrier) Get(name string) string {
	if values := metadata.ValueFromIncomingContext(c.ctx, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (metadataCarrier) Set(string, string) {}
func (metadataCarrier) Keys() []string     { return nil }
