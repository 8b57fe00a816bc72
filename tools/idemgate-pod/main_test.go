package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestErrorsNameTheCause(t *testing.T) {
	live := filepath.Join(t.TempDir(), "settings.json")
	if err := os.WriteFile(live, []byte(`{"namespace": "a", "store": {"url": "redis://one"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for expected, args := range map[string][]string{
		"usage":             {"copy"},
		"drain-timeout":     {"agent", "--drain-timeout=soon"},
		"libidemgate.so":    {"copy", t.TempDir()},
		"namespace changes": {"compare-settings", live, "b", "redis://one"},
		"store.url changes": {"compare-settings", live, "a", "redis://two"},
	} {
		if err := run(args); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %q", args, err, expected)
		}
	}
	for _, path := range []string{live, live + ".absent"} {
		if err := compareSettings(path, "a", "redis://one"); err != nil {
			t.Errorf("%s: %v", path, err)
		}
	}
}
