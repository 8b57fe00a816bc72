//go:build bench

package bench

import (
	"fmt"
	"math"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// measureExtProc compares "idemgate serve" with a no-op processor.
func measureExtProc(l *runner) string {
	minimums := map[string]*row{}
	var compared [][3]*row
	for _, c := range []struct {
		workload workload
		idle     string
	}{{l.newFirstAttemptWorkload(), "forwarder"}, {l.newReplayWorkload(), "replayer"}} {
		minimum := l.addRow(c.workload, variant{name: "Idle processor", host: harness.ExtProc, idle: c.idle})
		minimums[c.workload.name] = minimum
		compared = append(compared, [3]*row{minimum, l.addRow(c.workload, processor), l.addRow(c.workload, processor.with("ext_proc, memory://", useMemoryStore))})
	}
	if !l.runRounds(scaleDuration(1), nil) {
		return ""
	}
	var goals []goal
	for _, rows := range compared {
		minimum, onValkey, onMemory := rows[0], rows[1], rows[2]
		l.checkSameRoundTrips(minimum, onValkey)
		name, path := minimum.workload.name, []role{inEnvoy, inProcessor}
		goals = append(goals,
			goal{name: name + " on Valkey: CPU of Envoy and the processor, relative to the idle one's", ratio: onValkey.cpu(path...).divideBy(minimum.cpu(path...)), atMost: 1.25},
			goal{name: name + " on memory://: CPU of the processor alone, relative to the idle one's", ratio: onMemory.cpu(inProcessor).divideBy(minimum.cpu(inProcessor)), atMost: 1.25})
	}
	return formatGoalTable(goals...) + l.formatTable("To idle", func(r *row) *row { return minimums[r.workload.name] }) + l.describeConditions()
}

// checkSameRoundTrips verifies that Envoy sends the same number of messages per request in both rows.
func (l *runner) checkSameRoundTrips(idle, actual *row) {
	if len(idle.samples) == 0 || len(actual.samples) == 0 {
		return
	}
	perRequest := func(r *row) float64 {
		sent := func() float64 {
			return r.deployment.gateway.Envoy.Metrics(l.t).Gauge(l.t, "envoy_http_ext_proc_stream_msgs_sent")
		}
		plan, err := r.workload.preparePlan(r.deployment)
		testutil.Must(l.t, err)
		plan.Count = knownKeys
		before := sent()
		_, err = load.Run(plan)
		testutil.Must(l.t, err)
		return math.Round((sent() - before) / knownKeys)
	}
	if a, b := perRequest(idle), perRequest(actual); a != b {
		l.t.Errorf("%v makes %v round trips, but %v makes %v", idle, a, actual, b)
	}
}

// measureTelemetry compares a module without exporters with modules that export metrics or traces.
func measureTelemetry(l *runner) string {
	const metrics = "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=COLLECTOR/v1/metrics OTEL_METRIC_EXPORT_INTERVAL=1000"
	tracing := func(percent int) variant {
		return module.with(fmt.Sprintf("Traces, %d%%", percent), func(c *variant) {
			c.env = fmt.Sprint("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=COLLECTOR/v1/traces OTEL_BSP_SCHEDULE_DELAY=500 ",
				"OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=", float64(percent)/100)
		})
	}
	noExport := map[string]*row{}
	var compared []*row
	var bounds []float64
	for _, w := range []workload{l.newFirstAttemptWorkload(), l.newReplayWorkload()} {
		add := func(c variant, atLeast float64) {
			compared, bounds = append(compared, l.addRow(w, c)), append(bounds, atLeast)
		}
		add(module.with("Metrics, sent every second", func(c *variant) { c.env = metrics }), 0.97)
		noExport[w.name] = l.addRow(w, module.withSettings("Nothing exported", ""))
		add(tracing(1), 0.95)
		add(tracing(100), 0)
	}
	if !l.runRounds(scaleDuration(1), nil) {
		return ""
	}
	var goals []goal
	for i, r := range compared {
		name := fmt.Sprintf("%s. %s: throughput, relative to that with nothing exported", r.variant.name, r.workload.name)
		goals = append(goals, goal{name: name, ratio: r.throughput().divideBy(noExport[r.workload.name].throughput()), atLeast: bounds[i]})
	}
	return formatGoalTable(goals...) + l.formatTable("To no export", func(r *row) *row { return noExport[r.workload.name] }) +
		l.describeSpanRate(tracing(1)) + l.describeSpanRate(tracing(100)) + l.describeConditions()
}

// describeSpanRate reports the fraction of requests for which c exported a span.
func (l *runner) describeSpanRate(c variant) string {
	r := l.deployments[c]
	if r == nil {
		return ""
	}
	var spans float64
	testutil.WaitUntil(l.t, c.name+" to export spans", func() bool {
		spans, _ = r.readMetric("idemgate_spans_total", "result=exported")
		return spans > 0
	})
	requests, _ := r.readMetric("idemgate_requests_total")
	return fmt.Sprintf("\"%s\" delivered a span for %.1f%% of its requests.\n", c.name, 100*spans/requests)
}
