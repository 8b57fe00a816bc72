package telemetry_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const clientTrace, clientSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

func withClientSpan(request harness.Request, flags string) harness.Request {
	request.Header = http.Header{"Traceparent": {"00-" + clientTrace + "-" + clientSpan + "-" + flags}, "Tracestate": {"shop=1"}}
	return request
}

func TestAttemptsAreLinkedAcrossReplicas(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		config := r.withEnvoyTracing(100, harness.Config{
			Host: host, Relay: harness.RelayToService, Store: testserver.StartValkey(t).URL, Policy: newPolicy("fingerprint: {version: 2}"),
		})
		overHTTP := r.start(config)
		config.Env = []string{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_SERVICE_NAME=second"}
		overGRPC := r.start(config)

		hold := r.service.Hold(t, "k")
		call := r.client.Start(t, overHTTP.Addr, withClientSpan(newPayment("k", 1), "01"))
		hold.Arrived(t)
		r.send(overGRPC, newPayment("k", 1), 409)
		hold.Release()
		call.Wait(t)
		r.send(overGRPC, newPayment("k", 1), 201)
		r.send(overGRPC, newPayment("k", 2), 422)

		first, received := r.span("k", "miss"), r.service.Last("k").Header
		expectAttributes(t, first, map[string]string{
			"http.route": "/v1/payments", "idempotency.policy": "payments", "idempotency.version": "2", "idempotency.mode": "enforce",
			"idempotency.ending": "stored", "idempotency.fingerprint": hashFingerprint(t, received.Get("Idempotency-Fingerprint")), "idempotency.record_id": received.Get("Idempotency-Record"),
		})
		if len(first.Attributes["idempotency.scope_hash"]) != 64 || len(first.Links) > 0 || !first.End.After(first.Start) {
			t.Errorf("the first attempt's span is %+v", first)
		}
		if received.Get("Traceparent") != "00-"+first.Ref()+"-01" || received.Get("Tracestate") != "shop=1" {
			t.Errorf("the service got %v, which is not under %s", received, first.Ref())
		}
		if ingress := r.ingressOf(host, first); ingress.TraceID != clientTrace || ingress.Parent != clientSpan {
			t.Errorf("Envoy's span is not under the client's: %+v", ingress)
		}
		for _, outcome := range []string{"in_progress", "hit", "mismatch"} {
			later := r.span("k", outcome)
			if later.Links["first_attempt"] != first.Ref() || later.TraceID == first.TraceID || later.Resource["service.name"] != "second" {
				t.Errorf("the %s is %+v, expected a link to %s", outcome, later, first.Ref())
			}
			r.ingressOf(host, later)
		}
		hashedField := "/#" + testSecret.HashField("/amount").String()[:16]
		if printed := runCommand(t, exec.Command(harness.CLI(t), "field", "hash", "--config", overHTTP.SettingsPath, "/amount")); !strings.HasPrefix("/#"+printed, hashedField) {
			t.Errorf("field hash printed %q, expected the digits of %s", printed, hashedField)
		}
		expectAttributes(t, r.span("k", "mismatch"), map[string]string{"idempotency.changed": hashedField, "idempotency.error": "FingerprintMismatch"})

		// Each replica pushes outcomes that the other has at zero.
		for _, outcome := range []string{"miss", "hit"} {
			testutil.WaitUntil(t, "a pushed "+outcome, func() bool { return r.collector.Sum("idemgate_requests", "outcome", outcome) == 1 })
		}
	})
}

// ingressOf returns Envoy's span for the request. A module tags it; under ext_proc the stream's span is in between.
func (r *fixture) ingressOf(host harness.Host, span otlptest.Span) otlptest.Span {
	r.t.Helper()
	ingress := r.parentOf(span)
	if host == harness.ExtProc {
		ingress = r.parentOf(ingress)
	} else {
		tags := map[string]string{}
		for _, name := range []string{"outcome", "fingerprint", "key_hash", "scope_hash", "record_id", "policy", "version", "mode", "changed"} {
			tags["idempotency."+name] = span.Attributes["idempotency."+name]
		}
		expectAttributes(r.t, ingress, tags)
	}
	if !isEnvoySpan(ingress) || ingress.Name != "ingress" {
		r.t.Errorf("%s is under %+v", span.Name, ingress)
	}
	return ingress
}

