package differential

import (
	"crypto/rand"
	"maps"
	"net/http"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/idemgate/idemgate/e2e/harness"
)

// deployment is a host with a way of sending first attempts.
type deployment struct {
	name  string
	host  harness.Host
	relay harness.Relay
}

var deployments = []deployment{
	{"module-forwarded", harness.Module, harness.NoRelay},
	{"module-service", harness.Module, harness.RelayToService},
	{"module-listener", harness.Module, harness.RelayToSocket},
	{"extproc-forwarded", harness.ExtProc, harness.NoRelay},
	{"extproc-service", harness.ExtProc, harness.RelayToService},
	{"extproc-listener", harness.ExtProc, harness.RelayToListener},
}

var protocols = []harness.Protocol{harness.HTTP1, harness.HTTP2}

// runOnDeployments runs test on all deployments concurrently, each with a new service.
func runOnDeployments(t *testing.T, test func(*testing.T, *harness.Service, harness.Config)) {
	var group sync.WaitGroup
	for _, d := range deployments {
		group.Go(func() {
			t.Run(d.name, func(t *testing.T) {
				service := harness.NewService(t)
				test(t, service, harness.Config{Host: d.host, Relay: d.relay, Service: service.Addr, Policy: harness.PaymentsPolicy})
			})
		})
	}
	group.Wait()
}

// observation is what one request led to.
type observation struct {
	// Runs and Received have an element for each service.
	Runs     []int
	Received []*harness.Received
	Response *harness.Response
}

// ignoredHeaders are idemgate's own, the test's own, framing, and those that differ between any two requests.
var ignoredHeaders = []string{
	"Idempotency-Key", "Idempotency-Fingerprint", "Idempotency-Record", "Idemgate-Refused", harness.LabelHeader,
	"Content-Length", "Date", "X-Envoy-Upstream-Service-Time",
}

func normalizeHeader(header http.Header) http.Header {
	header = header.Clone()
	for _, name := range ignoredHeaders {
		header.Del(name)
	}
	if header.Get("X-Request-Id") != "" {
		header.Set("X-Request-Id", "present")
	}
	return header
}

// respondWithPayment gives every run the same response.
func respondWithPayment(w http.ResponseWriter, _ *http.Request) {
	maps.Copy(w.Header(), http.Header{
		"Content-Type": {"application/json"}, "X-Internal": {"secret"}, "Link": {"</a>", "</b>"}, "Set-Cookie": {"a=1", "b=2"},
	})
	w.WriteHeader(http.StatusCreated)
	_, _ = w.Write([]byte(`{"id":"pay_1","status":"succeeded","description":"long enough for Envoy's compressor"}`))
}

// target is a running gateway with the services behind it.
type target struct {
	gateway  *harness.Gateway
	services []*harness.Service
	client   *harness.Client
	// handler is the services' response. The default is respondWithPayment.
	handler http.HandlerFunc
}

// observe sends a request. newRequest is a function because a streamed body can be sent only once.
func (tg target) observe(t *testing.T, newRequest func() harness.Request, key string) observation {
	t.Helper()
	label, request := rand.Text(), newRequest()
	request.Key, request.Account = key, "acct_1"
	if request.Header = request.Header.Clone(); request.Header == nil {
		request.Header = http.Header{}
	}
	request.Header.Set(harness.LabelHeader, label)
	if tg.handler == nil {
		tg.handler = respondWithPayment
	}
	for _, service := range tg.services {
		service.On(label, tg.handler)
	}
	o := observation{Response: tg.client.Send(t, tg.gateway.Addr, request)}
	o.Response.Header = normalizeHeader(o.Response.Header)
	for _, service := range tg.services {
		received := service.Last(label)
		if received != nil {
			received = new(*received)
			received.Header = normalizeHeader(received.Header)
		}
		o.Runs, o.Received = append(o.Runs, service.Runs(label)), append(o.Received, received)
	}
	return o
}

// expectNoDifference compares a request without a key to a first attempt, and returns the key.
// expectedStatus guards against two equal failures.
func (tg target) expectNoDifference(t *testing.T, newRequest func() harness.Request, expectedStatus int, options ...cmp.Option) (key string) {
	t.Helper()
	key = rand.Text()
	unkeyed, keyed := tg.observe(t, newRequest, ""), tg.observe(t, newRequest, key)
	if unkeyed.Response.Status != expectedStatus {
		t.Errorf("without a key, the response is %v; expected status %d", unkeyed.Response, expectedStatus)
	}
	if difference := cmp.Diff(unkeyed, keyed, append(options, cmpopts.EquateEmpty())...); difference != "" {
		t.Errorf("a key changes the exchange (-without +with):\n%s", difference)
	}
	return key
}
