package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/idemgate/idemgate/internal/testutil"
)

// InstallPythonPackages installs the packages that the file requirements pins, in a directory named after its hash.
// It returns the directory, for PYTHONPATH.
func InstallPythonPackages(requirements string) (string, error) {
	pins, err := os.ReadFile(requirements)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(testutil.Root(), ".cache", "clients", fmt.Sprintf("python-%.6x", sha256.Sum256(pins)))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	partial := fmt.Sprint(dir, ".", os.Getpid())
	defer os.RemoveAll(partial)
	pip := exec.Command("python3", "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary", ":all:", "--target", partial, "-r", requirements)
	if out, err := pip.CombinedOutput(); err != nil {
		return "", fmt.Errorf("installing %s: %w\n%s", requirements, err, out)
	}
	// A concurrent run may have installed them first.
	if err := os.Rename(partial, dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}
