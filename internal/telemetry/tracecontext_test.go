package telemetry

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	clientTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	envoyTrace  = "0af7651916cd43dd8448eb211c80319c"
	clientID    = "00f067aa0ba902b7"
	envoyID     = "b7ad6b7169203331"

	sampledClient   = "00-" + clientTrace + "-" + clientID + "-01"
	unsampledClient = "00-" + clientTrace + "-" + clientID + "-00"
)

var (
	envoyContinuedTrace = filter.Parent{TraceID: clientTrace, SpanID: envoyID}
	envoyNewTrace       = filter.Parent{TraceID: envoyTrace, SpanID: envoyID}
)

// newHeaders builds a header list from alternating names and values.
func newHeaders(texts ...string) (list httpmsg.Headers) {
	for pair := range slices.Chunk(texts, 2) {
		list = append(list, httpmsg.Field{Name: pair[0], Value: pair[1]})
	}
	return list
}

func requestID(versionDigit string) string {
	return "7b24bb98-7c21-" + versionDigit + "871-8962-5b419b16bfd6"
}

func envoyHeader(traceID, flags string) string { return "00-" + traceID + "-" + envoyID + "-" + flags }

func TestParent(t *testing.T) {
	f, _ := startTracing(t)
	for name, c := range map[string]struct {
		headers  httpmsg.Headers
		host     filter.Parent
		expected string
	}{
		"none":                              {},
		"the client's":                      {newHeaders("traceparent", sampledClient), filter.Parent{}, sampledClient},
		"the client's, unsampled":           {newHeaders("traceparent", unsampledClient), filter.Parent{}, unsampledClient},
		"a repeated header":                 {newHeaders("traceparent", sampledClient, "traceparent", sampledClient), filter.Parent{}, ""},
		"a malformed header":                {newHeaders("traceparent", strings.ToUpper(sampledClient)), filter.Parent{}, ""},
		"ext_proc's over the client":        {newHeaders("traceparent", sampledClient), filter.Parent{Traceparent: envoyHeader(clientTrace, "00")}, envoyHeader(clientTrace, "00")},
		"Envoy and client sample":           {newHeaders("traceparent", sampledClient, "x-request-id", requestID("9")), envoyContinuedTrace, envoyHeader(clientTrace, "01")},
		"Envoy overrides a sampled client":  {newHeaders("traceparent", sampledClient, "x-request-id", requestID("4")), envoyContinuedTrace, envoyHeader(clientTrace, "00")},
		"Envoy follows an unsampled client": {newHeaders("traceparent", unsampledClient, "x-request-id", requestID("9")), envoyContinuedTrace, envoyHeader(clientTrace, "00")},
		"Envoy samples":                     {newHeaders("x-request-id", requestID("9")), envoyNewTrace, envoyHeader(envoyTrace, "01")},
		"Envoy is forced by a server":       {newHeaders("x-request-id", requestID("a")), envoyNewTrace, envoyHeader(envoyTrace, "01")},
		"Envoy is forced by a client":       {newHeaders("x-request-id", requestID("b")), envoyNewTrace, envoyHeader(envoyTrace, "01")},
		"Envoy does not sample":             {newHeaders("x-request-id", requestID("4")), envoyNewTrace, envoyHeader(envoyTrace, "00")},
		"a non-UUID request id":             {newHeaders("x-request-id", strings.Repeat("9", 32)), envoyNewTrace, envoyHeader(envoyTrace, "00")},
		"Envoy ignores the client":          {newHeaders("traceparent", sampledClient), envoyNewTrace, envoyHeader(envoyTrace, "00")},
		"a tracer with no span id":          {newHeaders("traceparent", sampledClient), filter.Parent{TraceID: envoyTrace}, sampledClient},
	} {
		got := f.Begin(c.headers, c.host)
		if expected := parseTraceparent(c.expected); !got.Parent.Equal(expected) {
			t.Errorf("%s: the parent is %s, expected %q", name, formatTraceparent(got.Parent), c.expected)
		}
		inTrace := c.expected == "" || got.Span.TraceID() == got.Parent.TraceID()
		if !got.Span.IsValid() || !inTrace || got.Span.SpanID() == got.Parent.SpanID() || got.Span.IsSampled() == strings.HasSuffix(c.expected, "-00") {
			t.Errorf("%s: the span is %s under %q", name, formatTraceparent(got.Span), c.expected)
		}
	}
}

func TestSamplers(t *testing.T) {
	for sampler, expected := range map[string][3]bool{
		// With no parent, a sampled one, and an unsampled one.
		"":                           {true, true, false},
		"always_on":                  {true, true, true},
		" Always_Off ":               {false, false, false},
		"parentbased_always_off":     {false, true, false},
		"traceidratio=0":             {false, false, false},
		"traceidratio":               {true, true, true},
		"parentbased_traceidratio=0": {false, true, false},
		"parentbased_traceidratio=1": {true, true, false},
	} {
		t.Run(sampler, func(t *testing.T) {
			name, argument, _ := strings.Cut(sampler, "=")
			f, _ := startTracing(t, "TRACES_SAMPLER="+name, "TRACES_SAMPLER_ARG="+argument)
			for i, traceparent := range []string{"", sampledClient, unsampledClient} {
				if got := f.Begin(newHeaders("traceparent", traceparent), filter.Parent{}).Span.IsSampled(); got != expected[i] {
					t.Errorf("under %q: sampled is %v", traceparent, got)
				}
			}
		})
	}
}

