//go:build cluster

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

func tryCommand(program string, args ...string) (string, error) {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s %q: %w\n%s", program, args, err, output)
	}
	return string(output), err
}

func runCommand(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := tryCommand(program, args...)
	testutil.Must(t, err)
	return output
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	testutil.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testutil.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// writeManifest returns the path of a new YAML or JSON file.
func writeManifest(t *testing.T, format string, args ...any) string {
	t.Helper()
	text := strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ")
	return writeFile(t, filepath.Join(t.TempDir(), "manifest.yaml"), "---\n"+text)
}

// waitUntil polls until check returns nil, and returns how long that took. It fails the test after waitTimeout.
func waitUntil(t *testing.T, description string, check func() error) time.Duration {
	t.Helper()
	for start := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		err := check()
		elapsed := time.Since(start).Round(10 * time.Millisecond)
		if err == nil {
			return elapsed
		}
		if elapsed > waitTimeout {
			t.Fatalf("timed out after %v waiting for %s: %v", waitTimeout, description, err)
		}
	}
}
