package telemetry

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

func requests(mode, outcome, version string, count int) string {
	return fmt.Sprintf(`idemgate_requests_total{gate="edge",mode=%q,outcome=%q,policy="p",route="r",version=%q} %d`, mode, outcome, version, count)
}

func TestFirstRequestCreatesSeriesAtZero(t *testing.T) {
	f := start(t)
	set := parsePolicy(t, "fingerprint: {version: 2}, candidate: {version: 3, exclude: [/at]}, enforcePercent: 50, failurePolicy: Ignore, duplicateWindow: 1m")
	f.report(filter.Report{Route: set.Routes()[0], Outcome: filter.Hit})
	for _, outcome := range []string{"miss", "mismatch", "unknown", "collision", "error", "bypassed"} {
		f.expectSeries(t, requests("enforce", outcome, "2", 0), requests("observe", outcome, "2", 0))
	}
	f.expectSeries(t,
		`idemgate_attempts_total{ending="unknown",gate="edge",mode="enforce",policy="p",route="r"} 0`,
		`idemgate_candidate_disagreements_total{candidate="3",gate="edge",policy="p",route="r",verdict="accepts"} 0`,
		`idemgate_candidate_disagreements_total{candidate="3",gate="edge",policy="p",route="r",verdict="refuses"} 0`,
		`idemgate_matched_nothing_total{gate="edge",policy="p",route="r",version="2"} 0`,
		`idemgate_suspected_duplicates_total{gate="edge",policy="p",route="r"} 0`,
		`idemgate_store_errors_total{op="claim"} 0`)
}

func TestNamespacesWithTheSamePolicyHaveSeparateSeries(t *testing.T) {
	f := start(t)
	for _, namespace := range []string{"blue", "green", "blue"} {
		f.report(filter.Report{Namespace: namespace, Outcome: filter.Miss})
	}
	const format = `idemgate_requests_total{gate=%q,mode="enforce",outcome="miss",policy="p",route="r",version="2"} %d`
	f.expectSeries(t, fmt.Sprintf(format, "blue", 2), fmt.Sprintf(format, "green", 1))
}

func TestFirstEventSetsTimestamp(t *testing.T) {
	for _, test := range []struct {
		report filter.Report
		event  string
	}{
		{filter.Report{Outcome: filter.Collision}, "collision"},
		{filter.Report{Outcome: filter.Collision, Mode: policy.Observe}, "collision"},
		{filter.Report{Outcome: filter.Unknown}, "unknown"},
		{filter.Report{Outcome: filter.Miss, Result: filter.ResultUnknown}, "unknown"},
		{filter.Report{Outcome: filter.Bypassed}, "bypassed"},
		{filter.Report{Outcome: filter.Miss, Result: filter.ResultUnknown, Mode: policy.Observe}, ""},
		{filter.Report{Outcome: filter.Miss, Result: filter.ResultStored}, ""},
	} {
		f, before := start(t), time.Now().Unix()
		f.report(test.report)
		var event string
		var timestamp float64
		for _, line := range f.series("idemgate_last_event_timestamp_seconds") {
			_, err := fmt.Sscanf(line, `idemgate_last_event_timestamp_seconds{event=%q,gate="edge",policy="p",route="r"} %g`, &event, &timestamp)
			testutil.Must(t, err)
		}
		if event != test.event || event != "" && int64(timestamp) < before {
			t.Errorf("%v/%v: event %q at %v, expected %q at or after %d", test.report.Outcome, test.report.Result, event, timestamp, test.event, before)
		}
	}
}

func TestReportsAreCounted(t *testing.T) {
	f := start(t)
	f.route = parsePolicy(t, "fingerprint: {version: 2}, candidate: {version: 3, exclude: [/at]}").Routes()[0]
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for i := range 1000 {
				f.report(filter.Report{Outcome: filter.Miss, Result: filter.ResultStored, MatchedNothing: i%2 == 0, SuspectedDuplicate: i%4 == 0})
				f.report(filter.Report{Mode: policy.Observe, Outcome: filter.Mismatch, Error: "FingerprintMismatch", Candidate: filter.CandidateAccepts})
				f.report(filter.Report{Outcome: filter.Rejected, Error: []string{"KeyMissing", "BodyInvalid"}[i%2]})
			}
		})
		workers.Go(func() { f.get("/metrics") })
	}
	workers.Wait()
	f.expectSeries(t, requests("enforce", "miss", "2", 8000), requests("observe", "mismatch", "2", 8000),
		`idemgate_attempts_total{ending="stored",gate="edge",mode="enforce",policy="p",route="r"} 8000`,
		`idemgate_matched_nothing_total{gate="edge",policy="p",route="r",version="2"} 4000`,
		`idemgate_suspected_duplicates_total{gate="edge",policy="p",route="r"} 2000`,
		`idemgate_candidate_disagreements_total{candidate="3",gate="edge",policy="p",route="r",verdict="accepts"} 8000`,
		`idemgate_errors_total{error="FingerprintMismatch",gate="edge",mode="observe",policy="p",route="r"} 8000`,
		`idemgate_errors_total{error="KeyMissing",gate="edge",mode="enforce",policy="p",route="r"} 4000`,
		`idemgate_errors_total{error="BodyInvalid",gate="edge",mode="enforce",policy="p",route="r"} 4000`)
}

