package harness

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/idemgate/idemgate/internal/doctor"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// Gateway is one Envoy with its idemgate.
type Gateway struct {
	// Addr and TLSAddr are Envoy's listeners, Admin is idemgate's admin listener, and
	// ProcessorAddr is the ext_proc server's. Each is host:port.
	Addr, TLSAddr, Admin, ProcessorAddr string
	// PolicyPath is reloaded on change. SettingsPath suits "idemgate record --config".
	PolicyPath, SettingsPath string

	Envoy *Envoy
	// Processor is "idemgate serve", or nil.
	Processor *Server

	relayAddr string
	// scraping keeps tests that share the gateway within the admin port's limit on scrapes at once.
	scraping sync.Mutex
}

// Start runs a gateway until the end of the test.
func Start(t testing.TB, c Config) *Gateway {
	t.Helper()
	g, envoy := prepare(t, c)
	if c.Host == ExtProc && c.Processor == "" {
		g.Processor = Serve(t, g.SettingsPath, g.ProcessorAddr, c.Env)
	}
	g.Envoy = envoy.start(t, g.Addr)
	return g
}

// Launch runs Envoy alone with further arguments and waits for nothing, to test how it starts or fails to.
func Launch(t testing.TB, c Config, args ...string) (*Gateway, *testserver.Process) {
	t.Helper()
	g, envoy := prepare(t, c)
	return g, testserver.Run(t, envoy.command(t, args...)())
}

// Diagnose returns what "idemgate doctor" finds in the configuration, without starting it.
func Diagnose(t testing.TB, c Config) []doctor.Finding {
	t.Helper()
	g, envoy := prepare(t, c)
	findings, err := doctor.Check([]byte(ReadFile(t, envoy.path)), doctor.Options{ProcessorSettings: []byte(ReadFile(t, g.SettingsPath))})
	testutil.Must(t, err)
	return findings
}

// prepare picks the addresses and writes the files.
func prepare(t testing.TB, c Config) (*Gateway, launch) {
	t.Helper()
	c.Host = cmp.Or(c.Host, Module)
	dir := t.TempDir()
	g := &Gateway{Addr: cmp.Or(c.Addr, testserver.FreeAddr(t)), Admin: testserver.FreeAddr(t), PolicyPath: c.PolicyPath}
	if c.PolicyPath == "" {
		g.PolicyPath = WriteFile(t, filepath.Join(dir, "policies", "policy.yaml"), c.Policy)
	}
	if c.TLS != nil {
		g.TLSAddr = testserver.FreeAddr(t)
	}
	if c.Host == ExtProc {
		g.ProcessorAddr = cmp.Or(c.Processor, testserver.FreeAddr(t))
	}
	switch c.Relay {
	case RelayToListener:
		g.relayAddr = testserver.FreeAddr(t)
	case RelayToSocket:
		g.relayAddr = socketPath(t)
	}
	g.SettingsPath = WriteFile(t, filepath.Join(dir, "settings.json"), g.settings(t, c))
	path := WriteFile(t, filepath.Join(dir, "envoy.json"), g.bootstrap(t, c))
	envoy := launch{version: c.Version, path: path, env: c.Env, workers: c.Workers, needsLibrary: c.Host == Module}
	if c.LDS {
		envoy.args = []string{"--drain-time-s", "0"}
	}
	return g, envoy
}

// Update gives the listeners of c, with the module's settings, to an Envoy that was started with LDS. It does not wait.
func (g *Gateway) Update(t testing.TB, c Config) {
	t.Helper()
	c.Host, c.LDS = cmp.Or(c.Host, Module), true
	WriteFile(t, g.SettingsPath, g.settings(t, c))
	g.bootstrap(t, c)
}

func socketPath(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "idemgate") //nolint:usetesting // A socket's path is limited to 108 bytes.
	testutil.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "relay.sock")
}

// Filter returns the process in which idemgate runs.
func (g *Gateway) Filter() *Server {
	if g.Processor != nil {
		return g.Processor
	}
	return &g.Envoy.Server
}

// Metrics reads idemgate's metrics.
func (g *Gateway) Metrics(t testing.TB) Metrics {
	t.Helper()
	g.scraping.Lock()
	defer g.scraping.Unlock()
	return Scrape(t, "http://"+g.Admin+"/metrics")
}

// WaitUntilIdle waits until idemgate has no open exchange and no reserved memory.
func (g *Gateway) WaitUntilIdle(t *testing.T) {
	t.Helper()
	testutil.WaitUntilSuccess(t, "the filter to release all exchanges and memory", func() error {
		metrics := g.Metrics(t)
		open, reserved := metrics.Gauge(t, "idemgate_open_exchanges"), metrics.Gauge(t, "idemgate_memory_bytes")
		if open != 0 || reserved != 0 {
			return fmt.Errorf("%v exchanges are open and %v bytes are reserved", open, reserved)
		}
		return nil
	})
}