func TestRatioSampler(t *testing.T) {
	f, _ := startTracing(t, "TRACES_SAMPLER=parentbased_traceidratio", "TRACES_SAMPLER_ARG=0.1")
	sampled := 0
	for range 100_000 {
		if f.Begin(nil, filter.Parent{}).Span.IsSampled() {
			sampled++
		}
	}
	// More than ten standard deviations either way.
	if sampled < 9000 || sampled > 11000 {
		t.Errorf("%d of 100000 are sampled", sampled)
	}
}

func TestInject(t *testing.T) {
	expectInjected := func(t *testing.T, f *fixture, host filter.Parent, headers httpmsg.Headers, expected ...string) {
		t.Helper()
		own := f.Begin(headers, host)
		if index := slices.Index(expected, "ours"); index >= 0 {
			expected[index] = formatTraceparent(own.Span)
		}
		if got := f.Inject(own, host, slices.Clone(headers)); !slices.Equal(got, newHeaders(expected...)) {
			t.Errorf("%v under %+v became %v, expected %v", headers, host, got, expected)
		}
	}
	client := newHeaders("traceparent", sampledClient, "tracestate", "a=b")
	marked := append(newHeaders("x-request-id", requestID("9")), client...)

	t.Run("exporting nothing", func(t *testing.T) {
		f := start(t)
		expectInjected(t, f, filter.Parent{}, nil)
		expectInjected(t, f, filter.Parent{}, client, "traceparent", sampledClient, "tracestate", "a=b")
		expectInjected(t, f, envoyContinuedTrace, marked, "x-request-id", requestID("9"), "tracestate", "a=b", "traceparent", envoyHeader(clientTrace, "01"))
		expectInjected(t, f, envoyNewTrace, client, "traceparent", envoyHeader(envoyTrace, "00"))
		expectInjected(t, f, filter.Parent{Traceparent: envoyHeader(envoyTrace, "01")}, nil, "traceparent", envoyHeader(envoyTrace, "01"))
	})
	t.Run("sampled", func(t *testing.T) {
		f, _ := startTracing(t)
		expectInjected(t, f, filter.Parent{}, nil, "traceparent", "ours")
		expectInjected(t, f, envoyContinuedTrace, marked, "x-request-id", requestID("9"), "tracestate", "a=b", "traceparent", "ours")
		expectInjected(t, f, filter.Parent{}, newHeaders("traceparent", "x", "traceparent", "y", "tracestate", "a=b"), "traceparent", "ours")
	})
	t.Run("our span alone is unsampled", func(t *testing.T) {
		f, _ := startTracing(t, "TRACES_SAMPLER=always_off")
		expectInjected(t, f, envoyContinuedTrace, marked, "x-request-id", requestID("9"), "tracestate", "a=b", "traceparent", envoyHeader(clientTrace, "01"))
		expectInjected(t, f, filter.Parent{}, client, "traceparent", sampledClient, "tracestate", "a=b")
	})
}

func TestPropagators(t *testing.T) {
	single := newHeaders("b3", clientTrace+"-"+clientID+"-1")
	multiple := newHeaders("x-b3-traceid", clientTrace, "x-b3-spanid", clientID, "x-b3-parentspanid", envoyID, "x-b3-sampled", "1")
	for _, test := range []struct {
		propagators string
		headers     httpmsg.Headers
		// SPAN in expected stands for the id of idemgate's span.
		expected []string
	}{
		{"b3", single, []string{"b3", clientTrace + "-SPAN-1"}},
		{"b3multi", multiple, []string{"x-b3-traceid", clientTrace, "x-b3-spanid", "SPAN", "x-b3-sampled", "1"}},
		{" TraceContext, b3 ", single, []string{"traceparent", "00-" + clientTrace + "-SPAN-01", "b3", clientTrace + "-SPAN-1"}},
		{"b3,misspelled", single, []string{"b3", clientTrace + "-SPAN-1"}},
		{"misspelled", newHeaders("traceparent", sampledClient), []string{"traceparent", "00-" + clientTrace + "-SPAN-01"}},
		{"tracecontext,baggage", newHeaders("baggage", "b=1 , a=2", "traceparent", sampledClient), []string{"baggage", "b=1 , a=2", "traceparent", "00-" + clientTrace + "-SPAN-01"}},
		{"xray", newHeaders("x-amzn-trace-id", "Root=1-4bf92f35-77b34da6a3ce929d0e0e4736;Parent="+clientID+";Sampled=1"),
			[]string{"x-amzn-trace-id", "Root=1-4bf92f35-77b34da6a3ce929d0e0e4736;Parent=SPAN;Sampled=1"}},
		{"none", newHeaders("traceparent", sampledClient), []string{"traceparent", sampledClient}},
	} {
		t.Run(test.propagators, func(t *testing.T) {
			f, _ := startTracing(t, "PROPAGATORS="+test.propagators)
			own := f.Begin(test.headers, filter.Parent{})
			if extracted := own.Parent.SpanID().String() == clientID; extracted == (test.propagators == "none") {
				t.Errorf("the parent is %s", formatTraceparent(own.Parent))
			}
			for i, text := range test.expected {
				test.expected[i] = strings.Replace(text, "SPAN", own.Span.SpanID().String(), 1)
			}
			if got := f.Inject(own, filter.Parent{}, slices.Clone(test.headers)); !slices.Equal(got, newHeaders(test.expected...)) {
				t.Errorf("injected %v, expected %v", got, test.expected)
			}
			if strings.Contains(f.logs.String(), "OTEL_PROPAGATORS") != strings.Contains(test.propagators, "misspelled") {
				t.Errorf("unexpected log: %q", f.logs)
			}
		})
	}
}

func formatTraceparent(span trace.SpanContext) string {
	return fmt.Sprintf("00-%s-%s-%s", span.TraceID(), span.SpanID(), span.TraceFlags())
}
