// Package telemetry turns the filter's reports into OpenTelemetry spans and metrics, and serves the admin pages.
//
// Recording metrics does not allocate. Spans are built and exported on a separate goroutine, so no request waits for a collector.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/internal/version"
)

// flushTimeout bounds Close, which may run on Envoy's main thread.
const flushTimeout = 2 * time.Second

var scope = instrumentation.Scope{Name: "github.com/idemgate/idemgate", Version: version.Number}

// Telemetry is one process's spans and metrics. It is safe for concurrent use.
type Telemetry struct {
	log        *slog.Logger
	sources    sources
	routes     *routeTable
	store      storeInstruments
	stopSweeps context.CancelFunc

	propagator propagation.TextMapPropagator
	sampler    sampler
	// spans is nil unless spans are exported.
	spans *spanQueue

	meters   *sdkmetric.MeterProvider
	registry *prometheus.Registry
}

var _ filter.Observer = (*Telemetry)(nil)

// Start configures telemetry from the OTEL_* variables, without network I/O.
// An invalid value is logged and not returned, so that it cannot prevent the filter from loading.
func Start(log *slog.Logger) (*Telemetry, error) {
	env := environment{log}
	ctx, cancel := context.WithCancel(context.Background())
	t := &Telemetry{log: log, routes: newRouteTable(), stopSweeps: cancel, propagator: env.propagator(), registry: prometheus.NewRegistry()}
	guard.Go(log, func() { t.sweepPeriodically(ctx) })
	processResource := env.resource()
	if exporter := env.spanExporter(); exporter != nil {
		t.sampler = env.sampler()
		t.spans = startSpanQueue(exporter, processResource, env.batchOptions(), log)
	}
	if err := t.startMeters(env.metricExporter(), processResource); err != nil {
		return nil, errors.Join(fmt.Errorf("setting up metrics: %w", err), t.Close())
	}
	return t, nil
}

func (t *Telemetry) sweepPeriodically(ctx context.Context) {
	for ticks := time.Tick(sweepInterval); ; {
		select {
		case now := <-ticks:
			t.routes.sweep(t.sources.activeRoutes, now)
		case <-ctx.Done():
			return
		}
	}
}

// End counts a finished exchange, and queues its span if that is sampled or force-sampled.
func (t *Telemetry) End(report *filter.Report) {
	t.routes.getOrCreate(report.Namespace, report.Route).record(report)
	if t.spans != nil {
		t.spans.enqueue(report)
	}
}

// Close flushes queued spans and metrics for at most flushTimeout, and shuts the exporters down.
func (t *Telemetry) Close() error {
	t.stopSweeps()
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if t.spans != nil {
		// Spans and metrics flush concurrently, so that one unresponsive collector does not consume the whole timeout.
		wait := t.spans.stop(ctx)
		defer wait()
	}
	if t.meters == nil {
		return nil
	}
	if err := t.meters.Shutdown(ctx); err != nil && ctx.Err() == nil {
		return fmt.Errorf("shutting down metrics: %w", err)
	}
	return nil
}
