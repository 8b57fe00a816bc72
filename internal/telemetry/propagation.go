package telemetry

import (
	"context"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	traceparentHeader = "traceparent"
	tracestateHeader  = "tracestate"
)

// extractSpan returns the span context in headers, which is invalid if there is none.
func extractSpan(propagator propagation.TextMapPropagator, headers httpmsg.Headers) trace.SpanContext {
	return trace.SpanContextFromContext(propagator.Extract(context.Background(), &headerCarrier{headers: headers}))
}

// parseTraceparent parses the value of a W3C traceparent header, regardless of OTEL_PROPAGATORS.
func parseTraceparent(value string) trace.SpanContext {
	return extractSpan(propagation.TraceContext{}, httpmsg.Headers{{Name: traceparentHeader, Value: value}})
}

// injectSpan writes span to headers in place, replacing the client's span context.
// The client's tracestate is kept verbatim if span continues the client's trace.
func injectSpan(propagator propagation.TextMapPropagator, span, client trace.SpanContext, headers httpmsg.Headers) httpmsg.Headers {
	carrier := &headerCarrier{headers: headers, newTrace: span.TraceID() != client.TraceID()}
	propagator.Inject(trace.ContextWithSpanContext(context.Background(), span.WithTraceState(trace.TraceState{})), carrier)
	return carrier.headers
}

// headerCarrier adapts a header list to propagation.TextMapCarrier. Header names are lower-case.
type headerCarrier struct {
	headers  httpmsg.Headers
	newTrace bool
}

// Get returns "" for a repeated header, because its span context is ambiguous. Only tracestate may be repeated.
func (c *headerCarrier) Get(name string) string {
	if value, count := c.headers.Find(strings.ToLower(name)); count == 1 || name == tracestateHeader {
		return value
	}
	return ""
}

// Set replaces a header, and removes the headers that described its previous value.
func (c *headerCarrier) Set(name, value string) {
	name = strings.ToLower(name)
	c.headers = slices.DeleteFunc(c.headers, func(field httpmsg.Field) bool {
		return field.Name == name ||
			name == traceparentHeader && field.Name == tracestateHeader && c.newTrace ||
			name == "x-b3-spanid" && field.Name == "x-b3-parentspanid"
	})
	c.headers = append(c.headers, httpmsg.Field{Name: name, Value: value})
}

// Keys returns nil. Propagators call it only to extract baggage, which is forwarded unchanged.
func (c *headerCarrier) Keys() []string { return nil }
