package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

// scriptedPod serves the admin endpoints of a pod whose gauges reach zero at the given times.
type scriptedPod struct {
	start                        time.Time
	connectionsEnd, exchangesEnd time.Duration
	err                          error
	// postTimes has the time of the POST request for each path.
	postTimes map[string]time.Duration
}

func (p *scriptedPod) RoundTrip(r *http.Request) (*http.Response, error) {
	w, elapsed := httptest.NewRecorder(), time.Since(p.start)
	switch r.URL.Path {
	case "/stats":
		fmt.Fprintf(w, "http.service.downstream_cx_active: %d\n", max(0, p.connectionsEnd-elapsed))
	case "/metrics":
		fmt.Fprintf(w, "# TYPE idemgate_open_exchanges gauge\nidemgate_open_exchanges %d\n", max(0, p.exchangesEnd-elapsed))
	default:
		p.postTimes[r.URL.Path] = elapsed
	}
	if p.err != nil {
		return nil, p.err
	}
	return w.Result(), nil
}

func newTestAgent(t *testing.T, pod *scriptedPod) *agent {
	a := newAgent()
	pod.start, pod.postTimes = time.Now(), map[string]time.Duration{}
	a.client.Transport, a.metricsAddr, a.drainFile = pod, "filter.invalid", filepath.Join(t.TempDir(), "pressure")
	a.shutdownDelay, a.connectionTimeout, a.drainTimeout = 5*time.Second, 75*time.Second, 675*time.Second
	return a
}

// measureHook returns the duration of a preStop hook on the fake clock.
func measureHook(a *agent) time.Duration {
	start := time.Now()
	a.newHandler().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/drained", nil))
	return time.Since(start)
}

func TestHookEndsWithTheDrain(t *testing.T) {
	for name, c := range map[string]struct {
		pod      scriptedPod
		expected time.Duration
	}{
		"idle":                    {scriptedPod{}, 5 * time.Second},
		"request in flight":       {scriptedPod{connectionsEnd: 20 * time.Second}, 20 * time.Second},
		"endless stream":          {scriptedPod{connectionsEnd: time.Hour}, 75 * time.Second},
		"attempt without client":  {scriptedPod{exchangesEnd: 600 * time.Second}, 600 * time.Second},
		"endless attempt":         {scriptedPod{exchangesEnd: time.Hour}, 675 * time.Second},
		"Envoy is not running":    {scriptedPod{err: syscall.ECONNREFUSED}, 5 * time.Second},
		"gauges cannot be loaded": {scriptedPod{err: errors.New("timeout")}, 675 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			a := newTestAgent(t, &c.pod)
			a.sidecarAdminAddr = "envoy.invalid"
			testutil.Must(t, run([]string{"begin-drain", a.drainFile}))
			go a.drainOnRequest()
			if got, closed := measureHook(a), c.pod.postTimes["/drain_listeners"]; got != c.expected || closed != a.shutdownDelay {
				t.Errorf("%s: the listener closed at %v and the hook ended at %v, expected %v and %v", name, closed, got, a.shutdownDelay, c.expected)
			}
		})
	}
}

func TestHookEndsIfNoDrainBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if got := measureHook(newTestAgent(t, &scriptedPod{exchangesEnd: time.Hour})); got != beginTimeout {
			t.Errorf("the hook ended at %v, expected %v", got, beginTimeout)
		}
	})
}

func TestIstioProxyStopsAfterTheLastAttempt(t *testing.T) {
	for exchangesEnd, expected := range map[time.Duration]time.Duration{0: 75 * time.Second, 200 * time.Second: 200 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			pod := &scriptedPod{exchangesEnd: exchangesEnd}
			a := newTestAgent(t, pod)
			a.istioAdminAddr = "envoy.invalid"
			testutil.Must(t, run([]string{"begin-drain", a.drainFile}))
			a.drainOnRequest()
			if got := pod.postTimes["/quitquitquit"]; got != expected {
				t.Errorf("the proxy stopped at %v, expected %v", got, expected)
			}
		})
	}
}
