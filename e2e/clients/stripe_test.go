package clients_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// extraRoutes are appended to the policy of docs/clients.md. Each case has its own path segment in the library's base
// URL, after the /v1 that stripe-go requires.
const extraRoutes = `
  no-wait:
    match: POST /v1/{case}/no-wait/v1/charges
    wait: 0s
  sheds-load:
    match: POST /v1/{case}/sheds/v1/charges
    release: [401, 403, 408, 425, 429, 503]
    unknown: [502, 504]
  deduplicates:
    match: POST /v1/{case}/deduplicates/v1/charges
    onUnknown: retry
`

// accountHeaderFilter replaces an authentication filter.
const accountHeaderFilter = `
- name: envoy.filters.http.header_mutation
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
    mutations: {request_mutations: [{append: {header: {key: x-account-id, value: acct_1}}}]}
`

// readDocumentedYAML returns the YAML block of docs/clients.md that begins with member.
func readDocumentedYAML(t *testing.T, member string) string {
	page := harness.ReadFile(t, filepath.Join(testutil.Root(), "docs", "clients.md"))
	_, rest, found := strings.Cut(page, "```yaml\n"+member)
	if !found {
		t.Fatalf("docs/clients.md has no block that begins with %s", member)
	}
	block, _, _ := strings.Cut(rest, "```")
	return member + block
}

// chargeUpstream counts charges per test case.
type chargeUpstream struct {
	mu            sync.Mutex
	charges       map[string]int
	firstHandlers map[string]http.HandlerFunc
}

func parseCaseName(r *http.Request) string { return strings.Split(r.URL.Path, "/")[2] }

func (b *chargeUpstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	first := b.firstHandlers[parseCaseName(r)]
	delete(b.firstHandlers, parseCaseName(r))
	b.mu.Unlock()
	if first != nil {
		first(w, r)
		return
	}
	fmt.Fprint(w, b.charge(r))
}

// charge records a charge. On the deduplicates route, it records at most one per case.
func (b *chargeUpstream) charge(r *http.Request) (body string) {
	amount := r.FormValue("amount")
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.charges[parseCaseName(r)] == 0 || !strings.Contains(r.URL.Path, "/deduplicates/") {
		b.charges[parseCaseName(r)]++
	}
	return fmt.Sprintf(`{"id":"ch_%s_%d","object":"charge","amount":%s}`, parseCaseName(r), b.charges[parseCaseName(r)], amount)
}

// testEnvironment is a chargeUpstream behind an Envoy.
type testEnvironment struct {
	*chargeUpstream
	gateway *harness.Gateway
	addr    string
}

func newTestEnvironment(t *testing.T, host harness.Host) *testEnvironment {
	s := &testEnvironment{chargeUpstream: &chargeUpstream{charges: map[string]int{}, firstHandlers: map[string]http.HandlerFunc{}}, addr: testserver.FreeAddr(t)}
	s.gateway = harness.Start(t, harness.Config{
		Host: host, Service: s.addr, Relay: harness.RelayToService, Before: accountHeaderFilter, AccessLog: true,
		Policy: readDocumentedYAML(t, "apiVersion") + extraRoutes, Manager: readDocumentedYAML(t, "local_reply_config"),
	})
	return s
}

func (s *testEnvironment) startUpstream(t *testing.T) {
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: s.chargeUpstream}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// scenario is one library in one test case.
type scenario struct {
	*testEnvironment
	t       *testing.T
	name    string
	library library
}

// onFirstRequest sets the upstream's handler for the first request of this scenario.
func (c scenario) onFirstRequest(handler http.HandlerFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.firstHandlers[c.name] = handler
}

// startCall makes a call in the background, and returns a function that waits for its result.
func (c scenario) startCall(route string, adjust func(*call)) func() result {
	call := call{URL: "http://" + c.gateway.Addr + "/v1/" + c.name + route, Secret: "test-secret", Amount: 1200, Retries: 12, Timeout: testutil.WaitTimeout}
	if adjust != nil {
		adjust(&call)
	}
	var r result
	var err error
	var running sync.WaitGroup
	running.Go(func() { r, err = c.library(c.t.Context(), call) })
	return func() result {
		c.t.Helper()
		if running.Wait(); err != nil {
			c.t.Fatal(err)
		}
		return r
	}
}

// waitForStatus waits until Envoy's access log has status for this scenario.
func (c scenario) waitForStatus(status int) {
	line := regexp.MustCompile(fmt.Sprintf(`/%s/\S* %d `, c.name, status))
	testutil.WaitUntil(c.t, line.String(), func() bool { return line.MatchString(c.gateway.Envoy.Output()) })
}

func (c scenario) expectOneCharge() {
	c.t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	if n := c.charges[c.name]; n != 1 {
		c.t.Errorf("charged %d times", n)
	}
}

func (c scenario) expectCharge(got result) {
	c.t.Helper()
	if expected := (result{ID: "ch_" + c.name + "_1", Amount: 1200}); got != expected {
		c.t.Errorf("got %+v, expected %+v", got, expected)
	}
	c.expectOneCharge()
}

// expectError checks that the library parsed the error code name, and returns the problem in its message.
func (c scenario) expectError(got result, name string) (problem harness.Problem) {
	c.t.Helper()
	if json.Unmarshal([]byte(got.Error), &problem) != nil || problem.Error != name || got.Code != "idemgate_"+name {
		c.t.Errorf("got %+v, expected the error %s", got, name)
	}
	c.expectOneCharge()
	return problem
}

