package telemetry_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// hotRestartBootstrap takes the path of a listener file and the clusters.
const hotRestartBootstrap = `
node: {id: test, cluster: test}
dynamic_resources: {lds_config: {path_config_source: {path: %q}}}
static_resources:
  clusters: %s
`

func TestHotRestartWithAdminAddress(t *testing.T) {
	t.Parallel()
	r, directory := newFixture(t), t.TempDir()
	g := &harness.Gateway{Addr: testserver.FreeAddr(t), Admin: testserver.FreeAddr(t)}
	policy := harness.WriteFile(t, filepath.Join(directory, "policy.yaml"), newPolicy("key: required"))
	_, port, _ := strings.Cut(g.Addr, ":")
	// The harness disables hot restart, so this test runs Envoy directly. The namespace identifies the process.
	startEnvoy := func(namespace string, args ...string) *testserver.Process {
		settings := fmt.Sprintf("{namespace: %s, policies: %q, admin: %q, store: {url: 'memory://'}}", namespace, policy, g.Admin)
		listeners := harness.WriteFile(t, filepath.Join(directory, namespace+".yaml"), "resources: "+fmt.Sprintf(listenerResource, "public", port, settings))
		clusters := strings.ReplaceAll(harness.Cluster("service", r.service.Addr, harness.HTTP1), "\n", "\n    ")
		cmd := exec.Command(testutil.ToolPath(t, string(harness.Latest)), append(args,
			"--config-yaml", fmt.Sprintf(hotRestartBootstrap, listeners, clusters), "--concurrency", "1", "--drain-time-s", "1")...)
		cmd.Env = []string{"ENVOY_DYNAMIC_MODULES_SEARCH_PATH=" + filepath.Dir(harness.Library(t))}
		return testserver.Run(t, cmd)
	}
	waitForWorkers := func(envoy *testserver.Process) {
		envoy.WaitUntilReady("its workers to start", func() error {
			if !strings.Contains(envoy.Output(), "starting workers") || !isListening(g.Addr) {
				return errors.New("the listener is not active")
			}
			return nil
		})
	}

	baseIDPath := filepath.Join(directory, "base-id")
	parent := startEnvoy("parent", "--use-dynamic-base-id", "--base-id-path", baseIDPath)
	waitForWorkers(parent)
	baseID := strings.TrimSpace(harness.ReadFile(t, baseIDPath))
	// Envoy does not unlink its shared memory, whose name contains ten times the base id.
	t.Cleanup(func() { os.Remove("/dev/shm/envoy_shared_memory_" + baseID + "0") })
	waitForMetric(t, g.Admin, 1, "idemgate_policy_valid", "gate=parent")

	child := startEnvoy("child", "--base-id", baseID, "--restart-epoch", "1", "--parent-shutdown-time-s", "2")
	waitForWorkers(child)
	testutil.WaitUntil(t, "the new process to bind the admin address", func() bool {
		_, page, _ := harness.Get("http://" + g.Admin + "/policies")
		return strings.Contains(page, `"child"`)
	})
	if !strings.Contains(child.Output(), "the admin address is in use") {
		t.Errorf("the new process did not find the address in use:\n%s", child.Output())
	}
	r.send(g, newPayment("k", 1), http.StatusCreated)
	waitForMetric(t, g.Admin, 1, "idemgate_requests_total", "gate=child", "outcome=miss")
}
