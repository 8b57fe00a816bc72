package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/resource"

	"github.com/idemgate/idemgate/internal/guard"
)

// startMeters registers the metrics with the Prometheus registry, and with exporter if it is not nil.
func (t *Telemetry) startMeters(exporter sdkmetric.Exporter, processResource *resource.Resource) error {
	prometheusReader, err := otelprometheus.New(otelprometheus.WithRegisterer(t.registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	// The policies bound the cardinality. The SDK's default limit would merge the series of a large policy.
	options := []sdkmetric.Option{
		sdkmetric.WithResource(processResource), sdkmetric.WithCardinalityLimit(0), sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter), sdkmetric.WithReader(prometheusReader),
	}
	if exporter != nil {
		options = append(options, sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	}
	t.meters = sdkmetric.NewMeterProvider(options...)
	meter := t.meters.Meter(scope.Name, metric.WithInstrumentationVersion(scope.Version))
	if err := t.store.register(meter); err != nil {
		return err
	}
	for _, declare := range []func(*instruments) func(collection){t.routeMetrics, t.usageMetrics, t.gateMetrics, t.spanMetrics, runtimeMetrics} {
		group := &instruments{meter: meter}
		read := declare(group)
		_, err := meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
			defer guard.Recover(t.log, nil)
			read(collection{observer})
			return nil
		}, group.declared...)
		if err := errors.Join(group.err, err); err != nil {
			return err
		}
	}
	return nil
}

// instruments declares observable instruments that share a callback. The Prometheus exporter appends the unit and "_total" to their names.
type instruments struct {
	meter    metric.Meter
	declared []metric.Observable
	err      error
}

func (i *instruments) counter(name, unit, description string) metric.Int64Observable {
	return i.add(i.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

func (i *instruments) gauge(name, unit, description string) metric.Int64Observable {
	return i.add(i.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
}

func (i *instruments) add(instrument metric.Int64Observable, err error) metric.Int64Observable {
	i.declared, i.err = append(i.declared, instrument), errors.Join(i.err, err)
	return instrument
}

// collection receives the observations of one scrape or export.
type collection struct {
	observer metric.Observer
}

// observe records value. labels holds alternating names and values.
func (r collection) observe(instrument metric.Int64Observable, value int64, labels ...string) {
	attributes := make([]attribute.KeyValue, 0, len(labels)/2)
	for i := 0; i < len(labels); i += 2 {
		attributes = append(attributes, attribute.String(labels[i], labels[i+1]))
	}
	r.observer.ObserveInt64(instrument, value, metric.WithAttributeSet(attribute.NewSet(attributes...)))
}
