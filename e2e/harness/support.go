package harness

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

// WriteFile replaces a file in one step, so that a watcher never reads half of it, and returns path.
func WriteFile(t testing.TB, path, text string) string {
	t.Helper()
	dir, name := filepath.Split(path)
	draft := filepath.Join(dir, "."+name+".draft")
	testutil.Must(t, os.MkdirAll(dir, 0o755))
	testutil.Must(t, os.WriteFile(draft, []byte(text), 0o600))
	testutil.Must(t, os.Rename(draft, path))
	return path
}

// ReadFile returns a file's text, or fails the test.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.Must(t, err)
	return string(data)
}
