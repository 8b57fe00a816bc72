package testutil

import (
	"os"
	"path/filepath"
	"testing"
)

// Secret is the content of SecretsFile. It is the same in all tests, so that their processes share records and hashes.
const Secret = "a-secret-for-tests-0123456789"

// SecretsFile returns the path of a new file for store.secretsFile.
func SecretsFile(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "seal")
	Must(t, os.WriteFile(path, []byte(Secret+"\n"), 0o600))
	return path
}
