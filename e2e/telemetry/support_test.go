// Package telemetry_test checks spans, metrics and the admin pages on real Envoys, with both hosts.
package telemetry_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/store"
)

var testSecret = store.NewSecret([]byte(testutil.Secret))

// hashFingerprint returns the keyed hash of a plain hexadecimal fingerprint.
func hashFingerprint(t *testing.T, plain string) string {
	t.Helper()
	fingerprint, err := store.ParseHash(plain)
	testutil.Must(t, err)
	return testSecret.HashFingerprint(canon.Fingerprint(fingerprint)).String()
}

func onBothHosts(t *testing.T, test func(*testing.T, harness.Host)) {
	t.Parallel()
	for _, host := range []harness.Host{harness.Module, harness.ExtProc} {
		t.Run(string(host), func(t *testing.T) {
			t.Parallel()
			test(t, host)
		})
	}
}

// newPolicy returns a policy whose route for POST /v1/payments has these additional settings.
func newPolicy(settings string) string {
	return fmt.Sprintf(`{apiVersion: idemgate/v1, name: payments, defaults: {scope: [{header: x-account-id}]},
  routes: {create: {match: POST /v1/payments, %s}}}`, settings)
}

// newPayment is a request of the account "a".
func newPayment(key string, amount int) harness.Request {
	return harness.Request{Key: key, Account: "a", Body: fmt.Sprintf(`{"amount":%d}`, amount)}
}

// fixture holds the upstream, client and collector that a test's gateways share.
type fixture struct {
	t         *testing.T
	service   *harness.Service
	client    *harness.Client
	collector *otlptest.Collector
}

func newFixture(t *testing.T) *fixture {
	return &fixture{t, harness.NewService(t), harness.NewClient(t, harness.HTTP1), otlptest.Start(t)}
}

// start runs a gateway whose idemgate exports spans and metrics to the collector, unless its Env says otherwise.
func (r *fixture) start(c harness.Config) *harness.Gateway {
	r.t.Helper()
	c.Service = r.service.Addr
	c.Env = append([]string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.collector.URL, "OTEL_BSP_SCHEDULE_DELAY=20", "OTEL_METRIC_EXPORT_INTERVAL=200",
	}, c.Env...)
	g := harness.Start(r.t, c)
	waitForPage(r.t, g.Admin, "/readyz?strict", http.StatusOK)
	return g
}

// withEnvoyTracing gives Envoy a tracer of its own, as the service "envoy", that samples this percentage.
func (r *fixture) withEnvoyTracing(percent int, c harness.Config) harness.Config {
	c.Clusters = harness.Cluster("collector", r.collector.Addr, harness.HTTP2)
	c.Bootstrap = "layered_runtime: {layers: [{name: test, static_layer: {tracing.opentelemetry.min_flush_spans: 1}}]}"
	c.Manager = fmt.Sprintf(`
tracing:
  random_sampling: {value: %d}
  provider:
    name: envoy.tracers.opentelemetry
    typed_config:
      "@type": type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
      service_name: envoy
      grpc_service: {envoy_grpc: {cluster_name: collector}}
`, percent)
	return c
}

func (r *fixture) send(g *harness.Gateway, request harness.Request, status int) *harness.Response {
	r.t.Helper()
	response := r.client.Send(r.t, g.Addr, request)
	if response.Status != status {
		r.t.Fatalf("got %v, expected status %d", response, status)
	}
	return response
}

// span waits for idemgate's span of a key with an outcome. The key "" selects a request without a key.
func (r *fixture) span(key, outcome string) otlptest.Span {
	r.t.Helper()
	hash := ""
	if key != "" {
		hash = testSecret.HashKey(key).String()
	}
	return r.waitForSpan(fmt.Sprintf("the %s of key %q", outcome, key), func(span otlptest.Span) bool {
		return !isEnvoySpan(span) && span.Outcome() == outcome && span.Attributes["idempotency.key_hash"] == hash
	})
}

func (r *fixture) parentOf(child otlptest.Span) otlptest.Span {
	r.t.Helper()
	return r.waitForSpan("the parent of "+child.Name, func(span otlptest.Span) bool { return span.Ref() == child.TraceID+"-"+child.Parent })
}

func (r *fixture) waitForSpan(description string, matches func(otlptest.Span) bool) (found otlptest.Span) {
	r.t.Helper()
	testutil.WaitUntil(r.t, description, func() bool {
		spans := r.collector.Spans()
		index := slices.IndexFunc(spans, matches)
		if index >= 0 {
			found = spans[index]
		}
		return index >= 0
	})
	return found
}

func isEnvoySpan(span otlptest.Span) bool { return span.Resource["service.name"] == "envoy" }

// waitForMetric waits for a metric, because a request can be counted after its client has the response.
func waitForMetric(t *testing.T, admin string, expected float64, name string, labels ...string) {
	t.Helper()
	var got float64
	defer func() {
		if got != expected {
			t.Logf("%s%v is %v", name, labels, got)
		}
	}()
	testutil.WaitUntil(t, fmt.Sprint(name, labels, " to be ", expected), func() bool {
		got = harness.Scrape(t, "http://"+admin+"/metrics").Sum(name, labels...)
		return got == expected
	})
}

func waitForPage(t *testing.T, admin, path string, expected int) (page string) {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprint(path, " to give ", expected), func() bool {
		var status int
		status, page, _ = harness.Get("http://" + admin + path)
		return status == expected
	})
	return page
}
