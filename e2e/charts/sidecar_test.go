package charts

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// runSidecar starts the parent chart's pod, enforcing with a store in memory.
func runSidecar(t *testing.T, s testEnvironment, more string) (*pod, container, *testserver.Process) {
	rendered := render(t, parentChart(t), s.values(t, "memory://"), writeValues(t, "idemgate: %s", more),
		"--set=replicas=1,idemgate.replicas=1,idemgate.store.secret.name=,"+route+"mode=enforce")
	p := newPod(t, getPodTemplate(t, rendered.find(t, "Deployment", "")))
	envoy, process := p.initialize(rendered)
	waitForPort(process, s.listener)
	return p, envoy, process
}

func (a action) formatURL() string {
	return fmt.Sprintf("http://127.0.0.1:%d%s", a.HTTPGet.Port, a.HTTPGet.Path)
}

func TestSidecarDrains(t *testing.T) {
	t.Parallel()
	s := newTestEnvironment(t)
	p, envoy, _ := runSidecar(t, s, "{drainSeconds: 600, shutdownDelaySeconds: 0}")
	agent, hook := p.findInitContainer(t, "idemgate-lifecycle"), p.Spec.Containers[0].Lifecycle.PreStop
	if envoy.Lifecycle.PreStop.HTTPGet != hook.HTTPGet || p.Spec.TerminationGracePeriodSeconds <= 1200 {
		t.Errorf("Envoy, the service and the pod must all outlive the drain: %+v", p.Spec)
	}
	testutil.WaitUntil(t, "the readiness probe", func() bool {
		status, _, _ := harness.Get(agent.ReadinessProbe.formatURL())
		return status == http.StatusOK
	})
	idle, err := net.Dial("tcp", s.listener)
	testutil.Must(t, err)
	defer idle.Close()
	testutil.Must(t, idle.SetDeadline(time.Now().Add(testutil.WaitTimeout)))
	fmt.Fprint(idle, "GET / HTTP/1.1\r\nHost: payments\r\n\r\n")
	testutil.WaitUntil(t, "the idle connection's request", func() bool { return s.service.Runs("") == 1 })
	connectedHold, disconnectedHold := s.service.Hold(t, "connected"), s.service.Hold(t, "disconnected")
	client := harness.NewClient(t, harness.HTTP1)
	connected := client.Start(t, s.listener, harness.Request{Key: "connected", Account: "a", Body: payment})
	disconnected := client.Start(t, s.listener, harness.Request{Key: "disconnected", Account: "a", Body: payment})
	connectedHold.Arrived(t)
	disconnectedHold.Arrived(t)
	disconnected.Disconnect()

	run(t, p.exec(agent, agent.Lifecycle.PreStop.Exec.Command))
	storedAtHookEnd := make(chan string, 1)
	go func() {
		if _, _, err := harness.Get(hook.formatURL()); err != nil {
			storedAtHookEnd <- err.Error()
			return
		}
		_, page, _ := harness.Get("http://" + s.metrics + "/metrics")
		storedAtHookEnd <- regexp.MustCompile(`(?m)^idemgate_attempts_total.*"stored".*$`).FindString(page)
	}()
	if _, err := io.ReadAll(idle); err != nil {
		t.Errorf("Envoy did not close the idle connection: %v", err)
	}
	testutil.WaitUntil(t, "Envoy to close its listener", func() bool {
		_, _, err := harness.Get("http://" + s.listener)
		return errors.Is(err, syscall.ECONNREFUSED)
	})
	connectedHold.Release()
	if response := connected.Wait(t); response.Status != http.StatusCreated {
		t.Errorf("the attempt in flight got %v", response)
	}
	testutil.WaitUntil(t, "the last connection to close", func() bool {
		return harness.Scrape(t, "http://"+s.admin+"/stats/prometheus").Sum("envoy_listener_downstream_cx_active") == 0
	})
	disconnectedHold.Release()
	if got := <-storedAtHookEnd; !strings.HasSuffix(got, " 2") {
		t.Errorf("expected 2 stored attempts when the hook ended, got %q", got)
	}
}

func TestSidecarLimitsConnections(t *testing.T) {
	t.Parallel()
	s := newTestEnvironment(t)
	runSidecar(t, s, "{sidecar: {maxConnections: 4}}")
	for range 5 {
		conn, err := net.Dial("tcp", s.listener)
		testutil.Must(t, err)
		t.Cleanup(func() { conn.Close() })
	}
	testutil.WaitUntil(t, "Envoy to reject a connection", func() bool {
		return harness.Scrape(t, "http://"+s.admin+"/stats/prometheus").Sum("envoy_listener_downstream_global_cx_overflow") > 0
	})
}

func TestSidecarRunsEarlierFiltersFirst(t *testing.T) {
	t.Parallel()
	s := newTestEnvironment(t)
	_, _, envoy := runSidecar(t, s, `{sidecar: {filters: [{name: caller, typed_config: {
		"@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua,
		default_source_code: {inline_string: "function envoy_on_request(r)\n  r:headers():replace(\"x-account-id\", '{{ set }}')\nend"}}}]}}`)
	client := harness.NewClient(t, harness.HTTP1)
	client.Send(t, s.listener, harness.Request{Key: "k", Body: payment})
	retry := client.Send(t, s.listener, harness.Request{Key: "k", Account: "forged", Path: "/v1/payments", Body: payment})
	if got := s.service.Last("k").Header.Get("X-Account-Id"); !retry.Replayed() || got != "{{ set }}" {
		t.Errorf("the service saw the caller %q, and the retry got %v", got, retry)
	}
	testutil.WaitUntil(t, "the access log", func() bool { return strings.Contains(envoy.Output(), "outcome=hit") })
}
