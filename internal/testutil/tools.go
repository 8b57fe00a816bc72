package testutil

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Root returns the root directory of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Dir(filepath.Dir(filepath.Dir(file)))
}

// PublicData returns the named directory of public test data beside the checkout, if it is there.
func PublicData(name string) (dir string, present bool) {
	dir = filepath.Join(filepath.Dir(Root()), "shared", "data", name)
	_, err := os.Stat(dir)
	return dir, err == nil
}

var (
	mu    sync.Mutex
	paths = map[string]string{}
)

// ToolPath returns a program listed in scripts/tools.txt, installing it if necessary, or fails the test.
func ToolPath(t testing.TB, name string) string {
	t.Helper()
	path, err := findTool(name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func findTool(name string) (string, error) {
	mu.Lock()
	defer mu.Unlock()
	if path, ok := paths[name]; ok {
		return path, nil
	}
	var stderr bytes.Buffer
	cmd := exec.Command(filepath.Join(Root(), "scripts", "tool"), name)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("finding %s: %w\n%s", name, err, &stderr)
	}
	paths[name] = strings.TrimSpace(string(out))
	return paths[name], nil
}
