package otlptest

import (
	"encoding/hex"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// Span is an exported span, with its ids in hex and its string attributes.
type Span struct {
	Name, TraceID, ID, Parent, TraceState string
	Attributes, Resource                  map[string]string
	// Links maps each link's idempotency.link attribute to the other span's Ref.
	Links map[string]string
	// Error is the message of an error status.
	Error      string
	Start, End time.Time
}

// Ref returns the identifier that Links uses for the span.
func (s Span) Ref() string { return s.TraceID + "-" + s.ID }

// Outcome is the attribute idempotency.outcome.
func (s Span) Outcome() string { return s.Attributes["idempotency.outcome"] }

func flattenSpans(resources []*tracepb.ResourceSpans) (spans []Span) {
	for _, resource := range resources {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				spans = append(spans, convertSpan(span, toStringMap(resource.GetResource().GetAttributes())))
			}
		}
	}
	return spans
}

func convertSpan(span *tracepb.Span, resource map[string]string) Span {
	links := map[string]string{}
	for _, link := range span.GetLinks() {
		links[toStringMap(link.GetAttributes())["idempotency.link"]] = hex.EncodeToString(link.GetTraceId()) + "-" + hex.EncodeToString(link.GetSpanId())
	}
	return Span{
		Name: span.GetName(), TraceState: span.GetTraceState(), Error: span.GetStatus().GetMessage(),
		TraceID: hex.EncodeToString(span.GetTraceId()), ID: hex.EncodeToString(span.GetSpanId()), Parent: hex.EncodeToString(span.GetParentSpanId()),
		Attributes: toStringMap(span.GetAttributes()), Resource: resource, Links: links,
		Start: time.Unix(0, int64(span.GetStartTimeUnixNano())), End: time.Unix(0, int64(span.GetEndTimeUnixNano())),
	}
}

func toStringMap(attributes []*commonpb.KeyValue) map[string]string {
	values := map[string]string{}
	for _, attribute := range attributes {
		values[attribute.GetKey()] = attribute.GetValue().GetStringValue()
	}
	return values
}
