//go:build cluster

package cluster

import "testing"

// testUpgrade installs release 0.1.0 with its defaults, and follows docs/upgrades.md under load.
func testUpgrade(t *testing.T, n *node) {
	runCommand(t, "ctr", "--namespace=k8s.io", "images", "import", "--base-name=docker.io/library/idemgate-released", "/inputs/released/idemgate.tar")
	ns := n.createNamespace(t, "upgrade")
	ns.kubectl("create", "secret", "generic", "idemgate-store", "--from-literal=password=a-password")
	values := "--set=idemgate.drainSeconds=30," + route + "timeout=20s," + route + "mode=enforce,idemgate.store.url=" +
		ns.installPlatform("/inputs/released/charts/idemgate")
	ns.helm("install", "upgrade", "/inputs/released/examples/chart", values, "--set=idemgate.image.repository=idemgate-released")
	old := ns.waitForPods("app=upgrade", 2)
	load := n.startLoad(t, ns.waitForService("upgrade"), true)
	load.waitForKeys(100)

	ns.kubectl("patch", "secret", "idemgate-store", "--patch", `{"stringData": {"seal": "a-secret-that-the-upgrade-adds"}}`)
	oldStore := ns.listPods(storeSelector)
	ns.helm("upgrade", "idemgate", platformChart, "--reset-then-reuse-values")
	ns.waitForPods(storeSelector, 1, oldStore...)
	load.waitForKeys(20)
	ns.helm("upgrade", "upgrade", exampleChart, "--reset-then-reuse-values", "--set=idemgate.image.repository=idemgate")
	ns.waitForPods("app=upgrade", 2, old...)
	load.stop()
}
