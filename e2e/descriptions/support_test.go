// Package descriptions_test tests the policy settings that describe an API's keys and bodies, on both hosts.
package descriptions_test

import (
	"cmp"
	"net/http"
	"slices"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

// runOnEachHost runs test with a gateway in front of the service at addr, on each host, forwarded and relayed.
func runOnEachHost(t *testing.T, policy string, startService func(*testing.T) (addr string, test func(*harness.Gateway))) {
	t.Parallel()
	for _, host := range []harness.Host{harness.Module, harness.ExtProc} {
		for name, relay := range map[string]harness.Relay{"forwarded": harness.NoRelay, "relayed": harness.RelayToListener} {
			t.Run(string(host)+"/"+name, func(t *testing.T) {
				t.Parallel()
				addr, test := startService(t)
				test(harness.Start(t, harness.Config{Host: host, Relay: relay, Service: addr, Policy: policy}))
			})
		}
	}
}

// The results of a request, other than error codes.
const (
	executed = "executed"
	replayed = "replayed"
)

// exchange is a request and its expected result.
type exchange struct {
	query, contentType, body string
	header                   http.Header
	expected                 string
	changed                  []string
}

// checkExchanges sends the requests to path in order. It checks each result, and that only executed requests reach
// the service.
func checkExchanges(t *testing.T, gateway *harness.Gateway, service *harness.Service, path string, exchanges []exchange) {
	t.Helper()
	client, executionCount := harness.NewClient(t, harness.HTTP1), 0
	var executedBodies []string
	for i, e := range exchanges {
		header := http.Header{"Content-Type": {cmp.Or(e.contentType, "application/json")}, harness.LabelHeader: {path}}
		for name, values := range e.header {
			header[name] = values
		}
		response := client.Send(t, gateway.Addr, harness.Request{Path: path + e.query, Body: e.body, Header: header})
		result := response.Problem().Error
		switch {
		case response.Replayed() && slices.Contains(executedBodies, response.Body):
			result = replayed
		case !response.Replayed() && response.Status == http.StatusCreated:
			result, executedBodies = executed, append(executedBodies, response.Body)
		}
		if e.expected == executed {
			executionCount++
		}
		if result != e.expected || !slices.Equal(response.Problem().Changed, e.changed) || service.Runs(path) != executionCount {
			t.Errorf("%s, request %d: expected %s %q with %d executions, got %d executions and %s", path, i, e.expected, e.changed, executionCount, service.Runs(path), response)
		}
	}
}
