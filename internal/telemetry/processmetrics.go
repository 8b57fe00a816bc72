package telemetry

import (
	"runtime/metrics"

	"github.com/idemgate/idemgate/internal/version"
)

func (t *Telemetry) usageMetrics(declare *instruments) func(collection) {
	hits := declare.counter("idemgate_cache_hits", "{lookup}", "Records found in the LRU.")
	misses := declare.counter("idemgate_cache_misses", "{lookup}", "Records not found in the LRU.")
	cached := declare.gauge("idemgate_cache", "By", "Size of the records in the LRU.")
	memory := declare.gauge("idemgate_memory", "By", "Bodies, waiters and pending saves, as counted against the memory setting.")
	exchanges := declare.gauge("idemgate_open_exchanges", "{exchange}", "Requests on guarded routes that are still in progress.")
	return func(r collection) {
		usage := t.sources.usage()
		r.observe(hits, usage.CacheHits)
		r.observe(misses, usage.CacheMisses)
		r.observe(cached, usage.CacheBytes)
		r.observe(memory, usage.memory)
		r.observe(exchanges, usage.exchanges)
	}
}

// gateMetrics exports the namespace setting as the label "gate", because Prometheus on Kubernetes sets "namespace".
func (t *Telemetry) gateMetrics(declare *instruments) func(collection) {
	up := declare.gauge("idemgate_store_up", "", "Whether the store was usable at its last check.")
	valid := declare.gauge("idemgate_policy_valid", "", "Whether the last load of the policies succeeded.")
	routes := declare.gauge("idemgate_policy_routes", "{route}", "Routes in the active policies.")
	loaded := declare.gauge("idemgate_policy_loaded_timestamp", "s", "When the active policies were loaded.")
	build := declare.gauge("idemgate_build_info", "", "Always 1, with idemgate's version as a label.")
	oneIfFalse := map[bool]int64{false: 1, true: 0}
	return func(r collection) {
		for namespace, gateStatus := range t.sources.statusByNamespace() {
			r.observe(up, oneIfFalse[gateStatus.storeDown], "gate", namespace)
			r.observe(valid, oneIfFalse[gateStatus.policyInvalid], "gate", namespace)
			r.observe(routes, int64(gateStatus.routes), "gate", namespace)
			r.observe(loaded, gateStatus.loadedAt.Unix(), "gate", namespace)
		}
		r.observe(build, 1, "version", version.Number)
	}
}

func (t *Telemetry) spanMetrics(declare *instruments) func(collection) {
	spans := declare.counter("idemgate_spans", "{span}", "Spans that were to be exported, by result.")
	return func(r collection) {
		if t.spans != nil {
			r.observe(spans, t.spans.exported.Load(), "result", "exported")
			r.observe(spans, t.spans.failed.Load(), "result", "failed")
			r.observe(spans, t.spans.dropped.Load(), "result", "dropped")
		}
	}
}

// runtimeMetrics exports the Go runtime's metrics, which Envoy's statistics do not include.
func runtimeMetrics(declare *instruments) func(collection) {
	goroutines := declare.gauge("idemgate_go_goroutines", "{goroutine}", "Live goroutines.")
	live := declare.gauge("idemgate_go_heap_live", "By", "Heap that the last garbage collection found in use.")
	memory := declare.gauge("idemgate_go_memory", "By", "Memory that the Go runtime holds.")
	allocated := declare.counter("idemgate_go_allocated", "By", "Heap allocated since the start.")
	cycles := declare.counter("idemgate_go_gc_cycles", "{cycle}", "Finished garbage collections.")
	return func(r collection) {
		r.observe(goroutines, readRuntimeMetric("/sched/goroutines:goroutines"))
		r.observe(live, readRuntimeMetric("/gc/heap/live:bytes"))
		r.observe(memory, readRuntimeMetric("/memory/classes/total:bytes")-readRuntimeMetric("/memory/classes/heap/released:bytes"))
		r.observe(allocated, readRuntimeMetric("/gc/heap/allocs:bytes"))
		r.observe(cycles, readRuntimeMetric("/gc/cycles/total:gc-cycles"))
	}
}

func readRuntimeMetric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
