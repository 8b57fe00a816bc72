package extproc_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func TestUnsafeConfigurationsAreRejected(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		for filter, diagnostic := range map[string]string{
			"allow_mode_override: false":                                                             "allow_mode_override: true",
			"allowed_override_modes: [{request_body_mode: STREAMED}]":                                "allowed_override_modes",
			"send_body_without_waiting_for_header_response: true":                                    "send_body_without_waiting_for_header_response: false",
			"processing_mode: {request_body_mode: STREAMED}":                                         "request_body_mode: NONE",
			"processing_mode: {request_body_mode: FULL_DUPLEX_STREAMED, request_trailer_mode: SEND}": "request_body_mode: NONE",
			"forward_rules: {allowed_headers: {patterns: [{exact: idempotency-key}]}}":               "forward_rules",
		} {
			t.Run(filter, func(t *testing.T) {
				r := startFixture(t, version, harness.Config{Filter: filter, Relay: harness.RelayToService})
				r.expectStatus(newPayment("k"), 500)
				r.expectStatus(newPayment("k"), 500)
				r.expectExecutionCount("k", 0)
				waitForLog(t, r.Processor, diagnostic)
			})
		}
	})
}

// startLenientUpstream starts an upstream that ignores Expect, as nginx does.
func startLenientUpstream(t *testing.T) (addr string, executionCount *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	executionCount = new(atomic.Int64)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				executionCount.Add(1)
				_, _ = io.Copy(io.Discard, request.Body)
				_, _ = io.WriteString(conn, "HTTP/1.1 201 Created\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
			}
			conn.Close()
		}
	}()
	return listener.Addr().String(), executionCount
}

func TestLenientUpstreamExecutesOnceWithoutModeOverride(t *testing.T) {
	runOnBufferingEnvoys(t, func(t *testing.T, version harness.Version) {
		addr, executionCount := startLenientUpstream(t)
		r := startFixture(t, version, harness.Config{Service: addr, Filter: "allow_mode_override: false"})
		r.expectStatus(newPayment("k"), 201)
		r.expectStatus(newPayment("k"), 500)
		if n := executionCount.Load(); n != 1 {
			t.Errorf("the upstream executed %d times, expected 1", n)
		}
		waitForLog(t, r.Processor, "allow_mode_override: true")
		r.expectStatus(harness.Request{Path: "/other", Body: "{}"}, 201)
	})
}

func TestFailOpenDuringRelayExecutesOnce(t *testing.T) {
	runOnBufferingEnvoys(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Relay: harness.RelayToService, Filter: "{failure_mode_allow: true, message_timeout: 3s, max_message_timeout: 0s}"})
		hold := r.upstream.Hold(t, "k")
		call := r.client.Start(t, r.Addr, newPayment("k"))
		hold.Arrived(t)
		if response := call.Wait(t); response.Status != http.StatusExpectationFailed {
			t.Fatalf("the request that Envoy forwarded got %v", response)
		}
		hold.Release()
		testutil.WaitUntil(t, "a replay", func() bool { return r.client.Send(t, r.Addr, newPayment("k")).Replayed() })
		r.expectExecutionCount("k", 1)
	})
}

func TestSlowRelayExtendsMessageTimeout(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Relay: harness.RelayToService, Filter: "message_timeout: 2s"})
		hold := r.upstream.Hold(t, "k")
		call := r.client.Start(t, r.Addr, newPayment("k"))
		hold.Arrived(t)
		if call.EndsWithin(3 * time.Second) {
			t.Fatalf("got %v before the upstream responded", call.Wait(t))
		}
		hold.Release()
		if response := call.Wait(t); response.Status != 201 {
			t.Error(response)
		}
	})
}

func TestRouterRetryIsLoggedAndBlocksNewClaims(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{
			Filter: "mutation_rules: {allow_expression: {regex: x-other}}",
			Routes: "[{match: {prefix: /}, route: {cluster: service, retry_policy: {retry_on: 5xx}}}]",
		})
		r.upstream.On("k", r.upstream.Status(500), r.upstream.Status(201))
		r.expectStatus(newPayment("k"), 201)
		waitForLog(t, r.Processor, "regex: x-envoy-(max-retries|upstream-rq-per-try-timeout-ms)")
		r.expectStatus(newPayment("next"), 500)
		r.expectExecutionCount("next", 0)
		if response := r.expectStatus(newPayment("k"), 201); !response.Replayed() {
			t.Error(response)
		}
	})
}

