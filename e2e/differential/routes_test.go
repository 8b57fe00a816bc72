package differential

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// routeCase is an Envoy route for the prefix /v1/NAME.
type routeCase struct {
	name string
	// action holds the members of a YAML flow mapping.
	action string
	status int
	// hasRules marks a route that does more than forward to the service, so that doctor rejects a direct relay.
	hasRules bool
	// blocks makes the service not respond.
	blocks bool
}

const retryPolicy = `retry_policy: {retry_on: 5xx, num_retries: 2`

var routeCases = []routeCase{
	{name: "plain", action: `route: {cluster: service, timeout: 0s}`, status: 201},
	{name: "forbidden", action: `direct_response: {status: 403, body: {inline_string: "no"}}`, status: 403},
	{name: "broken-security-policy", action: `direct_response: {status: 500}`, status: 500},
	{name: "redirect", action: `redirect: {path_redirect: /v2/payments, response_code: SEE_OTHER}`, status: 303},
	{name: "missing-cluster", action: `route: {cluster: absent, timeout: 0s}`, status: 503},
	{name: "other-cluster", action: `route: {cluster: other, timeout: 0s}`, status: 201},
	{name: "other-cluster-rewritten", action: `route: {cluster: other, prefix_rewrite: /v2/other}`, status: 201},
	{name: "no-healthy-upstream", action: `route: {cluster: empty}`, status: 503},
	{name: "prefix-rewrite", action: `route: {cluster: service, timeout: 0s, prefix_rewrite: /internal}`, status: 201, hasRules: true},
	{name: "regex-rewrite", action: `route: {cluster: service, timeout: 0s, regex_rewrite: {pattern: {regex: payments}, substitution: charges}}`, status: 201, hasRules: true},
	{name: "host-rewrite", action: `route: {cluster: service, timeout: 0s, host_rewrite_literal: payments.internal}`, status: 201, hasRules: true},
	{name: "request-headers", status: 201, hasRules: true, action: `route: {cluster: service, timeout: 0s},
		request_headers_to_add: [{header: {key: x-added, value: once}}], request_headers_to_remove: [x-client]`},
	{name: "response-headers", status: 201, hasRules: true, action: `route: {cluster: service, timeout: 0s},
		response_headers_to_add: [{header: {key: x-added, value: once}}, {header: {key: link, value: "</c>"}}], response_headers_to_remove: [x-internal]`},
	{name: "weighted-clusters", status: 201, hasRules: true, action: `route: {timeout: 0s, weighted_clusters: {clusters: [
		{name: service, weight: 1, request_headers_to_add: [{header: {key: x-variant, value: canary}}]}, {name: other, weight: 0}]}}`},
	{name: "retries", action: `route: {cluster: service, timeout: 0s, ` + retryPolicy + `}}`, status: 201},
	{name: "hedging", action: `route: {cluster: service, timeout: 0s, hedge_policy: {hedge_on_per_try_timeout: true}, ` + retryPolicy + `, per_try_timeout: 60s}}`, status: 201},
	{name: "default-timeout", action: `route: {cluster: service}`, status: 201, hasRules: true},
	{name: "timeout", action: `route: {cluster: service, timeout: 1s}`, status: 504, hasRules: true, blocks: true},
}

func (c routeCase) formatRoute() string {
	return fmt.Sprintf("- {match: {prefix: /v1/%s/}, %s}\n", c.name, strings.Join(strings.Fields(c.action), " "))
}

func newPayment(path string) func() harness.Request {
	return func() harness.Request {
		return harness.Request{Path: path, Body: `{"amount":1200}`, Header: http.Header{"X-Client": {"a", "b"}, "Te": {"trailers"}}}
	}
}

// ignoreTimeoutHint allows for the header in which Envoy announces the per-try timeout that a first attempt does not have.
var ignoreTimeoutHint = cmpopts.IgnoreMapEntries(func(name string, _ []string) bool { return name == "X-Envoy-Expected-Rq-Timeout-Ms" })

func TestRouteFeatures(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		other := harness.NewService(t)
		config.Clusters = harness.Cluster("other", other.Addr, harness.HTTP1) + "- {name: empty, load_assignment: {cluster_name: empty}}"
		var accepted []routeCase
		for _, c := range routeCases {
			alone := config
			alone.Routes = c.formatRoute()
			findings := harness.Diagnose(t, alone)
			switch mustFail := c.hasRules && config.Relay == harness.RelayToService; {
			case mustFail && len(findings) == 0:
				t.Errorf("doctor accepts the route %s under a direct relay", c.name)
			case !mustFail && len(findings) > 0:
				t.Errorf("doctor rejects the route %s: %v", c.name, findings)
			case !mustFail:
				accepted, config.Routes = append(accepted, c), config.Routes+c.formatRoute()
			}
		}
		gateway := harness.Start(t, config)
		for _, c := range accepted {
			for _, protocol := range protocols {
				t.Run(c.name+"/"+string(protocol), func(t *testing.T) {
					tg := target{gateway: gateway, services: []*harness.Service{service, other}, client: harness.NewClient(t, protocol)}
					var options []cmp.Option
					if c.blocks {
						tg.handler = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
						// On a loaded machine, the timeout can pass before the request arrives.
						options = append(options, cmpopts.IgnoreFields(observation{}, "Runs", "Received"))
					}
					if c.name == "hedging" {
						options = append(options, ignoreTimeoutHint)
					}
					tg.expectNoDifference(t, newPayment("/v1/"+c.name+"/payments?b=2&a=%2f"), c.status, options...)
				})
			}
		}
	})
}

