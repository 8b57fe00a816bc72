// Package extproc_test tests what is specific to the ext_proc host: its example, its listener, draining, and unsafe
// Envoy configurations.
package extproc_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func runOnEachEnvoy(t *testing.T, test func(*testing.T, harness.Version)) {
	runOnEnvoys(t, test, harness.OldestExtProc, harness.Latest)
}

// runOnBufferingEnvoys runs test on the first and the last release that cannot switch a request to full duplex.
func runOnBufferingEnvoys(t *testing.T, test func(*testing.T, harness.Version)) {
	runOnEnvoys(t, test, harness.OldestExtProc, harness.OldestModule)
}

func supportsDuplex(version harness.Version) bool { return version == harness.Latest }

func runOnEnvoys(t *testing.T, test func(*testing.T, harness.Version), versions ...harness.Version) {
	t.Parallel()
	for _, version := range versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

// fixture is an upstream behind an Envoy, with a client.
type fixture struct {
	*harness.Gateway
	t        *testing.T
	upstream *harness.Service
	client   *harness.Client
	version  harness.Version
}

func startFixture(t *testing.T, version harness.Version, c harness.Config) fixture {
	t.Helper()
	upstream := harness.NewService(t)
	c.Host, c.Version = cmp.Or(c.Host, harness.ExtProc), version
	if c.Service == "" {
		c.Service = upstream.Addr
	}
	if c.Policy == "" {
		c.Policy = harness.PaymentsPolicy
	}
	return fixture{harness.Start(t, c), t, upstream, harness.NewClient(t, harness.HTTP1), version}
}

func newPayment(key string) harness.Request {
	return harness.Request{Key: key, Account: "a", Body: `{"amount":1200}`}
}

func (r fixture) expectStatus(request harness.Request, status int) *harness.Response {
	r.t.Helper()
	response := r.client.Send(r.t, r.Addr, request)
	if response.Status != status {
		r.t.Fatalf("got %v, expected status %d", response, status)
	}
	return response
}

func (r fixture) expectExecutionCount(key string, expected int) {
	r.t.Helper()
	if got := r.upstream.Runs(key); got != expected {
		r.t.Fatalf("%s executed %d times, expected %d", key, got, expected)
	}
}

// expectSingleExecution sends request twice, and checks that the second response is a replay.
func (r fixture) expectSingleExecution(request harness.Request) {
	r.t.Helper()
	first, second := r.expectStatus(request, 201), r.expectStatus(request, 201)
	if first.Replayed() || !second.Replayed() || first.Body != second.Body {
		r.t.Fatalf("got %v and then %v, expected a response and its replay", first, second)
	}
	r.expectExecutionCount(request.Key, 1)
}

// watchProcessorMessages returns a function that waits until Envoy has received another message from the processor.
func (r fixture) watchProcessorMessages() (wait func()) {
	name := "ext_proc.stream_msgs_received"
	if supportsDuplex(r.version) {
		// That counter omits a message that has only a mode override.
		name = "idemgate.upstream_cx_rx_bytes_total"
	}
	readCounter := func() string {
		_, text, err := harness.Get("http://" + r.Envoy.Admin + "/stats?filter=" + name)
		testutil.Must(r.t, err)
		return text
	}
	before := readCounter()
	return func() {
		testutil.WaitUntil(r.t, "the processor's reply", func() bool { return readCounter() != before })
	}
}

func waitForLog(t *testing.T, server *harness.Server, text string) {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprintf("the log to contain %q", text), func() bool { return strings.Contains(server.Output(), text) })
}

func expectNoDiagnostics(t *testing.T, processor *harness.Server) {
	t.Helper()
	if log := processor.Output(); strings.Contains(log, "change=") || strings.Contains(log, "panic") {
		t.Errorf("the processor logged a diagnostic or a panic:\n%s", log)
	}
}
