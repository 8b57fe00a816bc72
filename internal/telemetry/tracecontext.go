package telemetry

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const requestIDHeader = "x-request-id"

// Begin selects the parent, the ids and the sampling decision of an exchange's span.
// An unsampled span has ids too, because End may force its export.
func (t *Telemetry) Begin(headers httpmsg.Headers, host filter.Parent) filter.Trace {
	if t.spans == nil {
		return filter.Trace{}
	}
	client := extractSpan(t.propagator, headers)
	parent := resolveEnvoySpan(host, client, headers)
	if !parent.HasTraceID() {
		parent = client
	}
	span := trace.SpanContextConfig{TraceID: parent.TraceID()}
	if !parent.HasTraceID() {
		fillRandomID(span.TraceID[:8])
		fillRandomID(span.TraceID[8:])
	}
	fillRandomID(span.SpanID[:])
	span.TraceFlags = parent.TraceFlags().WithSampled(t.sampler.shouldSample(parent, span.TraceID))
	if client.TraceID() == span.TraceID {
		span.TraceState = client.TraceState()
	}
	return filter.Trace{Parent: parent, Span: trace.NewSpanContext(span)}
}

// Inject sets the trace context of a relayed request, as Envoy's router does for a forwarded one. The upstream's
// parent is idemgate's span if that is sampled, otherwise Envoy's. If neither applies, headers are unchanged.
func (t *Telemetry) Inject(own filter.Trace, host filter.Parent, headers httpmsg.Headers) httpmsg.Headers {
	if !own.Span.IsSampled() && host == (filter.Parent{}) {
		return headers
	}
	client := extractSpan(t.propagator, headers)
	parent := own.Span
	if !parent.IsSampled() {
		parent = resolveEnvoySpan(host, client, headers)
	}
	if !parent.IsValid() {
		return headers
	}
	return injectSpan(t.propagator, parent, client, headers)
}

// sampler implements OTEL_TRACES_SAMPLER. The SDK's parent-based sampler would allocate a context per request.
type sampler struct {
	parentBased bool
	root        sdktrace.Sampler
}

func (s sampler) shouldSample(parent trace.SpanContext, id trace.TraceID) bool {
	if s.parentBased && parent.HasTraceID() {
		return parent.IsSampled()
	}
	result := s.root.ShouldSample(sdktrace.SamplingParameters{ParentContext: context.Background(), TraceID: id})
	return result.Decision == sdktrace.RecordAndSample
}

// fillRandomID writes a random non-zero 8-byte value to id.
func fillRandomID(id []byte) { binary.BigEndian.PutUint64(id, max(rand.Uint64(), 1)) }

// resolveEnvoySpan returns Envoy's span for the request, which is invalid if Envoy does not trace.
//
// The module ABI exposes the span's ids but not its sampled flag, so the flag is derived as Envoy's tracer does
// since 1.39: x-request-id must be marked for tracing, and a continued trace must already be sampled.
func resolveEnvoySpan(host filter.Parent, client trace.SpanContext, headers httpmsg.Headers) trace.SpanContext {
	if host.Traceparent != "" {
		return parseTraceparent(host.Traceparent)
	}
	const shortTraceIDDigits = 16
	if len(host.TraceID) == shortTraceIDDigits {
		host.TraceID = strings.Repeat("0", shortTraceIDDigits) + host.TraceID
	}
	traceID, traceErr := trace.TraceIDFromHex(host.TraceID)
	// Envoy's Zipkin tracer exposes no span id. The result then has only a trace id, unless the client sent a span.
	spanID, spanErr := trace.SpanIDFromHex(host.SpanID)
	if traceErr != nil || spanErr != nil && client.IsValid() {
		return trace.SpanContext{}
	}
	flags := trace.FlagsSampled
	if traceID == client.TraceID() {
		flags = client.TraceFlags()
	}
	if !isMarkedForTracing(headers.Get(requestIDHeader)) {
		flags = flags.WithSampled(false)
	}
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID, TraceFlags: flags, Remote: true})
}

// isMarkedForTracing checks the UUID version digit of requestID. Envoy sets it to 9 for a randomly
// sampled request, to a if a service forced tracing, and to b if the client did.
func isMarkedForTracing(requestID string) bool {
	const uuidLength, versionDigit = 36, 14
	return len(requestID) == uuidLength && strings.IndexByte("9ab", requestID[versionDigit]) >= 0
}
