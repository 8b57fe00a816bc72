package telemetry

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/store"
)

func TestSpan(t *testing.T) {
	for protocol, contentType := range map[string]string{"http/protobuf": "application/x-protobuf", "grpc": "application/grpc"} {
		t.Run(protocol, func(t *testing.T) {
			f, collector := startTracing(t, "EXPORTER_OTLP_PROTOCOL="+protocol, "EXPORTER_OTLP_HEADERS=x-tenant=shop",
				"SERVICE_NAME=orders", "RESOURCE_ATTRIBUTES=zone=a,service.instance.id=pod-1")
			first := f.report(filter.Report{Outcome: filter.Miss})
			changed := []string{"/amount", "/caf\xe9"}
			references := []filter.Reference{{Name: "order", Hash: store.Hash{4}}}
			own := f.exchange(newHeaders("traceparent", sampledClient, "tracestate", "a=b", "x-request-id", requestID("9")), envoyContinuedTrace, filter.Report{
				Namespace: "edge", Outcome: filter.Mismatch, Error: "FingerprintMismatch", Fingerprint: "f0", Changed: changed, References: references,
				KeyHash: store.Hash{1}, ScopeHash: store.Hash{2}, RecordID: store.Hash{3},
				First: first.Span, Original: parseTraceparent(unsampledClient), Start: time.Unix(100, 0), End: time.Unix(101, 0),
			})
			changed[0], references[0].Name = "reused by the filter", "reused"

			spans := waitForSpans(t, collector, 2)
			slices.SortFunc(spans, func(a, b otlptest.Span) int { return strings.Compare(b.Outcome(), a.Outcome()) })
			root, got := spans[0], spans[1]
			if root.Parent != "" || root.TraceID != first.Span.TraceID().String() || len(root.Links) > 0 {
				t.Errorf("the first attempt's span is %+v", root)
			}
			expected := otlptest.Span{
				Name: "idemgate r", TraceID: clientTrace, ID: own.Span.SpanID().String(), Parent: envoyID, TraceState: "a=b",
				Start: time.Unix(100, 0), End: time.Unix(101, 0), Resource: got.Resource,
				Links: map[string]string{"first_attempt": root.Ref(), "suspected_twin": clientTrace + "-" + clientID},
				Attributes: map[string]string{
					"http.route": "/pay", "idempotency.namespace": "edge", "idempotency.policy": "p", "idempotency.route": "r",
					"idempotency.version": "2", "idempotency.mode": "enforce", "idempotency.outcome": "mismatch",
					"idempotency.error": "FingerprintMismatch", "idempotency.fingerprint": "f0", "idempotency.changed": "/amount,/caf\uFFFD",
					"idempotency.key_hash": store.Hash{1}.String(), "idempotency.scope_hash": store.Hash{2}.String(), "idempotency.record_id": store.Hash{3}.String(),
					"idempotency.ref.order": store.Hash{4}.String(),
				},
			}
			if diff := cmp.Diff(expected, got); diff != "" {
				t.Error(diff)
			}
			if got.Resource["service.name"] != "orders" || got.Resource["zone"] != "a" || got.Resource["service.instance.id"] != "pod-1" {
				t.Errorf("the resource is %v", got.Resource)
			}
			if sent := collector.Requests()[0]; sent.Get("Content-Type") != contentType || sent.Get("X-Tenant") != "shop" {
				t.Errorf("the request's headers are %v", sent)
			}
		})
	}
}

func TestSamplingAttributeReportsOmittedSpans(t *testing.T) {
	f, collector := startTracing(t)
	send := func(traceparent string, outcome filter.Outcome, minute int64) {
		end := time.Unix(60*minute, 0)
		f.exchange(newHeaders("traceparent", traceparent), filter.Parent{}, filter.Report{Outcome: outcome, Start: end, End: end})
	}
	expectSampling := func(index int, expected string) {
		t.Helper()
		if got := waitForSpans(t, collector, index+1)[index].Attributes["idempotency.sampling"]; got != expected {
			t.Errorf("span %d has idempotency.sampling %q, expected %q", index, got, expected)
		}
	}
	send(sampledClient, filter.Miss, 1)
	expectSampling(0, "")
	send(unsampledClient, filter.Mismatch, 2)
	expectSampling(1, "partial")
	send(unsampledClient, filter.Miss, 3)
	send(sampledClient, filter.Miss, 62)
	expectSampling(2, "partial")
	send(sampledClient, filter.Miss, 63)
	expectSampling(3, "")
}

