package crd

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	files, err := Generate()
	testutil.Must(t, err)
	for name, expected := range files {
		actual, err := os.ReadFile(filepath.Join(testutil.Root(), "charts/idemgate/files/crds", name))
		if err != nil || !bytes.Equal(actual, expected) {
			t.Errorf("charts/idemgate/files/crds/%s is stale: run `make crds`", name)
		}
	}
}