func expectAttributes(t *testing.T, span otlptest.Span, expected map[string]string) {
	t.Helper()
	for name, value := range expected {
		if span.Attributes[name] != value {
			t.Errorf("%s of %s is %q, expected %q", name, span.Name, span.Attributes[name], value)
		}
	}
}

func TestClientSpanIsParentWithoutEnvoyTracer(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := r.start(harness.Config{Host: host, Policy: newPolicy("key: optional")})
		r.send(g, withClientSpan(newPayment("unsampled", 1), "00"), 201)
		r.send(g, withClientSpan(newPayment("unsampled", 2), "00"), 422)
		r.service.On("lost", harness.Drop)
		r.send(g, withClientSpan(newPayment("lost", 1), "00"), 503)
		waitForMetric(t, g.Admin, 1, "idemgate_attempts_total", "ending=unknown")
		r.send(g, withClientSpan(newPayment("lost", 1), "00"), 409)
		r.send(g, withClientSpan(newPayment("sampled", 1), "01"), 201)
		r.send(g, newPayment("", 1), 201)

		for _, span := range []otlptest.Span{r.span("sampled", "miss"), r.span("unsampled", "mismatch"), r.span("lost", "miss"), r.span("lost", "unknown")} {
			if span.TraceID != clientTrace || span.Parent != clientSpan {
				t.Errorf("not under the client's span: %+v", span)
			}
		}
		if lost := r.span("lost", "miss"); lost.Error == "" || r.span("lost", "unknown").Links["first_attempt"] != lost.Ref() {
			t.Errorf("the lost attempt is %+v, and its retry %+v", lost, r.span("lost", "unknown"))
		}
		if root := r.span("", "unkeyed"); root.Parent != "" || len(root.Attributes["idempotency.fingerprint"]) != 64 {
			t.Errorf("the request with no key and no parent has %+v", root)
		}
		if spans := r.collector.Spans(); len(spans) != 5 {
			t.Errorf("expected no span for the unsampled first attempt, got %+v", spans)
		}
	})
}

// The module derives Envoy's sampling decision, so this test compares it with the spans that Envoy exports.
func TestSamplingFollowsEnvoy(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := r.start(r.withEnvoyTracing(50, harness.Config{Host: host, Relay: harness.RelayToService, Policy: newPolicy("key: required")}))
		const count = 100
		sampled := map[string]bool{}
		for i := range count {
			key := fmt.Sprint("k", i)
			request := newPayment(key, 1)
			if i%2 == 0 {
				request.Header = http.Header{"Traceparent": {fmt.Sprintf("00-%032x-%s-%02x", i+1, clientSpan, i/2%2)}}
			}
			r.send(g, request, 201)
			if parts := strings.Split(r.service.Last(key).Header.Get("Traceparent"), "-"); parts[3] == "01" {
				sampled[parts[1]] = true
			}
		}
		if len(sampled) <= 3 || len(sampled) >= count-3 {
			t.Fatalf("%d of %d requests reached the service as sampled", len(sampled), count)
		}
		waitForMetric(t, g.Admin, count, "idemgate_requests_total")
		// Spans are exported in order, so this one is the last. The 9 in its id makes Envoy sample it.
		last := withClientSpan(newPayment("last", 1), "01")
		last.Header.Set("X-Request-Id", "7b24bb98-7c21-9871-8962-5b419b16bfd6")
		r.send(g, last, 201)
		r.ingressOf(host, r.span("last", "miss"))
		sampled[clientTrace] = true

		testutil.WaitUntilSuccess(t, "the sampled traces", func() error {
			traces := map[bool]map[string]bool{true: {}, false: {}}
			for _, span := range r.collector.Spans() {
				traces[isEnvoySpan(span)][span.TraceID] = true
			}
			if !maps.Equal(traces[true], sampled) || !maps.Equal(traces[false], sampled) {
				return fmt.Errorf("the traces of Envoy are\n%v\nof idemgate\n%v\nand sampled at the service\n%v", traces[true], traces[false], sampled)
			}
			return nil
		})
	})
}

