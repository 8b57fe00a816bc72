//go:build clone

package dist

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// TestFreshClone runs what is committed, with nothing built and no tool installed.
func TestFreshClone(t *testing.T) {
	clone := t.TempDir()
	run(t, clone, "git", "clone", "--quiet", testutil.Root(), ".")

	// The example also uses the next three ports, and fails if one is in use.
	port := testserver.FreePort(t)
	cmd := exec.Command("make", "run", "PORT="+strconv.Itoa(port))
	cmd.Dir, cmd.SysProcAttr = clone, &syscall.SysProcAttr{Setpgid: true}
	process := testserver.Run(t, cmd)
	t.Cleanup(func() {
		// Like Ctrl-C, this signals every process that make started.
		_ = syscall.Kill(-process.Pid(), syscall.SIGINT)
		<-process.Exited()
	})
	// Building and installing can take many minutes.
	for !strings.Contains(process.Output(), "Envoy is listening") {
		select {
		case <-process.Exited():
			t.Fatalf("make run ended: %v", process.Err())
		case <-time.After(200 * time.Millisecond):
		}
	}
	assertReplay(t, process, "127.0.0.1:"+strconv.Itoa(port))
}
