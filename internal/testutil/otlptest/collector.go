// Package otlptest is an OTLP collector for tests: it listens on loopback and records what it receives.
package otlptest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	metricservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	metricpb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Collector accepts OTLP over HTTP and over gRPC, on one port.
type Collector struct {
	// Addr is host:port, and URL is the same for OTEL_EXPORTER_OTLP_ENDPOINT.
	Addr, URL string

	mu      sync.Mutex
	headers []http.Header
	spans   []Span
	metrics map[string]*metricpb.Metric
	// unblocked is closed unless the collector is stalled.
	unblocked chan struct{}
}

// Start runs a collector until the end of the test.
func Start(t testing.TB) *Collector {
	c := &Collector{metrics: map[string]*metricpb.Metric{}, unblocked: make(chan struct{})}
	close(c.unblocked)
	services := grpc.NewServer()
	traceservice.RegisterTraceServiceServer(services, traceService{collector: c})
	metricservice.RegisterMetricsServiceServer(services, metricService{collector: c})

	ctx, cancel := context.WithCancel(context.Background())
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-c.recordRequest(r.Header):
		case <-ctx.Done():
			panic(http.ErrAbortHandler)
		}
		if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
			services.ServeHTTP(w, r)
		} else if err := c.receive(r); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(func() {
		cancel()
		services.Stop()
		server.Close()
	})
	c.Addr, c.URL = server.Listener.Addr().String(), server.URL
	return c
}

func (c *Collector) recordRequest(header http.Header) (unblocked <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.headers = append(c.headers, header.Clone())
	return c.unblocked
}

// Stall blocks requests until resume is called.
func (c *Collector) Stall() (resume func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	unblocked := make(chan struct{})
	c.unblocked = unblocked
	return func() { close(unblocked) }
}

func (c *Collector) receive(r *http.Request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	var export proto.Message
	switch r.URL.Path {
	case "/v1/traces":
		export = &traceservice.ExportTraceServiceRequest{}
	case "/v1/metrics":
		export = &metricservice.ExportMetricsServiceRequest{}
	default:
		return http.ErrNotSupported
	}
	if err := proto.Unmarshal(body, export); err != nil {
		return err
	}
	c.recordExport(export)
	return nil
}

func (c *Collector) recordExport(export proto.Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch export := export.(type) {
	case *traceservice.ExportTraceServiceRequest:
		c.spans = append(c.spans, flattenSpans(export.GetResourceSpans())...)
	case *metricservice.ExportMetricsServiceRequest:
		for _, resource := range export.GetResourceMetrics() {
			for _, scope := range resource.GetScopeMetrics() {
				for _, metric := range scope.GetMetrics() {
					c.metrics[metric.GetName()] = metric
				}
			}
		}
	}
}

// Requests returns the headers of each request received, including stalled ones.
func (c *Collector) Requests() []http.Header {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.headers)
}

// Spans returns all spans so far, in order of arrival.
func (c *Collector) Spans() []Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.spans)
}

// Metric returns the latest export of a metric, or nil.
func (c *Collector) Metric(name string) *metricpb.Metric {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.metrics[name]
}

// Sum adds up the points of a counter's latest export whose attribute name has that value.
func (c *Collector) Sum(metric, name, value string) (sum int64) {
	for _, point := range c.Metric(metric).GetSum().GetDataPoints() {
		if toStringMap(point.GetAttributes())[name] == value {
			sum += point.GetAsInt()
		}
	}
	return sum
}

// Metrics returns the latest export of every metric, as text.
func (c *Collector) Metrics() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return fmt.Sprint(c.metrics)
}

type traceService struct {
	traceservice.UnimplementedTraceServiceServer
	collector *Collector
}

func (s traceService) Export(_ context.Context, export *traceservice.ExportTraceServiceRequest) (*traceservice.ExportTraceServiceResponse, error) {
	s.collector.recordExport(export)
	return &traceservice.ExportTraceServiceResponse{}, nil
}

type metricService struct {
	metricservice.UnimplementedMetricsServiceServer
	collector *Collector
}

func (s metricService) Export(_ context.Context, export *metricservice.ExportMetricsServiceRequest) (*metricservice.ExportMetricsServiceResponse, error) {
	s.collector.recordExport(export)
	return &metricservice.ExportMetricsServiceResponse{}, nil
}
