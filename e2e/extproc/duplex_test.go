package extproc_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const maxLocalResponseBytes = 16 << 20

func startDuplexFixture(t *testing.T, c harness.Config) fixture {
	t.Parallel()
	c.Policy, c.Relay = allModesPolicy, harness.RelayToService
	return startFixture(t, harness.Latest, c)
}

// openStream returns the response to key once its first event has arrived. The upstream then waits for hold, and runs finish.
func (r fixture) openStream(key string, hold *harness.Hold, finish http.HandlerFunc) *http.Response {
	r.upstream.On(key, func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(w, "first")
		w.(http.Flusher).Flush()
		hold.Block()
		finish(w, request)
	})
	response, err := r.client.Open(r.t.Context(), r.Addr, newPayment(key))
	testutil.Must(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	_, err = io.ReadFull(response.Body, make([]byte, len("first")))
	testutil.Must(r.t, err)
	return response
}

func TestRelayedResponseStreamsAndSurvivesDisconnect(t *testing.T) {
	r, hold := startDuplexFixture(t, harness.Config{}), harness.NewHold(t)
	r.openStream("k", hold, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, ", second") }).Body.Close()
	hold.Release()
	testutil.WaitUntil(t, "a replay", func() bool { return r.client.Send(t, r.Addr, newPayment("k")).Body == "first, second" })
	r.expectExecutionCount("k", 1)
}

func TestIncompleteStreamIsResetAndNeverForwarded(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{Filter: "failure_mode_allow: true"})
	for key, finish := range map[string]http.HandlerFunc{
		"truncated": harness.Drop,
		"oversized": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxLocalResponseBytes)) },
	} {
		hold := harness.NewHold(t)
		response := r.openStream(key, hold, finish) //nolint:bodyclose // openStream registers a cleanup that closes it.
		hold.Release()
		if size, err := io.Copy(io.Discard, response.Body); err == nil || size > maxLocalResponseBytes {
			t.Errorf("%s: the client read %d bytes, and then %v", key, size, err)
		}
		if problem := r.expectStatus(newPayment(key), 409).Problem(); problem.Error != "ResponseNotStored" {
			t.Errorf("%s: the retry got %+v", key, problem)
		}
		r.expectExecutionCount(key, 1)
	}
}

func TestOversizedResponseOfUnknownLengthIsRejectedWithoutDuplex(t *testing.T) {
	t.Parallel()
	r := startFixture(t, harness.OldestExtProc, harness.Config{Relay: harness.RelayToService})
	r.upstream.On("k", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxLocalResponseBytes+1)) })
	if problem := r.expectStatus(newPayment("k"), 502).Problem(); problem.Error != "ResponseTooLarge" {
		t.Errorf("got %+v, expected ResponseTooLarge", problem)
	}
}

func TestDuplexRequestIsForwardedUnchangedThroughSmallBuffer(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{Listener: "per_connection_buffer_limit_bytes: 32768"})
	for _, size := range []int{0, 100 << 10, 1<<20 - 2} {
		key, body := fmt.Sprint(size), `"`+strings.Repeat("x", size)+`"`
		r.expectSingleExecution(harness.Request{Path: "/forwarded", Key: key, Body: body})
		received := r.upstream.Last(key)
		if length := received.Header.Get("Content-Length"); received.SHA256 != sha256.Sum256([]byte(body)) || length != fmt.Sprint(len(body)) {
			t.Errorf("sent %d bytes, and the upstream received %d with Content-Length %q", len(body), received.Size, length)
		}
	}
	expectNoDiagnostics(t, r.Processor)
}

func TestDuplexRequestHasNoMessageTimeout(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{Filter: "{failure_mode_allow: true, message_timeout: 2s, max_message_timeout: 0s}"})
	stream, sender := io.Pipe()
	call := r.client.Start(t, r.Addr, harness.Request{Key: "k", Account: "a", Stream: stream})
	if call.EndsWithin(3*time.Second) || r.upstream.Runs("k") > 0 {
		t.Fatal("Envoy did not wait for the body")
	}
	_, _ = io.WriteString(sender, "{}")
	sender.Close()
	if response := call.Wait(t); response.Status != 201 || r.upstream.Last("k").Header.Get("Idempotency-Record") == "" {
		t.Errorf("got %v, expected a guarded 201", response)
	}
}

func TestEnvoysTimeoutEndsWaitForRelayedResponse(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{
		Filter: "message_timeout: 600s",
		Routes: "[{match: {path: /v1/idles}, route: {cluster: service, idle_timeout: 2s}}]",
	})
	request := newPayment("k")
	request.Path = "/v1/idles"
	hold := r.upstream.Hold(t, "k")
	if response := r.client.Send(t, r.Addr, request); response.Body != "stream timeout" {
		t.Fatalf("got %v, expected Envoy's timeout while the upstream is blocked", response)
	}
	hold.Release()
	testutil.WaitUntil(t, "a replay", func() bool { return r.client.Send(t, r.Addr, request).Replayed() })
	r.expectExecutionCount("k", 1)
}

func TestProcessorCrashAfterDuplexBodyNeverFailsOpen(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{Filter: "failure_mode_allow: true"})
	hold := r.upstream.Hold(t, "k")
	call := r.client.Start(t, r.Addr, newPayment("k"))
	hold.Arrived(t)
	r.Processor.Kill()
	if response := call.Wait(t); response.Status != 500 {
		t.Errorf("got %v, expected 500", response)
	}
	r.expectExecutionCount("k", 1)
}

func TestMissingVersionAttributesAreLogged(t *testing.T) {
	r := startDuplexFixture(t, harness.Config{Filter: "request_attributes: [xds.cluster_name, has(xds.cluster_name)]"})
	r.expectSingleExecution(newPayment("k"))
	waitForLog(t, r.Processor, "request_attributes: [xds.node.user_agent_build_version.version.minor_number")
}
