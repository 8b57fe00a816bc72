package telemetry

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

// omissionWindow is how long after an omitted span the others have idempotency.sampling set to partial.
const omissionWindow = time.Hour

// batchOptions holds the OTEL_BSP_* settings.
type batchOptions struct {
	queue, size    int
	delay, timeout time.Duration
}

// spanQueue carries reports to the goroutine that builds and exports their spans.
//
// It replaces the SDK's batch processor, which would build spans on Envoy's workers, wake
// a thread for each span, and drop force-sampled spans when the queue is full of others.
type spanQueue struct {
	batchOptions batchOptions
	exporter     sdktrace.SpanExporter
	builder      *spanBuilder
	failures     *failureLog

	// No goroutine blocks on forced or sampled, so a send wakes no thread. batchReady wakes the exporter once per batch.
	forced, sampled chan *filter.Report
	batchReady      chan struct{}

	exported, failed, dropped atomic.Int64
	// lastOmittedAt is when a span was last unsampled, dropped or not exported, in Unix seconds.
	lastOmittedAt atomic.Int64

	beginShutdown, abort func()
	done                 chan struct{}
}

func startSpanQueue(exporter sdktrace.SpanExporter, processResource *resource.Resource, batchOptions batchOptions, log *slog.Logger) *spanQueue {
	ctx, abort := context.WithCancel(context.Background())
	shutdown := make(chan struct{})
	q := &spanQueue{
		batchOptions: batchOptions, exporter: exporter, builder: newSpanBuilder(processResource),
		failures: newFailureLog(log, "traces"),
		forced:   make(chan *filter.Report, batchOptions.queue), sampled: make(chan *filter.Report, batchOptions.queue),
		batchReady: make(chan struct{}, 1), done: make(chan struct{}),
		beginShutdown: sync.OnceFunc(func() { close(shutdown) }), abort: abort,
	}
	guard.Go(log, func() { q.run(ctx, shutdown) })
	return q
}

// enqueue does not block. If the queue is full, the span is dropped and counted.
func (q *spanQueue) enqueue(report *filter.Report) {
	queue := q.sampled
	switch {
	case !report.Trace.Span.IsValid():
		return
	case shouldForceSample(report):
		queue = q.forced
	case !report.Trace.Span.IsSampled():
		q.recordOmission(report.End)
		return
	}
	if len(queue) == cap(queue) {
		q.dropped.Add(1)
		q.recordOmission(report.End)
		return
	}
	copied := *report
	copied.Fingerprint, copied.Changed = strings.Clone(report.Fingerprint), slices.Clone(report.Changed)
	copied.References = slices.Clone(report.References)
	select {
	case queue <- &copied:
	default:
		q.dropped.Add(1)
		q.recordOmission(report.End)
	}
	if q.queuedCount() >= q.batchOptions.size {
		select {
		case q.batchReady <- struct{}{}:
		default:
		}
	}
}

// recordOmission writes at most once a second, so that Envoy's workers do not contend for the cache line.
func (q *spanQueue) recordOmission(at time.Time) {
	if seconds := at.Unix(); seconds > q.lastOmittedAt.Load() {
		q.lastOmittedAt.Store(seconds)
	}
}

// isSamplingPartial reports whether report is unsampled, or another span was omitted within omissionWindow before it.
func (q *spanQueue) isSamplingPartial(report *filter.Report) bool {
	omittedAt := q.lastOmittedAt.Load()
	return !report.Trace.Span.IsSampled() || omittedAt != 0 && report.End.Sub(time.Unix(omittedAt, 0)) < omissionWindow
}

func (q *spanQueue) queuedCount() int { return len(q.forced) + len(q.sampled) }

func (q *spanQueue) run(ctx context.Context, shutdown <-chan struct{}) {
	defer close(q.done)
	ticker := time.NewTicker(q.batchOptions.delay)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			q.exportBatch(ctx)
		case <-q.batchReady:
		case <-shutdown:
			for q.queuedCount() > 0 && ctx.Err() == nil {
				q.exportBatch(ctx)
			}
			if err := q.exporter.Shutdown(ctx); err != nil {
				q.failures.record(err)
			}
			return
		}
		for q.queuedCount() >= q.batchOptions.size && ctx.Err() == nil {
			q.exportBatch(ctx)
		}
	}
}

func (q *spanQueue) exportBatch(ctx context.Context) {
	defer guard.Recover(q.failures.log, nil)
	batch := make([]sdktrace.ReadOnlySpan, 0, min(q.queuedCount(), q.batchOptions.size))
	for _, queue := range []chan *filter.Report{q.forced, q.sampled} {
		for len(queue) > 0 && len(batch) < q.batchOptions.size {
			report := <-queue
			batch = append(batch, q.builder.build(report, q.isSamplingPartial(report)))
		}
	}
	if len(batch) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, q.batchOptions.timeout)
	defer cancel()
	err := q.exporter.ExportSpans(ctx, batch)
	q.failures.record(err)
	if err != nil {
		q.failed.Add(int64(len(batch)))
		q.recordOmission(time.Now())
	} else {
		q.exported.Add(int64(len(batch)))
	}
}

// stop starts the final export. The returned function waits for it, and cancels it when ctx is done.
func (q *spanQueue) stop(ctx context.Context) (wait func()) {
	q.beginShutdown()
	return func() {
		defer q.abort()
		select {
		case <-q.done:
		case <-ctx.Done():
		}
	}
}
