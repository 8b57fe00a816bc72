package telemetry

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/internal/guard"
)

// spanExporter returns nil if spans are not exported.
func (e environment) spanExporter() sdktrace.SpanExporter {
	to, export := e.destination("TRACES")
	if !export {
		return nil
	}
	var exporter sdktrace.SpanExporter
	var err error
	if to.grpc {
		exporter, err = otlptracegrpc.New(context.Background(), optionIf(to.local, otlptracegrpc.WithInsecure())...)
	} else {
		exporter, err = otlptracehttp.New(context.Background(), optionIf(to.local, otlptracehttp.WithInsecure())...)
	}
	if err != nil {
		e.log.Error("traces are not exported: check the OTEL_EXPORTER_OTLP_* variables", "error", err)
		return nil
	}
	return exporter
}

// metricExporter returns nil if metrics are not pushed.
func (e environment) metricExporter() sdkmetric.Exporter {
	to, export := e.destination("METRICS")
	if !export {
		return nil
	}
	var exporter sdkmetric.Exporter
	var err error
	if to.grpc {
		exporter, err = otlpmetricgrpc.New(context.Background(), optionIf(to.local, otlpmetricgrpc.WithInsecure())...)
	} else {
		exporter, err = otlpmetrichttp.New(context.Background(), optionIf(to.local, otlpmetrichttp.WithInsecure())...)
	}
	if err != nil {
		e.log.Error("metrics are not exported: check the OTEL_EXPORTER_OTLP_* variables", "error", err)
		return nil
	}
	return &loggedExporter{Exporter: exporter, failures: newFailureLog(e.log, "metrics")}
}

func optionIf[Option any](enabled bool, option Option) []Option {
	if enabled {
		return []Option{option}
	}
	return nil
}

// loggedExporter logs failures itself, because OpenTelemetry's global error handler has no rate limit.
type loggedExporter struct {
	sdkmetric.Exporter
	failures *failureLog
}

func (e *loggedExporter) Export(ctx context.Context, metrics *metricdata.ResourceMetrics) error {
	defer guard.Recover(e.failures.log, nil)
	e.failures.record(e.Exporter.Export(ctx, metrics))
	return nil
}

// failureLog logs failed exports at most once a minute, and the first success after a logged failure.
type failureLog struct {
	log     *slog.Logger
	signal  string
	limiter rate.Sometimes

	unloggedCount atomic.Int64
	failing       atomic.Bool
}

func newFailureLog(log *slog.Logger, signal string) *failureLog {
	return &failureLog{log: log, signal: signal, limiter: rate.Sometimes{Interval: time.Minute}}
}

func (f *failureLog) record(err error) {
	if err == nil {
		if f.failing.Swap(false) {
			f.log.Info("exporting recovered", "signal", f.signal)
		}
		return
	}
	f.unloggedCount.Add(1)
	f.limiter.Do(func() {
		f.log.Warn("exporting failed", "signal", f.signal, "failures", f.unloggedCount.Swap(0), "error", err)
		f.failing.Store(true)
	})
}
