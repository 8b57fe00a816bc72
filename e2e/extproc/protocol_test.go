package extproc_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

const allModesPolicy = harness.PaymentsPolicy + `
  forwarded: {match: POST /forwarded, scope: shared, relay: false}
  observed: {match: POST /observed, scope: shared, mode: observe}
`

func TestRoundTrips(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Policy: allModesPolicy, Relay: harness.RelayToService})
		sent := 0.0
		for _, test := range []struct {
			name     string
			request  harness.Request
			expected float64
		}{
			{"unguarded", harness.Request{Path: "/other", Body: strings.Repeat("x", 8<<20)}, 1},
			{"relayed", newPayment("k"), 2},
			{"replayed", newPayment("k"), 2},
			{"forwarded", harness.Request{Path: "/forwarded", Key: "f", Body: "{}"}, 4},
		} {
			r.expectStatus(test.request, 201)
			before := sent
			if sent = r.Envoy.Metrics(t).Sum("envoy_http_ext_proc_stream_msgs_sent"); sent-before != test.expected {
				t.Errorf("%s: Envoy sent %v messages, expected %v", test.name, sent-before, test.expected)
			}
		}
		for _, key := range []string{"k", "f"} {
			if expect := r.upstream.Last(key).Header["Expect"]; expect != nil {
				t.Errorf("the upstream received Expect: %v", expect)
			}
		}
		expectNoDiagnostics(t, r.Processor)
	})
}

func TestObservedRequestIsUnchanged(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Policy: allModesPolicy})
		for _, size := range []int{10, 100 << 10, 6 << 20} {
			body := `"` + strings.Repeat("x", size) + `"`
			r.upstream.Otherwise(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", fmt.Sprint(len(body)))
				_, _ = io.WriteString(w, body)
			})
			var headerDumps [2]string
			for i, path := range []string{"/other", "/observed"} {
				key := fmt.Sprint(size)
				response := r.expectStatus(harness.Request{Path: path, Key: key, Body: body}, 200)
				received := r.upstream.Last(key)
				if response.Body != body || received.SHA256 != sha256.Sum256([]byte(body)) {
					t.Fatalf("%s changed a body of %d bytes", path, len(body))
				}
				received.Header.Del("X-Request-Id")
				response.Header.Del("Date")
				response.Header.Del("X-Envoy-Upstream-Service-Time")
				headerDumps[i] = fmt.Sprint(received.Header, response.Header)
			}
			if headerDumps[0] != headerDumps[1] {
				t.Errorf("unguarded: %s\nobserved:  %s", headerDumps[0], headerDumps[1])
			}
		}
		expectNoDiagnostics(t, r.Processor)
	})
}

func TestRequestTrailers(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Policy: allModesPolicy, Relay: harness.RelayToService})
		for _, protocol := range []harness.Protocol{harness.HTTP1, harness.HTTP2} {
			r.client = harness.NewClient(t, protocol)
			send := func(path, body string, status int) (key string) {
				t.Helper()
				key = fmt.Sprint(protocol, path, len(body))
				r.expectStatus(harness.Request{Path: path, Key: key, Account: "a", Stream: strings.NewReader(body), Trailer: http.Header{"Sum": {"1"}}}, status)
				return key
			}
			for _, path := range []string{"/v1/payments", "/forwarded"} {
				send(path, "{}", 201)
				r.expectExecutionCount(send(path, "{}", 201), 1)
			}
			if got := r.upstream.Last(send("/forwarded", "{}", 201)); got.Trailer.Get("Sum") != "1" || got.Header.Get("Idempotency-Record") == "" {
				t.Errorf("%s: the upstream received %+v", protocol, got)
			}
		}
		expectNoDiagnostics(t, r.Processor)
	})
}

// A local reply from an earlier filter opens a stream whose first message is the response headers.
func TestEarlierLocalReplyPassesThrough(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Before: `
- name: envoy.filters.http.rbac
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
    rules: {action: ALLOW}
`})
		if body := r.expectStatus(newPayment("k"), 403).Body; body != "RBAC: access denied" {
			t.Errorf("body %q", body)
		}
		expectNoDiagnostics(t, r.Processor)
	})
}
