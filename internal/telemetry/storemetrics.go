package telemetry

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// storeOperations are the values of the op label. The last one also counts unlisted operations.
var storeOperations = [...]string{"claim", "finish", "mark", "renew", "release", "abandon", "takeover", "read", "admin"}

// storeInstruments records the duration and failures of store operations.
type storeInstruments struct {
	duration metric.Float64Histogram
	failures metric.Int64Counter
	// The options are indexed like storeOperations, and prebuilt so that recording does not allocate.
	recordOptions [len(storeOperations)][]metric.RecordOption
	addOptions    [len(storeOperations)][]metric.AddOption
}

func (s *storeInstruments) register(meter metric.Meter) error {
	var durationErr, failuresErr error
	s.duration, durationErr = meter.Float64Histogram("idemgate_store_duration",
		metric.WithUnit("s"), metric.WithDescription("Duration of store operations, including failed ones."),
		metric.WithExplicitBucketBoundaries(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 5))
	s.failures, failuresErr = meter.Int64Counter("idemgate_store_errors",
		metric.WithUnit("{operation}"), metric.WithDescription("Failed store operations."))
	if err := errors.Join(durationErr, failuresErr); err != nil {
		return err
	}
	for index, op := range storeOperations {
		attributes := metric.WithAttributeSet(attribute.NewSet(attribute.String("op", op)))
		s.recordOptions[index], s.addOptions[index] = []metric.RecordOption{attributes}, []metric.AddOption{attributes}
		// Prometheus computes no increase for a series that first appears at 1.
		s.failures.Add(context.Background(), 0, attributes)
	}
	return nil
}

// StoreCall records one store operation. An op that is not in storeOperations is counted as "admin".
func (t *Telemetry) StoreCall(op string, duration time.Duration, err error) {
	index := slices.Index(storeOperations[:], op)
	if index < 0 {
		index = len(storeOperations) - 1
	}
	t.store.duration.Record(context.Background(), duration.Seconds(), t.store.recordOptions[index]...)
	if err != nil {
		t.store.failures.Add(context.Background(), 1, t.store.addOptions[index]...)
	}
}
