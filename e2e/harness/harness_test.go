package harness_test

import (
	"net/http"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

// Every "one run" in the other tests means something only if repeats are seen without the filter.
func TestWithoutTheFilterEveryRetryRuns(t *testing.T) {
	service := harness.NewService(t)
	gateway := harness.Start(t, harness.Config{Host: harness.Bare, Service: service.Addr, Relay: harness.RelayToSocket, AccessLog: true})
	for _, protocol := range []harness.Protocol{harness.HTTP1, harness.HTTP2} {
		client := harness.NewClient(t, protocol)
		request := harness.Request{Key: string(protocol), Body: "{}"}
		first := client.Send(t, gateway.Addr, request)
		gateway.Envoy.Kill()
		gateway.Envoy.Start()
		second := harness.NewClient(t, protocol).Send(t, gateway.Addr, request)
		if first.Status != http.StatusCreated || second.Status != http.StatusCreated || first.Body == second.Body {
			t.Errorf("want two answers that differ, got %v and %v", first, second)
		}
		if runs := service.Runs(request.Key); runs != 2 {
			t.Errorf("%d runs, want 2", runs)
		}
	}
}
