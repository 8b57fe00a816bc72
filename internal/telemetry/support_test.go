package telemetry

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

func TestMain(m *testing.M) {
	// A developer's own collector must not receive the tests' spans.
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

// logBuffer is a log that a test can read while it is written.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// setenv takes entries such as "TRACES_SAMPLER=always_on", without the "OTEL_".
func setenv(t testing.TB, env ...string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv("OTEL_"+name, value)
	}
}

type fixture struct {
	*Telemetry
	logs  *logBuffer
	route *policy.Route
}

func start(t testing.TB, env ...string) *fixture {
	t.Helper()
	setenv(t, env...)
	f := &fixture{logs: &logBuffer{}, route: parsePolicy(t, "fingerprint: {version: 2}").Routes()[0]}
	var err error
	if f.Telemetry, err = Start(f.logs.logger()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

// startTracing exports spans, and no metrics, to a new collector.
func startTracing(t testing.TB, env ...string) (*fixture, *otlptest.Collector) {
	t.Helper()
	collector := otlptest.Start(t)
	base := []string{"EXPORTER_OTLP_ENDPOINT=" + collector.URL, "METRICS_EXPORTER=none", "BSP_SCHEDULE_DELAY=5"}
	return start(t, slices.Concat(base, env)...), collector
}

// exchange reports a request, and returns its trace.
func (f *fixture) exchange(headers httpmsg.Headers, parent filter.Parent, report filter.Report) filter.Trace {
	if report.Route == nil {
		report.Route = f.route
	}
	report.Namespace = cmp.Or(report.Namespace, "edge")
	if report.Mode == "" {
		report.Mode = policy.Enforce
	}
	report.Trace = f.Begin(headers, parent)
	f.End(&report)
	return report.Trace
}

func (f *fixture) report(report filter.Report) filter.Trace {
	return f.exchange(nil, filter.Parent{}, report)
}

func (f *fixture) get(path string) (status int, page string) {
	recorder := httptest.NewRecorder()
	f.adminHandler().ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil))
	return recorder.Code, recorder.Body.String()
}

// series returns the lines of /metrics that start with prefix.
func (f *fixture) series(prefix string) []string {
	_, page := f.get("/metrics")
	return slices.DeleteFunc(strings.Split(page, "\n"), func(line string) bool { return !strings.HasPrefix(line, prefix) })
}

func (f *fixture) expectSeries(t *testing.T, expected ...string) {
	t.Helper()
	lines := f.series("idemgate_")
	for _, line := range expected {
		if !slices.Contains(lines, line) {
			name := strings.FieldsFunc(line, func(char rune) bool { return char == '{' || char == ' ' })[0]
			t.Errorf("missing: %s\namong:\n%s", line, strings.Join(f.series(name), "\n"))
		}
	}
}

// parsePolicy returns a policy "p" whose one route "r" has these additional settings.
func parsePolicy(t testing.TB, settings string) *policy.Set {
	t.Helper()
	set, err := policy.Parse("p.yaml", fmt.Appendf(nil, "{apiVersion: idemgate/v1, name: p, routes: {r: {match: POST /pay, scope: shared, %s}}}", settings))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func newPolicyWithRoutes(t testing.TB, count, version int) *policy.Set {
	t.Helper()
	text := fmt.Appendf(nil, "apiVersion: idemgate/v1\nname: p\ndefaults: {scope: shared, fingerprint: {version: %d}}\nroutes:\n", version)
	for i := range count {
		text = fmt.Appendf(text, "  r%d: {match: POST /%d}\n", i, i)
	}
	set, err := policy.Parse("p.yaml", text)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// stubSource is a Source whose state the test sets.
type stubSource struct {
	set                    *policy.Set
	loadError, healthError error
	stats                  store.Stats
	memory, exchanges      int64
}

func (c *stubSource) Current() *policy.Set { return c.set }
func (c *stubSource) Err() error           { return c.loadError }
func (c *stubSource) LoadedAt() time.Time  { return time.Unix(1000, 0) }
func (c *stubSource) Stats() store.Stats   { return c.stats }
func (c *stubSource) Health() error        { return c.healthError }
func (c *stubSource) MemoryInUse() int64   { return c.memory }
func (c *stubSource) OpenExchanges() int64 { return c.exchanges }

func (c *stubSource) source(namespace string) Source {
	return Source{Namespace: namespace, Policies: c, Store: c, Gate: c}
}

func waitForSpans(t *testing.T, collector *otlptest.Collector, count int) []otlptest.Span {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprint(count, " spans"), func() bool { return len(collector.Spans()) >= count })
	return collector.Spans()
}
