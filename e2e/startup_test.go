package e2e

import (
	"fmt"
	"net"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// expectExit checks that p exits without a signal, with the status that expectSuccess implies, and that its output
// contains all substrings.
func expectExit(t *testing.T, p *testserver.Process, expectSuccess bool, substrings ...string) {
	t.Helper()
	select {
	case <-p.Exited():
	case <-time.After(testutil.WaitTimeout):
		t.Fatalf("%v is still running", p)
	}
	if err := p.Err(); (err == nil) != expectSuccess || err != nil && strings.Contains(err.Error(), "signal") {
		t.Errorf("%v ended with: %v", p, err)
	}
	for _, substring := range substrings {
		if !strings.Contains(p.Output(), substring) {
			t.Errorf("the output does not contain %q", substring)
		}
	}
}

func TestOldEnvoyRejectsModule(t *testing.T) {
	t.Parallel()
	_, envoy := harness.Launch(t, harness.Config{Version: harness.OldestExtProc, Service: testserver.FreeAddr(t), Policy: buildPolicy(t, "api")})
	expectExit(t, envoy, false, "idemgate", "1.39", "lacks the symbol envoy_dynamic_module_callback_")
}

func TestBadSettingsStopTheModuleFromLoading(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name       string
		config     harness.Config
		substrings []string
	}{
		{"a misspelt field in a policy", harness.Config{Policy: buildPolicy(t, "api", "retenshun: 1h")}, []string{"policy.yaml:4", "retenshun"}},
		{"a token as the scope", harness.Config{Policy: buildPolicy(t, "api", "scope: [{header: Authorization}]")}, []string{"credential"}},
		{"no policy file", harness.Config{PolicyPath: "no/such/directory"}, []string{"no/such/directory"}},
		{"a misspelt setting", harness.Config{Settings: "relais: x"}, []string{"relais"}},
		{"an unknown store", harness.Config{Store: "mysql://127.0.0.1"}, []string{"store.url", "postgres://"}},
		{"a relay without its form", harness.Config{Settings: "relay: http://127.0.0.1:8080"}, []string{"listener:", "service:", "cluster:"}},
		{"a shared store without a secret", harness.Config{Store: "redis://127.0.0.1:1", Settings: "store: {secretsFile: null}"}, []string{"store.secretsFile"}},
		{"no secrets file", harness.Config{Settings: "store: {secretsFile: no/such/secrets}"}, []string{"no/such/secrets"}},
	} {
		c.config.Service = testserver.FreeAddr(t)
		if c.config.Policy == "" {
			c.config.Policy = buildPolicy(t, "api")
		}
		for _, mode := range []string{"serve", "validate"} {
			t.Run(c.name+"/"+mode, func(t *testing.T) {
				_, envoy := harness.Launch(t, c.config, "--mode", mode)
				expectExit(t, envoy, false, c.substrings...)
			})
		}
	}
}

// Validation often runs while another Envoy has the ports bound, or where the store is unreachable.
func TestValidationOpensNoSocket(t *testing.T) {
	t.Parallel()
	for _, version := range []harness.Version{harness.Latest, harness.OldestModule} {
		occupied, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		testutil.Must(t, err)
		defer occupied.Close()
		addr := occupied.Addr().String()
		_, envoy := harness.Launch(t, harness.Config{
			Version: version, Service: addr, Relay: harness.RelayToService, Policy: buildPolicy(t, "api"),
			Store: "redis://" + addr, Settings: "admin: " + addr,
		}, "--mode", "validate")
		expectExit(t, envoy, true, "OK")

		testutil.Must(t, occupied.SetDeadline(time.Now().Add(observationWindow)))
		if conn, err := occupied.Accept(); err == nil {
			conn.Close()
			t.Error("validation opened a connection")
		}
	}
}

func TestGOMAXPROCSCoversWorkers(t *testing.T) {
	t.Parallel()
	workers := runtime.NumCPU() + 1
	for setting, raised := range map[string]bool{"": true, "2": false} {
		g := harness.Start(t, harness.Config{
			Service: testserver.FreeAddr(t), Policy: buildPolicy(t, "api"), Workers: workers, Env: []string{"GOMAXPROCS=" + setting},
		})
		g.Envoy.Stop()
		if got := strings.Contains(g.Envoy.Output(), fmt.Sprint("GOMAXPROCS=", workers+2)); got != raised {
			t.Errorf("with GOMAXPROCS=%s, raised is %v", setting, got)
		}
	}
}

func TestStoreMayBeDownAtStart(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.store.Kill()
		env.a = env.startGateway(t, harness.Config{})
		sc := env.newScenario(t, "api", variants[1])
		sc.expectRejection(sc.sendRequest(env.a), "StoreUnavailable")
		sc.expectExecutionCount(0)
		sc.withNewKey().sendFirstAttempt(env.a, withMethod("PUT"))

		env.store.Start()
		env.waitForStore(t, env.a, "api")
		sc.sendFirstAttempt(env.a)
	})
}
