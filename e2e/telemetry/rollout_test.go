package telemetry_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil/otlptest"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func TestSuspectedDuplicateIsMarkedAndLinked(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		config := harness.Config{Host: host, Store: testserver.StartValkey(t).URL, Policy: newPolicy("duplicateWindow: 10m")}
		one, other := r.start(config), r.start(config)
		r.send(one, newPayment("click-1", 1), 201)
		first := r.span("click-1", "miss")

		// Suspected duplicates are exported although their parent is not sampled.
		r.send(other, withClientSpan(newPayment("click-2", 1), "00"), 201)
		r.send(other, withClientSpan(newPayment("", 1), "00"), 201)
		for _, duplicate := range []otlptest.Span{r.span("click-2", "miss"), r.span("", "unkeyed")} {
			if duplicate.Attributes["idempotency.suspected_duplicate"] != "true" || duplicate.Links["suspected_twin"] != first.Ref() {
				t.Errorf("expected a suspect linked to %s, got %+v", first.Ref(), duplicate)
			}
		}

		otherCaller := newPayment("other-caller", 1)
		otherCaller.Account = "b"
		for _, request := range []harness.Request{newPayment("click-1", 1), newPayment("other-amount", 2), otherCaller} {
			r.send(other, request, 201)
		}
		for _, span := range []otlptest.Span{first, r.span("click-1", "hit"), r.span("other-amount", "miss"), r.span("other-caller", "miss")} {
			expectAttributes(t, span, map[string]string{"idempotency.suspected_duplicate": ""})
		}
		waitForMetric(t, other.Admin, 2, "idemgate_suspected_duplicates_total", "policy=payments", "route=create")
		if runs := r.service.Runs("click-2"); runs != 1 {
			t.Errorf("the suspect ran %d times", runs)
		}
	})
}

func TestObserveModeReportsEnforcementResults(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := r.start(harness.Config{Host: host, Policy: newPolicy(
			"mode: observe, key: required, fingerprint: {version: 1, include: [/amount, /sent_at]}, candidate: {version: 2, include: [/amount, /note]}")})
		for i, step := range []struct{ key, body string }{
			{"k", `{"amount":1,"sent_at":1,"note":"a"}`},
			{"k", `{"amount":1,"sent_at":1,"note":"a"}`},
			{"k", `{"amount":1,"sent_at":2,"note":"a"}`},
			{"k", `{"amount":1,"sent_at":1,"note":"b"}`},
			{"other-shape", `{"total":1}`},
			{"broken", `{"amount":`},
		} {
			r.send(g, harness.Request{Key: step.key, Account: "a", Body: step.body}, 201)
			// An observed request does not wait for its record.
			waitForMetric(t, g.Admin, float64(i+1), "idemgate_requests_total", "policy=payments", "route=create", "mode=observe", "version=1")
		}
		waitForMetric(t, g.Admin, 2, "idemgate_requests_total", "outcome=hit")
		waitForMetric(t, g.Admin, 1, "idemgate_errors_total", "mode=observe", "error=FingerprintMismatch")
		waitForMetric(t, g.Admin, 1, "idemgate_errors_total", "mode=observe", "error=BodyInvalid")
		waitForMetric(t, g.Admin, 1, "idemgate_candidate_disagreements_total", "candidate=2", "verdict=accepts")
		waitForMetric(t, g.Admin, 1, "idemgate_candidate_disagreements_total", "candidate=2", "verdict=refuses")
		waitForMetric(t, g.Admin, 1, "idemgate_matched_nothing_total", "version=1")
		waitForMetric(t, g.Admin, 0, "idemgate_open_exchanges")
		expectAttributes(t, r.span("k", "mismatch"), map[string]string{
			"idempotency.mode": "observe", "idempotency.changed": "/sent_at", "idempotency.candidate": "accepts",
		})
	})
}

func TestAdminPagesDuringFailures(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r, valkey := newFixture(t), testserver.StartValkey(t)
		g := r.start(harness.Config{Host: host, Store: valkey.URL, Policy: newPolicy("fingerprint: {version: 1}")})
		r.send(g, newPayment("k", 1), 201)

		harness.WriteFile(t, g.PolicyPath, newPolicy("fingerprnt: {version: 2}"))
		waitForPage(t, g.Admin, "/readyz?strict", http.StatusServiceUnavailable)
		waitForMetric(t, g.Admin, 0, "idemgate_policy_valid", "gate=default")
		if page := waitForPage(t, g.Admin, "/policies", http.StatusOK); !strings.Contains(page, "fingerprnt") || !strings.Contains(page, `"version": "1"`) {
			t.Errorf("expected the error and the active version:\n%s", page)
		}
		harness.WriteFile(t, g.PolicyPath, newPolicy("fingerprint: {version: 2}"))
		waitForMetric(t, g.Admin, 1, "idemgate_policy_valid", "gate=default")
		if page := waitForPage(t, g.Admin, "/policies", http.StatusOK); strings.Contains(page, `"error"`) || !strings.Contains(page, `"version": "2"`) {
			t.Errorf("expected the new version and no error:\n%s", page)
		}
		waitForMetric(t, g.Admin, 1, "idemgate_requests_total", "version=1")
		waitForMetric(t, g.Admin, 1, "idemgate_store_up", "gate=default")

		valkey.Kill()
		r.send(g, newPayment("during", 1), 503)
		waitForPage(t, g.Admin, "/readyz?strict", http.StatusServiceUnavailable)
		if page := waitForPage(t, g.Admin, "/readyz", http.StatusOK); !strings.Contains(page, "the store is not usable") {
			t.Errorf("/readyz says %q", page)
		}
		waitForMetric(t, g.Admin, 0, "idemgate_store_up")
		waitForMetric(t, g.Admin, 1, "idemgate_store_errors_total", "op=claim")
		waitForMetric(t, g.Admin, 1, "idemgate_errors_total", "error=StoreUnavailable")
		valkey.Start()
		waitForMetric(t, g.Admin, 1, "idemgate_store_up")
	})
}
