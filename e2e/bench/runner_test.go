//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// A variant is one configuration of Envoy, filter, upstream and store.
type variant struct {
	name             string
	host             harness.Host
	relay            harness.Relay
	upstream         string // a kind of ./helper or of node/service.js; by default the plain one on Fiber
	store            *storeKind
	idle             string // the kind of ./helper that replaces "idemgate serve"
	settings         string // merged into the default settings
	policy           string // by default harness.PaymentsPolicy
	env              string // space-separated; COLLECTOR is replaced by a collector's URL
	workers          int
	respondsDirectly bool // Envoy reads the body and sends a direct response: the minimum cost of a replay
}

var (
	bare           = variant{name: "Bare Envoy", host: harness.Bare}
	directResponse = variant{name: "Bare Envoy, direct response", host: harness.Bare, respondsDirectly: true}
	module         = variant{name: "Module", host: harness.Module, store: valkey}
	moduleRelay    = module.with("Module, relay", func(c *variant) { c.relay = harness.RelayToService })
	moduleNoLRU    = module.withSettings("Module, from the store", noLRU)
	processor      = variant{name: "ext_proc", host: harness.ExtProc, store: valkey}
	fiber          = variant{name: "Fiber's middleware", host: harness.Bare, upstream: "fiber", store: valkey}
	plainNode      = variant{name: "Bare Envoy, Node service", host: harness.Bare, upstream: "node:plain"}
	nodeLibrary    = variant{name: "node-idempotency", host: harness.Bare, upstream: "node:node-idempotency", store: valkey}
	powertools     = variant{name: "Powertools", host: harness.Bare, upstream: "node:powertools", store: valkey}
)

const noLRU = "cache: {size: 0}"

// useMemoryStore sizes the store for every key of a long run, because it cannot be flushed.
func useMemoryStore(c *variant) { c.store, c.settings = nil, `store: {url: "memory://?size=8Gi"}` }

func (c variant) withSettings(name, settings string) variant {
	return c.with(name, func(c *variant) { c.settings = settings })
}

func (c variant) with(name string, modify func(*variant)) variant {
	c.name = name
	modify(&c)
	return c
}

func (c variant) isIdemgate() bool { return c.host != harness.Bare && c.idle == "" }

// A runner starts each variant and store of one set once, and keeps them until the set ends.
type runner struct {
	t           *testing.T
	helper      string
	filter      *regexp.Regexp
	deployments map[variant]*deployment
	stores      map[*storeKind]*runningStore
	rows        []*row
}

func newRunner(t *testing.T, helper string, filter *regexp.Regexp) *runner {
	return &runner{t: t, helper: helper, filter: filter, deployments: map[variant]*deployment{}, stores: map[*storeKind]*runningStore{}}
}

// A deployment is a running variant.
type deployment struct {
	variant
	t            *testing.T
	gateway      *harness.Gateway
	addr         netip.AddrPort
	upstreamAddr string
	store        *runningStore
	pids         [roleCount][]int
}

func (l *runner) getDeployment(c variant) *deployment {
	if r := l.deployments[c]; r != nil {
		return r
	}
	r := &deployment{variant: c, t: l.t}
	start := func(processRole role, kind string, args ...string) string {
		addr, pid := l.startHelper(kind, args...)
		r.pids[processRole] = append(r.pids[processRole], pid)
		return addr
	}
	config := harness.Config{
		Host: c.host, Relay: c.relay, Settings: c.settings, Workers: c.workers,
		Policy: cmp.Or(c.policy, harness.PaymentsPolicy), Env: strings.Fields(c.env),
	}
	if c.store != nil {
		r.store = l.getStore(c.store)
		config.Store = r.store.URL
		config.Settings += "\nstore: {allowVolatile: true}"
	}
	r.upstreamAddr = start(inUpstream, cmp.Or(c.upstream, "service"), config.Store)
	config.Service = r.upstreamAddr
	if c.respondsDirectly {
		config.Before, config.Routes = bufferFilter, buildDirectResponseRoute()
	}
	if c.idle != "" {
		config.Processor = start(inProcessor, c.idle)
	}
	if strings.Contains(c.env, "COLLECTOR") {
		config.Env = strings.Fields(strings.ReplaceAll(c.env, "COLLECTOR", "http://"+start(inOther, "collector")))
	}
	r.gateway = harness.Start(l.t, config)
	r.addr = netip.MustParseAddrPort(r.gateway.Addr)
	r.pids[inEnvoy] = []int{r.gateway.Envoy.Pid()}
	if r.gateway.Processor != nil {
		r.pids[inProcessor] = []int{r.gateway.Processor.Pid()}
	}
	if c.isIdemgate() && c.store != nil {
		testutil.WaitUntil(l.t, c.name+" to reach its store", func() bool {
			status, _, _ := harness.Get("http://" + r.gateway.Admin + "/readyz?strict")
			return status == http.StatusOK
		})
	}
	l.deployments[c] = r
	return r
}

const bufferFilter = `[{name: buffer, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.buffer.v3.Buffer, max_request_bytes: 2097152}}]`

// buildDirectResponseRoute returns a route that responds with the receipt for the request's key.
func buildDirectResponseRoute() string {
	receipt := load.NewReceipt(load.ReceiptBytes).Append(nil, []byte("%REQ(idempotency-key)%"))
	return fmt.Sprintf("[{match: {prefix: /}, direct_response: {status: 201, body_format: {text_format_source: {inline_string: %q}}}}]", receipt)
}

func (l *runner) startHelper(kind string, args ...string) (addr string, pid int) {
	addr = testserver.FreeAddr(l.t)
	cmd := exec.Command(l.helper, append([]string{kind, addr}, args...)...)
	if library, onNode := strings.CutPrefix(kind, "node:"); onNode {
		_, port, _ := net.SplitHostPort(addr)
		cmd = exec.Command("node", append([]string{"node/service.js", library, port}, args...)...)
		cmd.Env = []string{"NODE_ENV=production"}
	}
	process := testserver.Run(l.t, cmd)
	process.WaitUntilReady(kind+" to listen", func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
	return addr, process.Pid()
}

// readExecutionCount returns the number of requests that reached the upstream's handler.
func (r *deployment) readExecutionCount() int {
	_, body, err := harness.Get(fmt.Sprintf("http://%s/count", r.upstreamAddr))
	testutil.Must(r.t, err)
	count, err := strconv.Atoi(body)
	testutil.Must(r.t, err)
	return count
}

// readMetric returns one of idemgate's metrics. ok is false if the variant does not run idemgate.
func (r *deployment) readMetric(name string, labels ...string) (value float64, ok bool) {
	if !r.isIdemgate() {
		return 0, false
	}
	return r.gateway.Metrics(r.t).Sum(name, labels...), true
}