// blockFirstResponse makes the upstream charge, then block until the returned Hold is released.
func (c scenario) blockFirstResponse() *harness.Hold {
	hold := harness.NewHold(c.t)
	c.onFirstRequest(func(w http.ResponseWriter, r *http.Request) {
		body := c.charge(r)
		hold.Block()
		fmt.Fprint(w, body)
	})
	return hold
}

func (c scenario) chargeAndDrop(w http.ResponseWriter, r *http.Request) {
	c.charge(r)
	harness.Drop(w, r)
}

// The section numbers are those of draft-ietf-httpapi-idempotency-key-header.
var cases = map[string]func(scenario){
	// Section 2.6: a concurrent retry gets a conflict, and a later one the first result.
	"slow": func(c scenario) {
		hold := c.blockFirstResponse()
		waitForResult := c.startCall("/no-wait", func(call *call) { call.Timeout = time.Second })
		c.waitForStatus(http.StatusConflict)
		hold.Release()
		c.expectCharge(waitForResult())
	},
	// Envoy logs status 0 for a client that disconnected.
	"slow-and-waited-for": func(c scenario) {
		hold := c.blockFirstResponse()
		waitForResult := c.startCall("", func(call *call) { call.Timeout = time.Second })
		hold.Arrived(c.t)
		c.waitForStatus(0)
		hold.Release()
		c.expectCharge(waitForResult())
	},
	// Section 2.7: a client with no retries left receives the conflict.
	"no-retries": func(c scenario) {
		hold := c.blockFirstResponse()
		withoutRetries := func(call *call) { call.Key, call.Retries = c.name, 0 }
		waitForResult := c.startCall("/no-wait", withoutRetries)
		hold.Arrived(c.t)
		if got := c.startCall("/no-wait", withoutRetries)(); !strings.Contains(got.Error, "The first attempt is still running") {
			c.t.Errorf("got %+v", got)
		}
		hold.Release()
		c.expectCharge(waitForResult())
	},
	// Section 2.6: the first result may be an error. Under ext_proc it is a local reply too, and must stay as it is.
	"declined": func(c scenario) {
		c.onFirstRequest(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusPaymentRequired)
			fmt.Fprint(w, `{"error":{"type":"card_error","code":"card_declined","message":"No funds."}}`)
		})
		for range 2 {
			if got := c.startCall("", func(call *call) { call.Key = c.name })(); got != (result{Error: "No funds.", Code: "card_declined"}) {
				c.t.Errorf("got %+v", got)
			}
		}
	},
	"sheds": func(c scenario) {
		c.onFirstRequest(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "busy", http.StatusServiceUnavailable) })
		c.expectCharge(c.startCall("/sheds", nil)())
	},
	"drops-and-deduplicates": func(c scenario) {
		c.onFirstRequest(c.chargeAndDrop)
		c.expectCharge(c.startCall("/deduplicates", nil)())
	},
	// The outcome is unknown, so the caller must get that error and no second charge.
	"drops": func(c scenario) {
		c.onFirstRequest(c.chargeAndDrop)
		c.expectError(c.startCall("", func(call *call) { call.Retries = 2 })(), "OutcomeUnknown")
	},
	// Sections 2.2 and 2.7: a key must not be reused with another payload.
	"reused": func(c scenario) {
		c.expectCharge(c.startCall("", func(call *call) { call.Key, call.Note = c.name, "a" })())
		const text = `","code":"x\"} %REQ(authorization)% <b>é`
		got := c.startCall("", func(call *call) { call.Key, call.Note = c.name, text })()
		if changed := c.expectError(got, "FingerprintMismatch").Changed; !slices.Contains(changed, "/metadata/"+text) {
			c.t.Errorf("changed is %q", changed)
		}
		c.waitForStatus(http.StatusUnprocessableEntity)
		c.expectError(c.startCall("", func(call *call) { call.Key, call.Secret, call.Retries = c.name, "rotated", 0 })(), "CallerChanged")
	},
}

func TestStripeLibraries(t *testing.T) {
	// Installation can exceed a case's timeout.
	if _, err := installPythonPackages(); err != nil {
		t.Fatal(err)
	}
	for _, host := range []harness.Host{harness.Module, harness.ExtProc} {
		t.Run(string(host), func(t *testing.T) {
			t.Parallel()
			s := newTestEnvironment(t, host)
			testUpstreamStartsLate(t, s)
			for language, library := range libraries {
				// The cases mostly wait for retry backoff, so t.Parallel's limit of GOMAXPROCS is too low.
				var running sync.WaitGroup
				for name, run := range cases {
					name = language + "-" + name
					running.Go(func() { t.Run(name, func(t *testing.T) { run(scenario{s, t, name, library}) }) })
				}
				running.Wait()
			}
		})
	}
}

// testUpstreamStartsLate starts the upstream after every library has received a 503.
func testUpstreamStartsLate(t *testing.T, s *testEnvironment) {
	var checks []func()
	for language, library := range libraries {
		c := scenario{s, t, language + "-late", library}
		waitForResult := c.startCall("", nil)
		c.waitForStatus(http.StatusServiceUnavailable)
		checks = append(checks, func() { c.expectCharge(waitForResult()) })
	}
	s.startUpstream(t)
	for _, check := range checks {
		check()
	}
}