// A route's refusal also applies to a key that already has a record, and binds no key.
func TestRouteWithoutClusterIsNeverReplayedOrClaimed(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		config.Manager = `
route_config:
  virtual_hosts:
  - name: all
    domains: ["*"]
    routes:
    - {match: {prefix: /, headers: [{name: x-via, string_match: {exact: refusal}}]}, direct_response: {status: 403}}
    - {match: {prefix: /, headers: [{name: x-via, string_match: {exact: service}}]}, route: {cluster: service, timeout: 0s}}`
		gateway, client, key := harness.Start(t, config), harness.NewClient(t, harness.HTTP1), rand.Text()
		for i, step := range []struct {
			via, body string
			status    int
		}{{"refusal", "1", 403}, {"no-route", "2", 404}, {"service", "3", 201}, {"refusal", "3", 403}, {"no-route", "3", 404}} {
			r := client.Send(t, gateway.Addr, harness.Request{Key: key, Account: "acct_1", Body: step.body, Header: http.Header{"X-Via": {step.via}}})
			if r.Status != step.status || r.Replayed() {
				t.Errorf("request %d got %v; expected status %d", i, r, step.status)
			}
		}
		if runs := service.Runs(key); runs != 1 {
			t.Errorf("the service ran %d times", runs)
		}
	})
}

func TestReplayKeepsTheRoutesResponseRules(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		if config.Relay == harness.RelayToService {
			return // TestRouteFeatures shows that doctor rejects this.
		}
		config.Routes = `- {match: {prefix: /}, route: {cluster: service}, response_headers_to_remove: [x-internal],
   response_headers_to_add: [{header: {key: x-added, value: once}}]}`
		tg := target{gateway: harness.Start(t, config), services: []*harness.Service{service}, client: harness.NewClient(t, harness.HTTP1)}
		replay := tg.observe(t, newPayment(""), tg.expectNoDifference(t, newPayment(""), 201)).Response
		if added := replay.Header["X-Added"]; !replay.Replayed() || len(added) != 1 || replay.Header.Get("X-Internal") != "" {
			t.Errorf("the replay is %v", replay)
		}
	})
}

// Retries and hedging are the one intended difference: they would run a first attempt again.
func TestRetriesAndHedgingNeverRepeatAFirstAttempt(t *testing.T) {
	const hedging = `route: {cluster: service, timeout: 0s, hedge_policy: {hedge_on_per_try_timeout: true}, ` + retryPolicy + `, per_try_timeout: 0.2s`
	routes := []routeCase{
		{name: "retries", action: `route: {cluster: service, timeout: 0s, ` + retryPolicy + `}}`},
		{name: "hedging", action: hedging + `}}`, blocks: true},
		{name: "hedging-for-get", action: hedging + `, retriable_request_headers: [{name: ":method", string_match: {exact: GET}}]}}`, blocks: true},
	}
	runOnDeployments(t, func(t *testing.T, service *harness.Service, config harness.Config) {
		for _, c := range routes {
			config.Routes += c.formatRoute()
		}
		gateway, client := harness.Start(t, config), harness.NewClient(t, harness.HTTP1)
		for _, c := range routes {
			t.Run(c.name, func(t *testing.T) {
				hold, key := harness.NewHold(t), rand.Text()
				service.Otherwise(func(w http.ResponseWriter, r *http.Request) {
					if c.blocks {
						hold.Block()
					}
					service.Status(500)(w, r)
				})
				request := harness.Request{Path: "/v1/" + c.name + "/payments", Key: key, Account: "acct_1", Body: "{}"}
				keyed := client.Start(t, gateway.Addr, request)
				testutil.WaitUntil(t, "the first attempt to arrive", func() bool { return service.Runs(key) > 0 })
				// A later request without a key is repeated. So there was time to repeat the first attempt too.
				label := rand.Text()
				request.Key, request.Header = "", http.Header{harness.LabelHeader: {label}}
				client.Start(t, gateway.Addr, request)
				testutil.WaitUntil(t, "Envoy to repeat a request without a key", func() bool { return service.Runs(label) > 1 })
				hold.Release()
				if r := keyed.Wait(t); r.Status != 500 || service.Runs(key) != 1 {
					t.Errorf("the first attempt ran %d times, and got %v", service.Runs(key), r)
				}
			})
		}
	})
}

func TestDoctorRejectsWhatNoHostCanPreserve(t *testing.T) {
	runOnDeployments(t, func(t *testing.T, _ *harness.Service, config harness.Config) {
		config.Clusters = harness.Cluster("other", testserver.FreeAddr(t), harness.HTTP1)
		for name, change := range map[string]func(*harness.Config){
			"a later filter": func(c *harness.Config) { c.After = jwtFilter },
			"mirroring": func(c *harness.Config) {
				c.Routes = `- {match: {prefix: /}, route: {cluster: service, timeout: 0s, request_mirror_policies: [{cluster: other}]}}`
			},
			"internal redirects": func(c *harness.Config) {
				c.Routes = `- {match: {prefix: /}, route: {cluster: service, timeout: 0s, internal_redirect_policy: {}}}`
			},
		} {
			changed := config
			if change(&changed); len(harness.Diagnose(t, changed)) == 0 {
				t.Errorf("doctor accepts %s", name)
			}
		}
	})
}
