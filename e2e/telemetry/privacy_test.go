package telemetry_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const marker = "canary"

const markedPolicy = `
apiVersion: idemgate/v1
name: payments
defaults:
  scope: [{header: x-account-id}, {credential: authorization}]
  duplicateWindow: 10m
  maxRequestBytes: 1Ki
  fingerprint: {headers: [x-note]}
  correlate: {card: {body: /card}, note: {header: x-note}, token: {query: token}}
routes:
  enforced: {match: "POST /enforced/{id}"}
  observed: {match: "POST /observed/{id}", mode: observe}
  open: {match: "POST /open/{id}", failurePolicy: Ignore, relay: false}
  in-body: {match: "POST /in-body/{id}", keyFrom: {body: /id}, scope: [{body: /card}, path, host]}
`

// markedRequests contain the marker in every client-controlled position, and cover most outcomes.
func markedRequests(route string) (requests []harness.Request) {
	for _, change := range []func(*harness.Request){
		func(*harness.Request) {},
		func(*harness.Request) {},
		func(r *harness.Request) { r.Body = strings.Replace(r.Body, "-amount", "-other", 1) },
		func(r *harness.Request) { r.Body = strings.Replace(r.Body, "{", `{"canary@example.com":1,`, 1) },
		func(r *harness.Request) { r.Path += "-other" },
		func(r *harness.Request) { r.Header.Set("X-Note", "canary-other") },
		func(r *harness.Request) { r.Header.Set("Authorization", "Bearer canary-other") },
		func(r *harness.Request) { r.Key += "-twin" },
		func(r *harness.Request) { r.Key = "" },
		func(r *harness.Request) { r.Key = `"canary-unclosed` },
		func(r *harness.Request) { r.Key = strings.Repeat(marker, 50) },
		func(r *harness.Request) { r.Account, r.Header["X-Account-Id"] = "", []string{"canary-1", "canary-2"} },
		func(r *harness.Request) { r.Body = `{"id":"canary-id","card":canary}` },
		func(r *harness.Request) { r.Body = `{"canary-name":1,"canary-name":2}` },
		func(r *harness.Request) { r.Body = `"` + strings.Repeat(marker, 200) + `"` },
		func(r *harness.Request) { r.Header.Set("Content-Encoding", "gzip") },
		func(r *harness.Request) { r.Header.Set("Content-Type", "application/json; charset=canary") },
		func(r *harness.Request) { r.Key = "canary-dropped" },
		func(r *harness.Request) { r.Key = "canary-dropped" },
	} {
		request := harness.Request{
			Path: "/" + route + "/canary-path?token=canary-query", Host: "canary.example.com", Key: "canary-key-" + route, Account: "canary-" + route,
			Body:   `{"id":"canary-id","card":"canary-card","amount":"canary-amount"}`,
			Header: http.Header{"Authorization": {"Bearer canary-token"}, "X-Note": {"canary-note"}, "Cookie": {"a=canary-cookie"}},
		}
		change(&request)
		requests = append(requests, request)
	}
	return requests
}

func TestClientDataIsAbsentFromSpansMetricsAndLogs(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r, valkey := newFixture(t), testserver.StartValkey(t)
		r.service.Otherwise(func(w http.ResponseWriter, request *http.Request) {
			if request.Header.Get("Idempotency-Key") == "canary-dropped" {
				harness.Drop(w, request)
			}
			w.Header().Set("X-Receipt", "canary-receipt")
			fmt.Fprint(w, "canary-response")
		})
		g := r.start(r.withEnvoyTracing(100, harness.Config{Host: host, Relay: harness.RelayToService, Store: valkey.URL, Policy: markedPolicy}))
		sent := 0
		sendAll := func() {
			for _, route := range []string{"enforced", "observed", "open", "in-body"} {
				for _, request := range markedRequests(route) {
					r.client.Send(t, g.Addr, request)
					sent++
				}
			}
			waitForMetric(t, g.Admin, float64(sent), "idemgate_requests_total")
		}
		sendAll()
		valkey.Kill()
		sendAll()
		waitForMetric(t, g.Admin, float64(sent), "idemgate_spans_total", "result=exported")
		for _, outcome := range []string{"miss", "hit", "mismatch", "caller_changed", "unknown", "rejected", "unkeyed", "error", "bypassed"} {
			testutil.WaitUntil(t, "a pushed "+outcome, func() bool { return r.collector.Sum("idemgate_requests", "outcome", outcome) > 0 })
		}

		outputs := map[string]string{"the log": g.Filter().Output(), "pushed metrics": r.collector.Metrics()}
		for _, path := range []string{"/metrics", "/policies", "/readyz"} {
			outputs[path] = waitForPage(t, g.Admin, path, http.StatusOK)
		}
		for _, span := range r.collector.Spans() {
			// Envoy's own tag holds the URL.
			if isEnvoySpan(span) {
				delete(span.Attributes, "http.url")
			}
			outputs["span "+span.Ref()] = span.Name + fmt.Sprint(span.Attributes, span.Resource, span.Links, span.Error)
		}
		for name, text := range outputs {
			if index := strings.Index(strings.ToLower(text), marker); index >= 0 {
				t.Errorf("%s contains client data: %q", name, text[max(0, index-200):min(len(text), index+100)])
			}
		}
	})
}

func TestChangedFieldNamesStayBoundedText(t *testing.T) {
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r := newFixture(t)
		g := r.start(harness.Config{Host: host, Policy: newPolicy("key: required")})
		many := map[string]int{}
		for i := range 500 {
			many[fmt.Sprint(i, strings.Repeat("é", 300))] = 0
		}
		for key, fields := range map[string]map[string]int{
			"odd":  {"line\r\nbreak\x00\x1b[31m": 0, `"}<b>`: 0},
			"long": {strings.Repeat("é", 100_000): 0},
			"many": many,
		} {
			for _, status := range []int{201, 422} {
				for name := range fields {
					fields[name] = status
				}
				body, err := json.Marshal(fields)
				if err != nil {
					t.Fatal(err)
				}
				r.send(g, harness.Request{Key: key, Account: "a", Body: string(body)}, status)
			}
			changed := r.span(key, "mismatch").Attributes["idempotency.changed"]
			if changed == "" || len(changed) > 4096 || strings.ContainsRune(changed, utf8.RuneError) && key != "odd" || strings.ContainsFunc(changed, unicode.IsControl) {
				t.Errorf("%s: changed has %d bytes: %.300q", key, len(changed), changed)
			}
		}
	})
}