func TestForceSampledSpansIgnoreSampler(t *testing.T) {
	f, collector := startTracing(t, "TRACES_SAMPLER=always_off")
	for outcome := filter.Undecided + 1; outcome < filter.OutcomeCount; outcome++ {
		f.report(filter.Report{Outcome: outcome, Result: filter.ResultStored})
	}
	f.report(filter.Report{Outcome: filter.Miss, Result: filter.ResultUnknown})
	f.report(filter.Report{Outcome: filter.Unkeyed, SuspectedDuplicate: true})
	f.spans.stop(t.Context())()
	var got []string
	for _, span := range collector.Spans() {
		got = append(got, span.Outcome()+":"+span.Error)
	}
	if expected := []string{"mismatch:", "unknown:", "collision:collision", "miss:unknown", "unkeyed:"}; !slices.Equal(got, expected) {
		t.Errorf("kept %v, expected %v", got, expected)
	}
}

func TestCloseFlushesQueuedSpans(t *testing.T) {
	f, collector := startTracing(t, "BSP_SCHEDULE_DELAY=1000000", "BSP_MAX_EXPORT_BATCH_SIZE=4")
	for range 4 {
		f.report(filter.Report{Outcome: filter.Hit})
	}
	waitForSpans(t, collector, 4)
	f.report(filter.Report{Outcome: filter.Hit})
	f.spans.stop(t.Context())()
	if got := len(collector.Spans()); got != 5 {
		t.Errorf("%d spans arrived", got)
	}
	// An exchange can outlive its configuration.
	f.report(filter.Report{Outcome: filter.Hit})
}

func TestStalledCollectorDoesNotBlockRequests(t *testing.T) {
	f, collector := startTracing(t, "BSP_MAX_QUEUE_SIZE=10", "EXPORTER_OTLP_TIMEOUT=600000", "BSP_EXPORT_TIMEOUT=600000")
	resume := collector.Stall()
	f.report(filter.Report{Outcome: filter.Hit})
	testutil.WaitUntil(t, "an export to stall", func() bool { return len(collector.Requests()) > 0 })
	for range 100 {
		f.report(filter.Report{Outcome: filter.Hit})
	}
	f.report(filter.Report{Outcome: filter.Collision})
	f.expectSeries(t, `idemgate_spans_total{result="dropped"} 90`)

	resume()
	if next := waitForSpans(t, collector, 12)[1]; next.Outcome() != "collision" {
		t.Errorf("a %s span was exported before the collision", next.Outcome())
	}
	testutil.WaitUntil(t, "the count", func() bool {
		return slices.Contains(f.series("idemgate_spans"), `idemgate_spans_total{result="exported"} 12`)
	})
}

func TestCloseTimesOutOnStalledCollector(t *testing.T) {
	f, collector := startTracing(t, "METRICS_EXPORTER=otlp", "METRIC_EXPORT_INTERVAL=1",
		"EXPORTER_OTLP_TIMEOUT=600000", "BSP_EXPORT_TIMEOUT=600000", "METRIC_EXPORT_TIMEOUT=600000")
	collector.Stall()
	f.report(filter.Report{Outcome: filter.Hit})
	testutil.WaitUntil(t, "both signals to stall", func() bool { return len(collector.Requests()) >= 2 })
	closed := make(chan error, 1)
	go func() {
		err := f.Close()
		<-f.spans.done
		closed <- err
	}()
	testutil.WaitUntil(t, "Close", func() bool { return len(closed) > 0 })
	if err := <-closed; err != nil {
		t.Error(err)
	}
}

func TestFailedExportsAreCountedAndLoggedOnce(t *testing.T) {
	collector := otlptest.Start(t)
	f := start(t, "EXPORTER_OTLP_TRACES_ENDPOINT="+collector.URL+"/wrong", "BSP_MAX_EXPORT_BATCH_SIZE=1")
	for range 5 {
		f.report(filter.Report{Outcome: filter.Hit})
	}
	testutil.WaitUntil(t, "five failures", func() bool {
		return slices.Contains(f.series("idemgate_spans"), `idemgate_spans_total{result="failed"} 5`)
	})
	if log := f.logs.String(); strings.Count(log, "exporting failed") != 1 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestFailureLogIsRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := &logBuffer{}
		failures := newFailureLog(logs.logger(), "traces")
		// For two minutes of fake time, every other export fails.
		for second := range 120 {
			failures.record([]error{errors.New("refused"), nil}[second%2])
			time.Sleep(time.Second)
		}
		log := logs.String()
		if strings.Count(log, "\n") != 4 || strings.Count(log, "recovered") != 2 || !strings.Contains(log, "failures=30") {
			t.Errorf("unexpected log:\n%s", log)
		}
	})
}
