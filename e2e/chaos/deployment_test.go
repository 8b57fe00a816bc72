package chaos

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const (
	lease = 2 * time.Second
	// uncachedGateway is the index of the gateway without an LRU, which always reads the store.
	uncachedGateway = 0
)

var policy = fmt.Sprintf(`
apiVersion: idemgate/v1
name: payments
defaults:
  scope: [{header: x-account-id}]
  key: required
  lease: %v
  maxResponseBytes: 256Ki
routes:
  relayed: {match: POST %s}
  direct: {match: POST %s, relay: false, wait: 50ms}
  resolved: {match: POST %s, resolver: {path: "%s{key}", after: 2s}}
`, lease, relayedPath, directPath, resolvedPath, lookupPrefix)

// A setup is three gateways and their store.
type setup struct {
	name, title string
	hosts       [3]harness.Host
	store       func(testing.TB, ...testserver.Option) *testserver.Store
	options     []testserver.Option
	replicated  bool // each primary has a replica, which can take over
	async       bool // only claims wait for that replica, so a failover may lose a stored response
	short       bool // part of "make test"
}

var (
	modules    = [3]harness.Host{harness.Module, harness.Module, harness.Module}
	processors = [3]harness.Host{harness.ExtProc, harness.ExtProc, harness.ExtProc}
	mixed      = [3]harness.Host{harness.Module, harness.ExtProc, harness.Module}
	onRedis    = []testserver.Option{testserver.OnRedis()}
)

var setups = []setup{
	{name: "module-valkey", title: "Module, Valkey with AOF", hosts: modules, store: testserver.StartValkey, short: true},
	{name: "module-sentinel", title: "Module, Redis 7.0 with Sentinel", hosts: modules, store: testserver.StartSentinel, options: onRedis, replicated: true, async: true},
	{name: "module-cluster", title: "Module, Valkey Cluster", hosts: modules, store: testserver.StartCluster, replicated: true, async: true},
	{name: "module-postgres", title: "Module, PostgreSQL", hosts: modules, store: testserver.StartPostgres},
	{name: "extproc-valkey", title: "ext_proc, Valkey with AOF", hosts: processors, store: testserver.StartValkey, short: true},
	{name: "mixed-postgres", title: "Both hosts, PostgreSQL with a synchronous standby", hosts: mixed, store: testserver.StartPostgres, replicated: true},
}

// A deployment is a running setup.
type deployment struct {
	setup
	t        *testing.T
	store    *testserver.Store
	links    []*link
	gateways []*harness.Gateway
}

func (s setup) start(t *testing.T, upstreamAddr string) *deployment {
	f := &deployment{setup: s, t: t}
	options := slices.Clone(s.options)
	if s.replicated {
		// Nodes advertise their addresses, so all clients must reach a node through the same link.
		options = append(options, testserver.Replicas(1), testserver.WithProxy(func(addr string) string {
			return f.addLink("node", addr)
		}))
	}
	f.store = s.store(t, options...)
	for i, host := range s.hosts {
		url, settings := f.store.URL, fmt.Sprintf("memory: %d\nstore: {timeout: 500ms, allowVolatile: %t}", memoryBudget, f.store.Settings().AllowVolatile)
		if !s.replicated {
			// A link per gateway allows one gateway to be partitioned from the store.
			node := f.store.Nodes[0].Addr
			url = strings.Replace(url, node, f.addLink("gateway", node), 1)
		}
		if i == uncachedGateway {
			settings += "\ncache: {size: 0}"
		}
		f.gateways = append(f.gateways, harness.Start(t, harness.Config{
			Host: host, Service: upstreamAddr, Relay: harness.RelayToService, Workers: 2,
			Policy: policy, Store: url, Settings: settings,
			// With the default window, Envoy would buffer every response of a slow reader.
			Manager: "http2_protocol_options: {initial_stream_window_size: 65536}",
		}))
	}
	return f
}

func (f *deployment) addLink(kind, upstream string) (addr string) {
	l := newLink(f.t, fmt.Sprintf("link of %s %d", kind, len(f.links)), upstream)
	f.links = append(f.links, l)
	return l.proxy.Listen
}

func (f *deployment) urls() []string {
	var urls []string
	for _, g := range f.gateways {
		urls = append(urls, "http://"+g.Addr)
	}
	return urls
}

// checkAlive fails the test if a process has exited. No fault may be active.
func (f *deployment) checkAlive() {
	for i, g := range f.gateways {
		for _, server := range []*harness.Server{&g.Envoy.Server, g.Filter()} {
			if !server.Running() {
				f.t.Fatalf("%v of gateway %d has ended: %v", server.Process, i, server.Err())
			}
		}
	}
}

// checkIdle waits until no gateway has an open exchange or reserved memory.
func (f *deployment) checkIdle() {
	for _, g := range f.gateways {
		g.WaitUntilIdle(f.t)
	}
}
