//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const sidecarSelector = "app=sidecar"

// sidecarRelease is the example chart with its default images, which must resolve to the imported archives.
type sidecarRelease struct {
	namespace
	addr string
}

func testSidecar(t *testing.T, n *node) {
	ns := n.createNamespace(t, "sidecar")
	ns.createStoreSecret()
	// A pod that waited for drainSeconds would exceed waitTimeout.
	ns.helm("install", "sidecar", exampleChart, "--set=idemgate.drainSeconds=3600,"+route+"mode=enforce",
		"--set=idemgate.store.url="+ns.installPlatform(platformChart))
	ns.waitForPods(sidecarSelector, 2)
	addr := ns.waitForService("sidecar")
	for _, c := range []struct {
		name string
		test func(sidecarRelease)
	}{
		{"image volume", sidecarRelease.testImageVolumeIsRejected},
		{"store restart", sidecarRelease.testStoreRestart},
		{"drain", sidecarRelease.testDrain},
		{"slow start", sidecarRelease.testSlowStart},
		{"liveness", sidecarRelease.testLivenessRestart},
	} {
		t.Run(c.name, func(t *testing.T) { c.test(sidecarRelease{namespace{n, t, ns.name}, addr}) })
	}
}

func (r sidecarRelease) testImageVolumeIsRejected() {
	output, err := r.tryHelm("upgrade", "sidecar", exampleChart, "--reuse-values", "--set=idemgate.delivery=imageVolume")
	if err == nil || !strings.Contains(output, "requires Kubernetes 1.35") {
		r.t.Errorf("expected the render to fail, got %v: %s", err, output)
	}
}

func (r sidecarRelease) testStoreRestart() {
	load := r.startLoad(r.t, r.addr, true)
	old := r.listPods(storeSelector)
	r.kubectl("delete", "pod", old[0].Metadata.Name, "--wait=false")
	start := time.Now()
	r.waitForPods(storeSelector, 1, old...)
	downtime, pods := time.Since(start), r.listPods(sidecarSelector)
	recovery := waitUntil(r.t, "every pod to accept a new key", func() error {
		for _, p := range pods {
			if result := sendPayment(r.t, p.Status.PodIP+":10000", newKey(), payment); result != executed {
				return errors.New(result)
			}
		}
		return nil
	})
	r.t.Logf("Valkey was ready after %v, and every pod accepted keys %v later", downtime.Round(10*time.Millisecond), recovery)
	load.stop()
}

// testDrain deletes a pod that has an idle connection, and attempts with and without a client.
func (r sidecarRelease) testDrain() {
	t, target := r.t, r.waitForPods(sidecarSelector, 2)[0]
	podAddr := target.Status.PodIP + ":10000"
	idle, err := net.Dial("tcp", podAddr)
	testutil.Must(t, err)
	defer idle.Close()
	testutil.Must(t, idle.SetDeadline(time.Now().Add(waitTimeout)))
	fmt.Fprint(idle, "GET / HTTP/1.1\r\nHost: payments\r\n\r\n")
	_, err = idle.Read(make([]byte, 1))
	testutil.Must(t, err)
	client, connectedKey, disconnectedKey := harness.NewClient(t, harness.HTTP1), newKey(), newKey()
	connectedHold, disconnectedHold := r.upstream.Hold(t, connectedKey), r.upstream.Hold(t, disconnectedKey)
	connected, disconnected := client.Start(t, podAddr, newPayment(connectedKey, payment)), client.Start(t, podAddr, newPayment(disconnectedKey, payment))
	connectedHold.Arrived(t)
	disconnectedHold.Arrived(t)
	disconnected.Disconnect()

	r.kubectl("delete", "pod", target.Metadata.Name, "--wait=false")
	start := time.Now()
	_, err = io.ReadAll(idle)
	testutil.Must(t, err)
	t.Logf("the idle connection closed after %v", time.Since(start).Round(10*time.Millisecond))
	waitUntil(t, "the listener to close", func() error {
		if conn, err := net.Dial("tcp", podAddr); err == nil {
			conn.Close()
			return errors.New("it accepts connections")
		}
		return nil
	})
	connectedHold.Release()
	if result := describeResult(connected.Result()); result != executed {
		t.Errorf("the attempt in flight got %s", result)
	}
	if result := sendPayment(t, r.addr, disconnectedKey, payment); result != "RequestInProgress" {
		t.Errorf("a retry during the drain got %s", result)
	}
	disconnectedHold.Release()
	t.Logf("the pod was removed %v after its last attempt", waitUntil(t, "the pod's removal", func() error {
		if slices.ContainsFunc(r.listPods(sidecarSelector), func(p pod) bool { return p.Metadata.UID == target.Metadata.UID }) {
			return errors.New("it exists")
		}
		return nil
	}))
	for _, key := range []string{connectedKey, disconnectedKey} {
		if result := sendPayment(t, r.addr, key, payment); result != replayed || r.upstream.Runs(key) != 1 {
			t.Errorf("a retry after the drain got %s, with %d runs", result, r.upstream.Runs(key))
		}
	}
}

// testSlowStart restarts the Deployment under load, while the first new service does not listen yet.
func (r sidecarRelease) testSlowStart() {
	old := r.waitForPods(sidecarSelector, 2)
	load, hold := r.startLoad(r.t, r.addr, true), r.upstream.Hold(r.t, "start/sidecar")
	r.kubectl("rollout", "restart", "deployment/sidecar")
	waitUntil(r.t, "the new pod's Envoy and service to run", func() error {
		if !slices.ContainsFunc(r.listPods(sidecarSelector), func(p pod) bool {
			return p.findContainer("idemgate").Ready && p.findContainer("service").Ready && !p.isReady()
		}) {
			return errors.New("no pod is unready with both running")
		}
		return nil
	})
	hold.Arrived(r.t)
	load.waitForKeys(40)
	hold.Release()
	r.waitForPods(sidecarSelector, 2, old...)
	for result, count := range load.stop() {
		// A loaded machine can exceed the store's timeout.
		if !slices.Contains([]string{executed, replayed, "StoreUnavailable", "RequestInProgress"}, result) {
			r.t.Errorf("%d requests got %s", count, result)
		}
	}
}

func (r sidecarRelease) testLivenessRestart() {
	old := r.waitForPods(sidecarSelector, 2)
	r.kubectl("patch", "deployment/sidecar", "--patch", fmt.Sprintf(`{"spec": {"replicas": 1, "template": {"spec": {"containers": [{"name": "service",
		"livenessProbe": {"httpGet": {"port": 10000, "httpHeaders": [{"name": %q, "value": "liveness"}]},
		"initialDelaySeconds": 5, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1}}]}}}}`, harness.LabelHeader))
	before := r.waitForPods(sidecarSelector, 1, old...)[0].findContainer("service").RestartCount
	r.upstream.On("liveness", r.upstream.Status(http.StatusInternalServerError), r.upstream.Status(http.StatusOK))
	r.t.Logf("the service restarted %v after its probe failed", waitUntil(r.t, "the service to restart", func() error {
		if r.listPods(sidecarSelector)[0].findContainer("service").RestartCount == before {
			return errors.New("its restart count is unchanged")
		}
		return nil
	}))
	r.waitForService("sidecar")
}
