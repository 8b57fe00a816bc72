package harness

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// Server is a process that can be started again on the same ports.
type Server struct {
	*testserver.Process

	t       testing.TB
	command func() *exec.Cmd
	ready   func() error
}

// Start starts the server, which must not be running, and waits until it serves.
func (s *Server) Start() {
	s.t.Helper()
	s.Process = testserver.Run(s.t, s.command())
	s.WaitUntilReady("it to serve", s.ready)
}

// Running reports whether the process has not ended.
func (s *Server) Running() bool {
	select {
	case <-s.Exited():
		return false
	default:
		return true
	}
}

// Serve starts "idemgate serve" on host:port, from the top of the checkout.
func Serve(t testing.TB, settingsPath, addr string, env []string, args ...string) *Server {
	t.Helper()
	program := CLI(t)
	args = slices.Concat([]string{"serve", "--config", settingsPath, "--listen", addr}, args)
	s := &Server{
		t:       t,
		command: func() *exec.Cmd { return command(program, args, env) },
		ready:   func() error { return accepts(addr) },
	}
	s.Start()
	return s
}

// Envoy is a running Envoy.
type Envoy struct {
	Server
	// Admin is the host:port of Envoy's own admin listener.
	Admin string
}

// Metrics reads Envoy's own statistics.
func (e *Envoy) Metrics(t testing.TB) Metrics {
	t.Helper()
	return Scrape(t, "http://"+e.Admin+"/stats/prometheus?usedonly")
}

// launch is what it takes to run an Envoy.
type launch struct {
	version      Version
	path         string
	args, env    []string
	workers      int
	needsLibrary bool
}

func (l launch) command(t testing.TB, args ...string) func() *exec.Cmd {
	t.Helper()
	program := testutil.ToolPath(t, string(cmp.Or(l.version, Latest)))
	args = append(slices.Concat(l.args, args), "--config-path", l.path, "--concurrency", strconv.Itoa(cmp.Or(l.workers, 1)), "--disable-hot-restart",
		"--log-level", "warn", "--component-log-level", "dynamic_modules:info", "--file-flush-interval-msec", "50")
	env := l.env
	if l.needsLibrary {
		env = append([]string{"ENVOY_DYNAMIC_MODULES_SEARCH_PATH=" + filepath.Dir(Library(t))}, env...)
	}
	return func() *exec.Cmd { return command(program, args, env) }
}

// start returns once Envoy is ready and accepts connections on all of addrs.
func (l launch) start(t testing.TB, addrs ...string) *Envoy {
	t.Helper()
	e := &Envoy{Admin: testserver.FreeAddr(t)}
	e.t = t
	e.command = l.command(t, "--config-yaml", "admin: {address: "+address(e.Admin)+"}")
	e.ready = func() error {
		if status, body, err := Get("http://" + e.Admin + "/ready"); status != http.StatusOK {
			return cmp.Or(err, fmt.Errorf("its state is %s", body))
		}
		return accepts(addrs...)
	}
	e.Start()
	return e
}

func command(program string, args, env []string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	// A developer's own exporter or store must not get a test's traffic.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "OTEL_") || strings.HasPrefix(entry, "IDEMGATE_")
	})
	cmd.Dir, cmd.Env = testutil.Root(), append(inherited, env...)
	return cmd
}

func accepts(addrs ...string) error {
	for _, addr := range addrs {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		conn.Close()
	}
	return nil
}
