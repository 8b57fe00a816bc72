// Package harness runs idemgate the way users do: inside a real Envoy, in front of a service
// that counts how often each key reaches it.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

var (
	library = sync.OnceValues(func() (string, error) { return build("library", "libidemgate.so") })
	cli     = sync.OnceValues(func() (string, error) { return build("cli", "idemgate") })
)

// Library returns the path of libidemgate.so, built once per process.
func Library(t testing.TB) string {
	t.Helper()
	path, err := library()
	testutil.Must(t, err)
	return path
}

// CLI returns the path of the idemgate program, built once per process.
func CLI(t testing.TB) string {
	t.Helper()
	path, err := cli()
	testutil.Must(t, err)
	return path
}

// build makes one target and links the result into a folder of this process. The Go tool replaces
// a file rather than writing into it, so a later build by another process cannot change the link.
// IDEMGATE_E2E_BIN names a folder of files to test instead, such as those of a release.
func build(target, file string) (string, error) {
	if dir := os.Getenv("IDEMGATE_E2E_BIN"); dir != "" {
		return filepath.Abs(filepath.Join(dir, file))
	}
	builds := filepath.Join(testutil.Root(), ".cache", "e2e")
	own := filepath.Join(builds, strconv.Itoa(os.Getpid()))
	if err := os.MkdirAll(own, 0o755); err != nil {
		return "", err
	}
	lock, err := os.Create(filepath.Join(builds, target+".lock"))
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	removeOrphans(builds)

	if out, err := exec.Command("make", "-C", testutil.Root(), target).CombinedOutput(); err != nil {
		return "", fmt.Errorf("make %s: %w\n%s", target, err, out)
	}
	path := filepath.Join(own, file)
	os.Remove(path)
	return path, os.Link(filepath.Join(testutil.Root(), "bin", file), path)
}

// removeOrphans deletes the folders of processes that have ended.
func removeOrphans(builds string) {
	entries, _ := os.ReadDir(builds)
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			os.RemoveAll(filepath.Join(builds, entry.Name()))
		}
	}
}
