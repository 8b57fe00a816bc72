package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// testEnvironment is an upstream, a store and the Envoys in front of them.
type testEnvironment struct {
	platform
	upstream  *harness.Service
	store     *testserver.Store
	authority *testserver.Authority
	a, b      *harness.Gateway
}

// newTestEnvironment starts an upstream and a Valkey, but no Envoy.
func newTestEnvironment(t *testing.T, p platform) *testEnvironment {
	t.Helper()
	return &testEnvironment{platform: p, upstream: harness.NewService(t), store: testserver.StartValkey(t)}
}

// startGateway starts an Envoy. By default it uses the environment's platform, upstream and store, and guards /api/.
func (env *testEnvironment) startGateway(t *testing.T, c harness.Config) *harness.Gateway {
	t.Helper()
	if c.Host == "" {
		c.Host, c.Version = env.host, env.version
	}
	c.Service, c.Store = cmp.Or(c.Service, env.upstream.Addr), cmp.Or(c.Store, env.store.URL)
	c.Policy = cmp.Or(c.Policy, buildPolicy(t, "api"))
	return harness.Start(t, c)
}

func (env *testEnvironment) startGatewayPair(t *testing.T, c harness.Config) {
	t.Helper()
	env.a, env.b = env.startGateway(t, c), env.startGateway(t, c)
}

// waitForStore waits until g can claim a key under policyName.
func (env *testEnvironment) waitForStore(t *testing.T, g *harness.Gateway, policyName string) {
	t.Helper()
	testutil.WaitUntil(t, "the filter to reach its store", func() bool {
		probe := env.newScenario(t, policyName, variants[0])
		return probe.sendRequest(g).Status == created && probe.upstream.Last(probe.key).Header.Get("Idempotency-Bypassed") == ""
	})
}

func (env *testEnvironment) expectIdle(t *testing.T) {
	t.Helper()
	expectIdle(t, env.a)
	expectIdle(t, env.b)
}

// expectIdle checks that g has no open exchange, no reserved memory, and no panic in its log.
func expectIdle(t *testing.T, g *harness.Gateway) {
	t.Helper()
	g.WaitUntilIdle(t)
	for line := range strings.Lines(g.Filter().Output()) {
		if strings.Contains(line, "panic") || strings.Contains(line, "[critical]") {
			t.Errorf("the log has: %s", line)
		}
	}
}

// waitForOpenExchanges waits until g has exactly count open exchanges. Only exclusive cases can use it.
func waitForOpenExchanges(t *testing.T, g *harness.Gateway, count float64) {
	t.Helper()
	testutil.WaitUntil(t, fmt.Sprint(count, " open exchanges"), func() bool { return g.Metrics(t).Gauge(t, "idemgate_open_exchanges") == count })
}
