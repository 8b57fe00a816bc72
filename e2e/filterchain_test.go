package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// bufferingFilter buffers both bodies. The next filter receives each in one callback, as many slices.
const bufferingFilter = `
- name: envoy.filters.http.lua
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
    default_source_code:
      inline_string: |
        function envoy_on_request(handle) handle:body() end
        function envoy_on_response(handle) handle:body() end
`

// delayingFilter pauses the headers while the body arrives, as an authorisation call does.
const delayingFilter = `
- name: envoy.filters.http.fault
  typed_config:
    "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
    delay: {fixed_delay: 0.02s, percentage: {numerator: 100}}
`

func TestModuleAmongOtherFiltersAndLimits(t *testing.T) {
	t.Parallel()
	const largeBuffer, smallBuffer = "per_connection_buffer_limit_bytes: 8000000", "per_connection_buffer_limit_bytes: 1024"
	runOnPlatforms(t, moduleHosts, func(t *testing.T, p platform) {
		policies := ""
		for _, v := range variants {
			policies += "---\n" + buildPolicy(t, v.String(), fmt.Sprint("maxRequestBytes: 2Mi, maxResponseBytes: 2Mi, relay: ", v.relayed))
		}
		env := newTestEnvironment(t, p)
		for name, config := range map[string]harness.Config{
			"a small buffer":              {Listener: smallBuffer},
			"a small buffer and delays":   {Listener: smallBuffer, Before: delayingFilter, After: delayingFilter},
			"an earlier buffering filter": {Listener: largeBuffer, Before: bufferingFilter},
			"a later buffering filter":    {Listener: largeBuffer, After: bufferingFilter},
		} {
			t.Run(name, func(t *testing.T) {
				config.Policy, config.Relay = policies, harness.RelayToService
				env.a = env.startGateway(t, config)
				tests := map[string]func(*testing.T){}
				for _, v := range variants {
					tests[v.String()] = func(t *testing.T) { testAllFramings(env.newScenario(t, v.String(), v)) }
				}
				runConcurrently(t, tests)
				expectIdle(t, env.a)
			})
		}
	})
}

// testAllFramings sends request and response bodies with Content-Length, without it, and with many trailers.
func testAllFramings(sc *scenario) {
	fields := generateFields(70)
	// The largest takes more than 64 of Envoy's 16 KiB slices.
	for _, size := range []int{0, 100, 10 << 10, 1200 << 10} {
		text := generateBytes(size)
		for _, framing := range []struct {
			request  requestOption
			response http.HandlerFunc
			trailers http.Header
		}{
			{combineOptions(), respondWith(created, nil, text), nil},
			{omitContentLength, respondInChunks(text[:size/3], text[size/3:]), nil},
			{withTrailers(fields), addTrailers(respondInChunks(text), fields), fields},
		} {
			sc := sc.withNewKey()
			sc.setHandlers(framing.response)
			request := combineOptions(withTypedBody("application/octet-stream", text), framing.request)
			first := sc.sendFirstAttempt(sc.a, request)
			sc.expectUpstreamBody(text)
			sc.expectHeaders(sc.upstream.Last(sc.key).Trailer, framing.trailers)
			sc.expectBody(first, text)
			sc.expectHeaders(first.Trailer, framing.trailers)
			sc.expectHeaders(sc.expectReplay(sc.sendRequest(sc.a, request), first).Trailer, framing.trailers)
			sc.expectRejection(sc.sendRequest(sc.a, withTypedBody("application/octet-stream", text+"!"), framing.request), "FingerprintMismatch")
			sc.expectExecutionCount(1)
		}
	}
	sc.expectRejection(sc.sendRequest(sc.a, withBody(buildPaddedBody(2<<20+1)), omitContentLength), "BodyTooLarge")
}

func TestListenerUpdateKeepsRecordsAndAttempts(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, moduleHosts, func(t *testing.T, p platform) {
		env := &testEnvironment{platform: p, upstream: harness.NewService(t)}
		config := harness.Config{Version: p.version, Service: env.upstream.Addr, Policy: buildPolicy(t, "api"), Relay: harness.RelayToService, LDS: true}
		env.a = harness.Start(t, config)
		env.b = env.a
		finished, running := env.newScenario(t, "api", variants[0]), env.newScenario(t, "api", variants[2])
		first := finished.sendFirstAttempt(env.a)
		running.setHandlers(respondWith(created, nil, "late"))
		call, hold := running.startBlockedAttempt(env.a)

		config.Settings = "relais: x"
		env.a.Update(t, config)
		testutil.WaitUntil(t, "Envoy to reject bad settings", func() bool {
			return env.a.Envoy.Metrics(t).Sum("envoy_listener_manager_lds_update_rejected") > 0
		})
		finished.expectReplay(finished.sendRequest(env.a), first)

		config.Settings = noCache + "memory: 64Mi\nstore: {timeout: 30s}"
		env.a.Update(t, config)
		if r, err := call.Result(); err == nil {
			t.Fatalf("expected the old listener to close its connection, got %v", r)
		}
		finished.client = harness.NewClient(t, finished.protocol)
		running.client = finished.client
		finished.expectReplay(finished.sendRequest(env.a), first)
		running.expectRejection(running.sendRequest(env.a), "RequestInProgress")
		hold.Release()
		running.expectReplay(running.retryWhileInProgress(env.a), &harness.Response{Status: created, Body: "late"})
		running.expectExecutionCount(1)

		testutil.WaitUntil(t, "the old configuration to end", func() bool { return env.a.Metrics(t).Sum("idemgate_policy_valid") == 1 })
		finished.expectReplay(finished.sendRequest(env.a), first)
		finished.expectExecutionCount(1)
		expectIdle(t, env.a)
	})
}
