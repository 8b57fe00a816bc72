package telemetry

import (
	"cmp"
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/idemgate/idemgate/filter"
)

// shouldForceSample reports whether a span is exported regardless of the sampler's decision.
func shouldForceSample(report *filter.Report) bool {
	switch report.Outcome {
	case filter.Mismatch, filter.Unknown, filter.Collision:
		return true
	}
	return report.Result == filter.ResultUnknown || report.SuspectedDuplicate
}

// spanBuilder builds an SDK span from a finished report, with the ids that Begin selected.
// It acts as its tracer's id generator and span processor, and is not safe for concurrent use.
type spanBuilder struct {
	tracer     trace.Tracer
	ids        trace.SpanContext
	built      sdktrace.ReadOnlySpan
	attributes []attribute.KeyValue
}

func newSpanBuilder(processResource *resource.Resource) *spanBuilder {
	b := &spanBuilder{}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(processResource), sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithIDGenerator(b), sdktrace.WithSpanProcessor(b))
	b.tracer = provider.Tracer(scope.Name, trace.WithInstrumentationVersion(scope.Version))
	return b
}

func (b *spanBuilder) build(report *filter.Report, isSamplingPartial bool) sdktrace.ReadOnlySpan {
	b.ids = report.Trace.Span
	b.attributes = b.attributes[:0]
	add := func(name, value string) {
		// A single invalid UTF-8 string would fail the encoding of the whole batch.
		b.attributes = append(b.attributes, attribute.String(name, strings.ToValidUTF8(value, "\uFFFD")))
	}
	report.Attributes(add)
	add("idempotency.namespace", report.Namespace)
	add("idempotency.route", report.Route.Name)
	if isSamplingPartial {
		add("idempotency.sampling", "partial")
	}

	parent := trace.ContextWithSpanContext(context.Background(), report.Trace.Parent.WithTraceState(b.ids.TraceState()))
	_, span := b.tracer.Start(parent, "idemgate "+report.Route.Name, trace.WithTimestamp(report.Start))
	span.SetAttributes(b.attributes...)
	addLink(span, report.First, "first_attempt")
	addLink(span, report.Original, "suspected_twin")
	switch {
	case report.Outcome == filter.Failed, report.Outcome == filter.Collision:
		span.SetStatus(codes.Error, cmp.Or(report.Error, report.Outcome.String()))
	case report.Result == filter.ResultUnknown:
		span.SetStatus(codes.Error, cmp.Or(report.Error, report.Result.String()))
	}
	span.End(trace.WithTimestamp(report.End))
	return b.built
}

func addLink(span trace.Span, to trace.SpanContext, relation string) {
	if to.IsValid() && to.SpanID() != span.SpanContext().SpanID() {
		span.AddLink(trace.Link{SpanContext: to, Attributes: []attribute.KeyValue{attribute.String("idempotency.link", relation)}})
	}
}

func (b *spanBuilder) NewIDs(context.Context) (trace.TraceID, trace.SpanID) {
	return b.ids.TraceID(), b.ids.SpanID()
}

func (b *spanBuilder) NewSpanID(context.Context, trace.TraceID) trace.SpanID { return b.ids.SpanID() }

func (b *spanBuilder) OnStart(context.Context, sdktrace.ReadWriteSpan) {}
func (b *spanBuilder) OnEnd(span sdktrace.ReadOnlySpan)                { b.built = span }
func (b *spanBuilder) ForceFlush(context.Context) error                { return nil }
func (b *spanBuilder) Shutdown(context.Context) error                  { return nil }