func TestMissingAttributesNeverReleaseKey(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{
			Filter: "{request_attributes: [xds.cluster_name, has(xds.cluster_name)], response_attributes: []}",
			Policy: harness.PaymentsPolicy + "  by-peer: {match: POST /peer, scope: [peer]}\n",
		})
		r.upstream.On("k", r.upstream.Status(429))
		r.expectStatus(newPayment("k"), 429)
		r.expectStatus(newPayment("k"), 409)
		r.expectExecutionCount("k", 1)
		waitForLog(t, r.Processor, "response_attributes: [response.code_details")

		r.expectStatus(harness.Request{Path: "/peer", Key: "p"}, 400)
		waitForLog(t, r.Processor, "request_attributes: [connection.uri_san_peer_certificate")
	})
}

func TestMissingClusterAttributesRejectGuardedRequests(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		for _, attributes := range []string{"[]", "[xds.cluster_name]", "[has(xds.cluster_name)]"} {
			t.Run(attributes, func(t *testing.T) {
				r := startFixture(t, version, harness.Config{Filter: "request_attributes: " + attributes, Relay: harness.RelayToService})
				if problem := r.expectStatus(newPayment("k"), 500).Problem(); problem.Error != "InternalError" {
					t.Errorf("got %+v, expected InternalError", problem)
				}
				r.expectExecutionCount("k", 0)
				waitForLog(t, r.Processor, "request_attributes: [xds.cluster_name, has(xds.cluster_name)]")
				r.expectStatus(harness.Request{Path: "/other", Body: "{}"}, 201)
			})
		}
	})
}

func TestSmallBufferRejectsWithoutStalling(t *testing.T) {
	runOnBufferingEnvoys(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Listener: "per_connection_buffer_limit_bytes: 32768", Relay: harness.RelayToService})
		// The body ends only after the response, so Envoy cannot buffer all of it.
		rest, open := io.Pipe()
		defer open.Close()
		request := newPayment("k")
		request.Stream = io.MultiReader(strings.NewReader(`"`+strings.Repeat("x", 40<<10)), rest)
		if problem := r.expectStatus(request, 413).Problem(); problem.Error != "BodyTooLarge" {
			t.Errorf("%+v", problem)
		}
		waitForLog(t, r.Processor, "per_connection_buffer_limit_bytes")
		r.expectSingleExecution(newPayment("k"))
	})
}

// If forwarded, this request would reach an HTTP/2 upstream without its end of stream.
func TestBodyWhoseLastChunkFillsBufferIsRejected(t *testing.T) {
	runOnBufferingEnvoys(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Listener: "per_connection_buffer_limit_bytes: 32768"})
		body := `"` + strings.Repeat("x", 32767) + `"`
		request, waitForMessage := newPayment("k"), r.watchProcessorMessages()
		stream, sender := io.Pipe()
		request.Stream, request.Length = stream, int64(len(body))
		call := r.client.Start(t, r.Addr, request)
		waitForMessage()
		_, err := io.WriteString(sender, body)
		testutil.Must(t, errors.Join(err, sender.Close()))
		if response := call.Wait(t); response.Problem().Error != "BodyTooLarge" {
			t.Error(response)
		}
		r.expectExecutionCount("k", 0)
	})
}

func TestNonEnforcingConfigurationsAreLogged(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		for filter, diagnostic := range map[string]string{
			"observability_mode: true":                     "observability_mode: false",
			"processing_mode: {request_header_mode: SKIP}": "request_header_mode: SEND",
		} {
			t.Run(filter, func(t *testing.T) {
				r := startFixture(t, version, harness.Config{Filter: filter, Relay: harness.RelayToService})
				r.expectStatus(harness.Request{Key: "k", Account: "a"}, 201)
				waitForLog(t, r.Processor, diagnostic)
				r.expectExecutionCount("k", 1)
			})
		}
	})
}

func TestDisabledImmediateResponsesRunOnce(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Filter: "disable_immediate_response: true", Relay: harness.RelayToService})
		for range 2 {
			// The setting does not apply to a streamed response.
			if response := r.client.Send(t, r.Addr, newPayment("k")); response.Status < 400 != supportsDuplex(version) {
				t.Error(response)
			}
		}
		r.expectExecutionCount("k", 1)
	})
}
