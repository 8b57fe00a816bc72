package telemetry_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const (
	alertsFile    = "charts/idemgate/files/alerts.yaml"
	dashboardFile = "charts/idemgate/files/dashboard.json"
)

func readRepositoryFile(t *testing.T, path string) string {
	return harness.ReadFile(t, filepath.Join(testutil.Root(), path))
}

func runPromtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.Command(testutil.ToolPath(t, "promtool"), args...)
	cmd.Dir, cmd.Stdin = testutil.Root(), strings.NewReader(input)
	if runCommand, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, runCommand)
	}
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	const cases = "e2e/telemetry/testdata/alerts.test.yaml"
	runPromtool(t, "", "check", "rules", alertsFile)
	runPromtool(t, "", "test", "rules", cases)
	for _, alert := range findAll(`alert: (\w+)`, readRepositoryFile(t, alertsFile)) {
		for _, path := range []string{cases, "docs/telemetry.md"} {
			if !strings.Contains(readRepositoryFile(t, path), alert) {
				t.Errorf("%s is not in %s", alert, path)
			}
		}
	}
}

// TestQueriesFindData runs the queries of the dashboard, the alerts and the docs on a real Prometheus.
func TestQueriesFindData(t *testing.T) {
	t.Parallel()
	r, valkey := newFixture(t), testserver.StartValkey(t)
	g := r.start(harness.Config{Store: valkey.URL, Policy: `
apiVersion: idemgate/v1
name: payments
defaults:
  scope: [{header: x-account-id}]
  duplicateWindow: 10m
  fingerprint: {include: [/amount]}
  candidate: {exclude: [/amount]}
routes:
  create: {match: POST /v1/payments}
  refund: {match: POST /v1/refunds, mode: observe, failurePolicy: Ignore}
  tip: {match: POST /v1/tips, failurePolicy: Ignore}
`})
	prometheus := startPrometheus(t, g.Admin)
	sendMixedTraffic := func(key string) {
		for _, path := range []string{"/v1/payments", "/v1/refunds", "/v1/tips"} {
			invalid := harness.Request{Key: key, Account: "a", Body: "{"}
			for _, request := range []harness.Request{newPayment(key, 1), newPayment(key, 1), newPayment(key, 2), newPayment("", 1), invalid} {
				request.Path = path
				r.client.Send(t, g.Addr, request)
			}
		}
	}
	// Rates need two scrapes of each series, with events between them.
	for round := range 3 {
		if round == 2 {
			valkey.Kill()
		}
		sendMixedTraffic(fmt.Sprint("k", round))
		waitForMetric(t, g.Admin, float64(15*(round+1)), "idemgate_requests_total")
		testutil.WaitUntil(t, "a scrape", func() bool {
			return prometheus.hasResult(t, fmt.Sprint("sum(idemgate_requests_total) == ", 15*(round+1)))
		})
	}

	queries := slices.Concat(dashboardQueries(t), findAll(`(idemgate_\w+(?:\{[^}]*\})?)`, readRepositoryFile(t, alertsFile)))
	for _, page := range []string{"docs/telemetry.md", "docs/double-submit.md"} {
		for _, block := range findAll("(?s)```promql\n(.*?)```", readRepositoryFile(t, page)) {
			queries = append(queries, strings.Split(block, "\n\n")...)
		}
	}
	for _, query := range queries {
		// This run has no collision or unknown outcome. TestFirstEventFiresAlert covers the latter.
		query = strings.NewReplacer(`event="collision"`, `event="bypassed"`, `event="unknown"`, `event="bypassed"`).Replace(query)
		testutil.WaitUntil(t, "data for "+query, func() bool { return prometheus.hasResult(t, query) })
	}

	page := waitForPage(t, g.Admin, "/metrics", http.StatusOK)
	runPromtool(t, page, "check", "metrics")
	served, documented := findAll(`# TYPE (idemgate_\w+)`, page), findAll("`(idemgate_\\w+)`", readRepositoryFile(t, "docs/telemetry.md"))
	slices.Sort(documented)
	if documented = slices.Compact(documented); !slices.Equal(served, documented) {
		t.Errorf("/metrics has\n%v\nand the docs have\n%v", served, documented)
	}
}

func TestFirstEventFiresAlert(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	g := r.start(harness.Config{Policy: newPolicy("key: required")})
	// The route's first request has an unknown outcome, so no scrape has seen its counters at zero.
	r.service.On("k", harness.Drop)
	r.send(g, newPayment("k", 1), 503)
	waitForMetric(t, g.Admin, 1, "idemgate_attempts_total", "ending=unknown")
	prometheus := startPrometheus(t, g.Admin)
	testutil.WaitUntil(t, "the alert", func() bool {
		return prometheus.hasResult(t, `ALERTS{alertname="IdemgateOutcomeUnknown", alertstate="firing", gate="default", route="create"}`)
	})
}

// dashboardQueries returns the queries as Grafana sends them, with one value chosen for each variable.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(readRepositoryFile(t, dashboardFile)), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$job", "gateway", "$gate", "default", "$policy", "payments", "$route", ".*", "$__rate_interval", "10m", "$__range", "1h")
	withLabels := func(query string, labels []string) string {
		for _, label := range labels {
			// This keeps only series in which the label is set.
			query = fmt.Sprintf(`(%s) unless on (%s) vector(0)`, query, label)
		}
		return variables.Replace(query)
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			parts := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
			queries = append(queries, withLabels(parts[1], parts[2:]))
		}
	}
	for _, panel := range dashboard.Panels {
		if len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, withLabels(target.Expr, findAll(`\{\{(\w+)\}\}`, target.LegendFormat)))
		}
	}
	return queries
}

// findAll returns the first group of each match.
func findAll(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

type prometheusServer struct{ addr string }

func startPrometheus(t *testing.T, target string) prometheusServer {
	dir, addr := t.TempDir(), testserver.FreeAddr(t)
	config := harness.WriteFile(t, filepath.Join(dir, "prometheus.yaml"), fmt.Sprintf(`
global: {evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - {job_name: gateway, scrape_interval: 1s, static_configs: [{targets: [%q]}]}
`, filepath.Join(testutil.Root(), alertsFile), target))
	testserver.Run(t, exec.Command(testutil.ToolPath(t, "prometheus"),
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", addr))
	waitForPage(t, addr, "/-/ready", http.StatusOK)
	return prometheusServer{addr}
}

// hasResult reports whether a query gives at least one number.
func (p prometheusServer) hasResult(t *testing.T, query string) bool {
	t.Helper()
	status, body, err := harness.Get("http://" + p.addr + "/api/v1/query?query=" + url.QueryEscape(query))
	if status != http.StatusOK {
		t.Fatalf("%s: %v %s", query, err, body)
	}
	return slices.ContainsFunc(findAll(`"value":\[[\d.]+,"([^"]+)"\]`, body), func(value string) bool { return value != "NaN" })
}
