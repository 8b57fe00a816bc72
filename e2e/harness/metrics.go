package harness

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/idemgate/idemgate/internal/testutil"
)

var adminClient = &http.Client{Timeout: testutil.WaitTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

// Get fetches a page, such as one of an admin listener.
func Get(url string) (status int, body string, err error) {
	response, err := adminClient.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

// Metrics is one scrape, by metric name.
type Metrics map[string]*dto.MetricFamily

// Scrape reads a page in Prometheus's text format.
func Scrape(t testing.TB, url string) Metrics {
	t.Helper()
	status, body, err := Get(url)
	if err != nil || status != http.StatusOK {
		t.Fatalf("GET %s: status %d, %v", url, status, err)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(body))
	testutil.Must(t, err)
	return families
}

// Sum adds up the series of a metric that have all the labels, each written "name=value".
// A histogram gives its count. A metric that is not there gives 0.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for _, series := range m[name].GetMetric() {
		lacks := func(want string) bool {
			return !slices.ContainsFunc(series.GetLabel(), func(l *dto.LabelPair) bool { return l.GetName()+"="+l.GetValue() == want })
		}
		if !slices.ContainsFunc(labels, lacks) {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + series.GetUntyped().GetValue() +
				float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

// Gauge returns a metric that must be there, so that a wrong name cannot pass for zero.
func (m Metrics) Gauge(t testing.TB, name string) float64 {
	t.Helper()
	if m[name] == nil {
		t.Fatalf("there is no metric %s", name)
	}
	return m.Sum(name)
}