func TestCountsSurviveReloadsAndStaleSeriesExpire(t *testing.T) {
	f := start(t)
	loaded := &stubSource{}
	for i, version := range []string{"1", "1", "2"} {
		loaded.set = parsePolicy(t, "fingerprint: {version: "+version+"}")
		if i == 0 {
			f.Watch(loaded.source("edge"))
		}
		f.report(filter.Report{Route: loaded.set.Routes()[0], Outcome: filter.Miss, Result: filter.ResultStored})
	}
	const attempts = `idemgate_attempts_total{ending="stored",gate="edge",mode="enforce",policy="p",route="r"} 3`
	f.expectSeries(t, requests("enforce", "miss", "1", 2), requests("enforce", "miss", "2", 1), attempts)

	f.routes.sweep(f.sources.activeRoutes, time.Now().Add(staleSeriesTTL+time.Second))
	f.expectSeries(t, requests("enforce", "miss", "2", 1), attempts)
	if page := strings.Join(f.series("idemgate_"), "\n"); strings.Contains(page, `version="1"`) {
		t.Errorf("version 1 is still there:\n%s", page)
	}
}

func TestSweepReleasesReplacedRoutes(t *testing.T) {
	f := start(t)
	f.report(filter.Report{Outcome: filter.Miss})
	f.routes.sweep(f.sources.activeRoutes, time.Now().Add(staleSeriesTTL+time.Second))
	for route := range f.routes.cache.Range {
		t.Errorf("the cache still references %v", route)
	}
	if remaining := len(f.routes.routes) + len(f.routes.versions) + len(f.routes.candidates); remaining > 0 {
		t.Errorf("%d entries remain", remaining)
	}
}

func TestSeriesAreNotMergedByCardinalityLimit(t *testing.T) {
	f := start(t)
	for _, route := range newPolicyWithRoutes(t, 500, 1).Routes() {
		f.report(filter.Report{Route: route, Outcome: filter.Miss})
	}
	if count := len(f.series("idemgate_requests_total")); count != 7*500 {
		t.Errorf("%d series, expected 7 for each of 500 routes", count)
	}
}

func TestScrapeCostDependsOnlyOnRoutesInUse(t *testing.T) {
	const usedRouteCount = 10
	// measure returns the series in the last of three scrapes with two map changes, and the bytes allocated by them.
	measure := func(routeCount int) (seriesCount int, allocated uint64) {
		f, loaded := start(t), &stubSource{}
		for version := 1; version <= 3; version++ {
			loaded.set = newPolicyWithRoutes(t, routeCount, version)
			remove := f.Watch(loaded.source("edge"))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for _, route := range loaded.set.Routes()[:usedRouteCount] {
				f.report(filter.Report{Route: route, Outcome: filter.Miss})
			}
			f.routes.sweep(f.sources.activeRoutes, time.Now())
			seriesCount = len(f.series("idemgate_"))
			runtime.ReadMemStats(&after)
			allocated += after.TotalAlloc - before.TotalAlloc
			remove()
		}
		return seriesCount, allocated
	}
	smallSeries, smallBytes := measure(usedRouteCount)
	largeSeries, largeBytes := measure(20_000)
	t.Logf("10 routes: %d series, %d bytes; 20,000 routes: %d series, %d bytes", smallSeries, smallBytes, largeSeries, largeBytes)
	if largeSeries != smallSeries || largeBytes > 2*smallBytes {
		t.Error("unused routes increase the cost of a scrape")
	}
}