func TestRelayPropagatesEnvoyTraceWithoutExporter(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := harness.Start(t, r.withEnvoyTracing(100, harness.Config{
			Host: host, Service: r.service.Addr, Relay: harness.RelayToService, Policy: newPolicy("key: required"),
		}))
		r.send(g, newPayment("k", 1), 201)
		received := r.service.Last("k").Header.Get("Traceparent")
		r.waitForSpan("Envoy's span "+received, func(span otlptest.Span) bool { return isEnvoySpan(span) && received == "00-"+span.Ref()+"-01" })
		waitForMetric(t, g.Admin, 1, "idemgate_requests_total", "outcome=miss")
		if g.Metrics(t)["idemgate_spans_total"] != nil || slices.ContainsFunc(r.collector.Spans(), func(span otlptest.Span) bool { return !isEnvoySpan(span) }) {
			t.Error("idemgate exports spans although no exporter is configured")
		}
	})
}

func TestB3Propagation(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := r.start(harness.Config{Host: host, Relay: harness.RelayToService, Policy: newPolicy("key: required"), Env: []string{"OTEL_PROPAGATORS=b3multi"}})
		request := newPayment("k", 1)
		request.Header = http.Header{"X-B3-Traceid": {clientTrace}, "X-B3-Spanid": {clientSpan}, "X-B3-Sampled": {"1"}}
		r.send(g, request, 201)
		span, received := r.span("k", "miss"), r.service.Last("k").Header
		if span.TraceID != clientTrace || span.Parent != clientSpan {
			t.Errorf("the span is not a child of the client's: %+v", span)
		}
		if received.Get("X-B3-Traceid")+"-"+received.Get("X-B3-Spanid") != span.Ref() || received.Get("Traceparent") != "" {
			t.Errorf("the upstream received %v, expected only B3 headers for %s", received, span.Ref())
		}
	})
}

// Envoy's Zipkin tracer writes B3 to the metadata of an ext_proc stream.
func TestSpanJoinsZipkinTrace(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		var zipkinSpans sync.Map
		zipkin := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			var spans []struct{ TraceID, ID string }
			if err := json.NewDecoder(request.Body).Decode(&spans); err != nil {
				t.Log(err)
			}
			for _, span := range spans {
				zipkinSpans.Store(span.TraceID, true)
				zipkinSpans.Store(span.TraceID+"-"+span.ID, true)
			}
		}))
		t.Cleanup(zipkin.Close)
		g := r.start(harness.Config{
			Host: host, Relay: harness.RelayToService, Policy: newPolicy("key: required"), Env: []string{"OTEL_PROPAGATORS=b3multi"},
			Clusters:  harness.Cluster("zipkin", zipkin.Listener.Addr().String(), harness.HTTP1),
			Bootstrap: "layered_runtime: {layers: [{name: test, static_layer: {tracing.zipkin.min_flush_spans: 1}}]}",
			Manager: `
tracing:
  provider:
    name: envoy.tracers.zipkin
    typed_config:
      "@type": type.googleapis.com/envoy.config.trace.v3.ZipkinConfig
      collector_cluster: zipkin
      collector_endpoint: /api/v2/spans
      collector_endpoint_version: HTTP_JSON
      trace_id_128bit: true
`,
		})
		r.send(g, newPayment("k", 1), 201)
		span := r.span("k", "miss")
		if r.service.Last("k").Header.Get("X-B3-Traceid") != span.TraceID {
			t.Fatalf("the span is %+v, and the upstream received %v", span, r.service.Last("k").Header)
		}
		// A module learns only the trace id from this tracer.
		expected := span.TraceID
		if host == harness.ExtProc {
			expected += "-" + span.Parent
		}
		testutil.WaitUntil(t, "Envoy to export "+expected, func() bool {
			_, found := zipkinSpans.Load(expected)
			return found
		})
	})
}

func TestStalledCollectorBlocksNoRequest(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		r.collector.Stall()
		g := r.start(harness.Config{Host: host, Policy: newPolicy("key: required"), Env: []string{
			"OTEL_BSP_MAX_QUEUE_SIZE=4", "OTEL_BSP_EXPORT_TIMEOUT=900000", "OTEL_EXPORTER_OTLP_TIMEOUT=900000",
		}})
		for i := range 30 {
			r.send(g, newPayment(fmt.Sprint("k", i), 1), 201)
		}
		testutil.WaitUntil(t, "spans to be dropped", func() bool { return g.Metrics(t).Sum("idemgate_spans_total", "result=dropped") >= 30-2*4 })
		g.Filter().Stop()
		if err := g.Filter().Err(); err != nil {
			t.Errorf("shutting down: %v", err)
		}
	})
}
