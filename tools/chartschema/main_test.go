package main

import (
	"bytes"
	"os"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

func TestSchemasAreCurrent(t *testing.T) {
	files, err := generateSchemas(testutil.Root())
	if err != nil {
		t.Fatal(err)
	}
	if len(files) != 2 {
		t.Fatalf("generated %d schemas for two charts", len(files))
	}
	for path, expected := range files {
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, expected) {
			t.Errorf("%s is out of date (read error: %v): run `make schemas`", path, err)
		}
	}
}
