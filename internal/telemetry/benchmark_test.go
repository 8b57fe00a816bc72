package telemetry

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

var typicalHeaders = newHeaders("user-agent", "shop/1.0", "accept", "*/*", "content-type", "application/json", "content-length", "1800",
	"idempotency-key", "k", "x-account-id", "a", "x-forwarded-proto", "https", "x-request-id", requestID("4"))

// firstAttempt returns a function that makes the telemetry calls of one first attempt.
func firstAttempt(f *fixture, headers httpmsg.Headers, parent filter.Parent) func() {
	report := &filter.Report{
		Namespace: "edge", Route: f.route, Mode: policy.Enforce, Outcome: filter.Miss, Result: filter.ResultStored,
		Fingerprint: strings.Repeat("f", 64), KeyHash: store.Hash{1}, ScopeHash: store.Hash{2}, RecordID: store.Hash{3},
		Start: time.Now(), End: time.Now(),
	}
	return func() {
		report.Trace = f.Begin(headers, parent)
		f.StoreCall("claim", 300*time.Microsecond, nil)
		f.StoreCall("finish", 300*time.Microsecond, nil)
		f.End(report)
	}
}

func TestRecordingMetricsDoesNotAllocate(t *testing.T) {
	f := start(t)
	rejection := &filter.Report{Route: f.route, Outcome: filter.Rejected, Error: "KeyMissing"}
	for name, request := range map[string]func(){
		"first attempt": firstAttempt(f, typicalHeaders, filter.Parent{}),
		"rejection":     func() { f.End(rejection) },
	} {
		if got := testing.AllocsPerRun(1000, request); got != 0 {
			t.Errorf("%s: %v allocations", name, got)
		}
	}
}

// BenchmarkFirstAttempt reports the whole process's CPU time, so it covers building spans and sending them.
func BenchmarkFirstAttempt(b *testing.B) {
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer sink.Close()
	for _, ratio := range []string{"", "0", "0.01", "1"} {
		name, env := "metrics", []string(nil)
		if ratio != "" {
			name, env = "sampling="+ratio, []string{"EXPORTER_OTLP_TRACES_ENDPOINT=" + sink.URL, "TRACES_SAMPLER=traceidratio", "TRACES_SAMPLER_ARG=" + ratio}
		}
		b.Run(name, func(b *testing.B) {
			f := start(b, env...)
			request := firstAttempt(f, append(newHeaders("traceparent", sampledClient), typicalHeaders...), filter.Parent{})
			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				request()
				// Wait for queue capacity, because dropped spans would understate the cost.
				for f.spans != nil && len(f.spans.sampled) == cap(f.spans.sampled) {
					time.Sleep(time.Millisecond)
				}
			}
			b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func BenchmarkFirstAttemptOnAllCores(b *testing.B) {
	f := start(b)
	b.RunParallel(func(worker *testing.PB) {
		for request := firstAttempt(f, typicalHeaders, filter.Parent{}); worker.Next(); {
			request()
		}
	})
}

func BenchmarkScrape(b *testing.B) {
	for _, routes := range []int{10, 100, 1000} {
		b.Run(fmt.Sprint("routes=", routes), func(b *testing.B) {
			f := start(b)
			for _, route := range newPolicyWithRoutes(b, routes, 1).Routes() {
				f.report(filter.Report{Route: route, Outcome: filter.Miss})
			}
			b.ReportAllocs()
			before := cpuTime(b)
			for b.Loop() {
				f.get("/metrics")
			}
			b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
		})
	}
}

func cpuTime(b *testing.B) int64 {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return usage.Utime.Nano() + usage.Stime.Nano()
}