func TestSourcesAreSummed(t *testing.T) {
	f := start(t)
	shared := &stubSource{set: parsePolicy(t, "key: required"), memory: 10, exchanges: 1}
	other := &stubSource{set: shared.set, memory: 5, exchanges: 2, loadError: errors.New("bad"), healthError: errors.New("down")}
	removeFirst, removeSecond := f.Watch(shared.source("edge")), f.Watch(shared.source("inner"))
	removeOther := f.Watch(other.source("edge"))
	shared.stats, other.stats = store.Stats{CacheHits: 3, CacheMisses: 4, CacheBytes: 100}, store.Stats{CacheHits: 1, CacheBytes: 20}
	f.expectSeries(t, "idemgate_cache_hits_total 4", "idemgate_cache_misses_total 4", "idemgate_cache_bytes 120",
		"idemgate_memory_bytes 15", "idemgate_open_exchanges 3",
		`idemgate_store_up{gate="edge"} 0`, `idemgate_store_up{gate="inner"} 1`,
		`idemgate_policy_valid{gate="edge"} 0`, `idemgate_policy_valid{gate="inner"} 1`,
		`idemgate_policy_routes{gate="edge"} 1`, `idemgate_policy_loaded_timestamp_seconds{gate="edge"} 1000`)

	for _, remove := range []func(){removeOther, removeOther, removeFirst, removeSecond} {
		remove()
		f.expectSeries(t, "idemgate_cache_hits_total 4")
	}
	if remaining := f.series("idemgate_store_up"); len(remaining) > 0 {
		t.Errorf("left: %v", remaining)
	}
	f.Watch(shared.source("edge"))
	f.expectSeries(t, "idemgate_cache_hits_total 4", "idemgate_cache_bytes 100")
}

func TestStoreCalls(t *testing.T) {
	f := start(t)
	f.StoreCall("read", time.Millisecond, nil)
	f.StoreCall("claim", time.Millisecond, nil)
	f.StoreCall("claim", 2*time.Millisecond, nil)
	f.StoreCall("claim", time.Minute, errors.New("timeout"))
	f.StoreCall("something new", 0, nil)
	f.expectSeries(t,
		`idemgate_store_duration_seconds_bucket{op="claim",le="0.0005"} 0`,
		`idemgate_store_duration_seconds_bucket{op="claim",le="0.001"} 1`,
		`idemgate_store_duration_seconds_bucket{op="claim",le="5"} 2`,
		`idemgate_store_duration_seconds_bucket{op="claim",le="+Inf"} 3`,
		`idemgate_store_duration_seconds_sum{op="claim"} 60.003`,
		`idemgate_store_duration_seconds_count{op="read"} 1`,
		`idemgate_store_duration_seconds_count{op="admin"} 1`,
		`idemgate_store_errors_total{op="claim"} 1`)
}

func TestMetricsOverOTLP(t *testing.T) {
	for protocol, temporality := range map[string]string{"http/protobuf": "cumulative", "grpc": "delta"} {
		t.Run(protocol, func(t *testing.T) {
			collector := otlptest.Start(t)
			f := start(t, "EXPORTER_OTLP_ENDPOINT="+collector.URL, "EXPORTER_OTLP_PROTOCOL="+protocol, "TRACES_EXPORTER=none",
				"EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE="+temporality, "METRIC_EXPORT_INTERVAL=1000000")
			expected := map[string]int64{"cumulative": 2, "delta": 1}[temporality]
			for range 2 {
				f.report(filter.Report{Outcome: filter.Hit})
				f.StoreCall("claim", time.Millisecond, nil)
				f.get("/metrics")
				if err := f.meters.ForceFlush(t.Context()); err != nil {
					t.Fatal(err)
				}
			}
			if got := collector.Sum("idemgate_requests", "outcome", "hit"); got != expected {
				t.Errorf("%d hits, expected %d", got, expected)
			}
			latency := collector.Metric("idemgate_store_duration").GetHistogram()
			isDelta := latency.GetAggregationTemporality() == metricpb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA
			if isDelta != (temporality == "delta") || latency.GetDataPoints()[0].GetCount() != uint64(expected) {
				t.Errorf("the histogram is %v", latency)
			}
		})
	}
}

func TestRuntimeMetrics(t *testing.T) {
	f := start(t)
	for _, name := range []string{"goroutines", "memory_bytes", "allocated_bytes_total", "heap_live_bytes", "gc_cycles_total"} {
		runtime.GC()
		if got := f.series("idemgate_go_" + name + " "); len(got) != 1 || strings.HasSuffix(got[0], " 0") {
			t.Errorf("%s: %v", name, got)
		}
	}
}
