//go:build cluster

package cluster

import (
	"testing"
	"time"
)

const (
	platformChart = "/inputs/current/charts/idemgate"
	exampleChart  = "/inputs/current/examples/chart"
	route         = "idemgate.policy.routes.create-payment."
	storeSelector = "statefulset.kubernetes.io/pod-name=idemgate-valkey-0"
)

// TestNode logs how long operations take, and asserts only their results and their order.
func TestNode(t *testing.T) {
	start := time.Now()
	n := startNode(t)
	t.Logf("the node was ready after %v", time.Since(start).Round(time.Second))
	t.Run("sidecar", func(t *testing.T) { testSidecar(t, n) })
	t.Run("upgrade", func(t *testing.T) { testUpgrade(t, n) })
	t.Run("tutorial", func(t *testing.T) { testTutorial(t, n) })
	t.Run("controller", func(t *testing.T) { testController(t, n) })
}

// installPlatform returns the URL of the bundled store.
func (ns *namespace) installPlatform(chart string, args ...string) (storeURL string) {
	createVolume(ns.t)
	ns.helm(append([]string{"install", "idemgate", chart}, args...)...)
	ns.waitForPods(storeSelector, 1)
	return "redis://idemgate-valkey." + ns.name + ".svc:6379"
}
