package telemetry

import (
	"strings"
	"testing"

	"github.com/idemgate/idemgate/filter"
)

// TestDestination creates no exporter.
func TestDestination(t *testing.T) {
	const endpoint = "EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1"
	for _, c := range []struct{ env, traces, metrics, logged string }{
		{"", "off", "off", ""},
		{"SERVICE_NAME=a TRACES_SAMPLER=always_on EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_ENDPOINT=", "off", "off", ""},
		{endpoint, "http", "http", ""},
		{endpoint + " SDK_DISABLED=TRUE", "off", "off", ""},
		{endpoint + " SDK_DISABLED=false EXPORTER_OTLP_PROTOCOL=GRPC", "grpc", "grpc", ""},
		{endpoint + " EXPORTER_OTLP_PROTOCOL=grpc EXPORTER_OTLP_METRICS_PROTOCOL=http/protobuf", "grpc", "http", ""},
		{endpoint + " TRACES_EXPORTER=none", "off", "http", ""},
		{"EXPORTER_OTLP_TRACES_ENDPOINT=https://127.0.0.1:1/v1/traces", "http", "off", ""},
		{"METRICS_EXPORTER=otlp", "off", "local http", ""},
		{endpoint + " METRICS_EXPORTER=prometheus,otlp", "http", "http", "OTEL_METRICS_EXPORTER"},
		{endpoint + " TRACES_EXPORTER=zipkin", "off", "http", "OTEL_TRACES_EXPORTER"},
		{endpoint + " EXPORTER_OTLP_TRACES_PROTOCOL=http/json", "off", "http", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"},
		{"EXPORTER_OTLP_ENDPOINT=127.0.0.1:1", "off", "off", "OTEL_EXPORTER_OTLP_ENDPOINT"},
		{endpoint + " EXPORTER_OTLP_TRACES_ENDPOINT=user:hunter2@127.0.0.1:1", "off", "http", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"},
	} {
		t.Run(c.env, func(t *testing.T) {
			setenv(t, strings.Fields(c.env)...)
			logs := &logBuffer{}
			for signal, expected := range map[string]string{"TRACES": c.traces, "METRICS": c.metrics} {
				if got := describe(environment{logs.logger()}.destination(signal)); got != expected {
					t.Errorf("%s: %s, expected %s", signal, got, expected)
				}
			}
			if log := logs.String(); (log == "") != (c.logged == "") || !strings.Contains(log, c.logged) || strings.Contains(log, "hunter2") {
				t.Errorf("the log is %q", log)
			}
		})
	}
}

func describe(to destination, export bool) string {
	if !export {
		return "off"
	}
	return map[bool]string{true: "local "}[to.local] + map[bool]string{true: "grpc", false: "http"}[to.grpc]
}

func TestInvalidVariablesAreLoggedAndTracingContinues(t *testing.T) {
	for _, entry := range []string{
		"TRACES_SAMPLER=xray", "TRACES_SAMPLER_ARG=1%", "TRACES_SAMPLER_ARG=NaN", "TRACES_SAMPLER_ARG=10",
		"BSP_MAX_QUEUE_SIZE=0", "BSP_MAX_QUEUE_SIZE=99999999999", "BSP_EXPORT_TIMEOUT=5s", "RESOURCE_ATTRIBUTES=zone",
	} {
		t.Run(entry, func(t *testing.T) {
			f, collector := startTracing(t, "TRACES_SAMPLER=traceidratio", entry)
			f.report(filter.Report{Outcome: filter.Miss})
			if got := waitForSpans(t, collector, 1)[0].Resource["service.name"]; got != "idemgate" {
				t.Errorf("the service is %q", got)
			}
			if name, _, _ := strings.Cut(entry, "="); !strings.Contains(f.logs.String(), "variable=OTEL_"+name+" ") {
				t.Errorf("the log is %q", f.logs)
			}
		})
	}
}

func TestTracingIsOffByDefault(t *testing.T) {
	f := start(t)
	own := f.exchange(newHeaders("traceparent", sampledClient), envoyContinuedTrace, filter.Report{Outcome: filter.Collision})
	if own.Span.IsValid() || f.spans != nil || f.logs.String() != "" {
		t.Errorf("the trace is %+v, and the log %q", own, f.logs)
	}
}
