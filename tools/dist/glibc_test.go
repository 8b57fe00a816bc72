package main

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckLibrary(t *testing.T) {
	// getrandom was added in glibc 2.25.
	const source = "#include <sys/random.h>\nlong f(char *b) { return getrandom(b, 1, 0); }"
	for _, c := range []struct {
		name, expected string
		minor          int
		flags          []string
	}{
		{name: "the minimum version", minor: 25},
		{name: "a newer symbol", minor: 24, expected: "needs glibc 2.25"},
		{name: "another library", minor: 35, flags: []string{"-Wl,--no-as-needed", "-lgcc_s"}, expected: "needs libgcc_s"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "lib.so")
			cc := exec.Command("cc", append([]string{"-shared", "-fPIC", "-o", path, "-x", "c", "-"}, c.flags...)...)
			cc.Stdin = strings.NewReader(source)
			if out, err := cc.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			err := checkLibrary(path, c.minor)
			if (err == nil) != (c.expected == "") || err != nil && !strings.Contains(err.Error(), c.expected) {
				t.Errorf("got %v, expected %q", err, c.expected)
			}
		})
	}
}
