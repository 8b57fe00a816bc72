//go:build cluster

package cluster

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")

// testTutorial runs the commands of docs/tutorial.md, and leaves the platform installed.
func testTutorial(t *testing.T, n *node) {
	var script strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(harness.ReadFile(t, "/inputs/current/docs/tutorial.md"), -1) {
		script.WriteString(block[1])
	}
	createVolume(t)
	n.adoptNamespace(t, "shop")
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script.String())
	// After a failure, the background port-forward keeps the output open.
	cmd.Dir, cmd.WaitDelay = "/inputs/current", 10*time.Second
	output, err := cmd.CombinedOutput()
	writeFile(t, "/var/log/tutorial.log", string(output))
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	expected := regexp.MustCompile(`(?is)outcome="hit"[^\n]* 1\n.*Idempotent-Replayed: true.*HTTP/1.1 422.*FingerprintMismatch.*finished`)
	if observedRuns, enforcedRuns := n.upstream.Runs("order-1"), n.upstream.Runs("order-2"); observedRuns != 2 || enforcedRuns != 1 || !expected.Match(output) {
		t.Errorf("the observed key ran %d times and the enforced key %d times, expected 2 and 1, and output that matches %s:\n%s", observedRuns, enforcedRuns, expected, output)
	}
}
