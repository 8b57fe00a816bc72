// Idemgate-pod runs the charts' pod lifecycle tasks inside images that have no shell.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const usage = `usage:
  idemgate-pod copy DIR                             copy the module into DIR
  idemgate-pod agent FLAGS                          serve the pod's readiness probe and preStop hooks
  idemgate-pod begin-drain FILE                     start the drain of the agent whose --drain-file is FILE
  idemgate-pod compare-settings FILE NAMESPACE URL  fail if the settings in FILE have another namespace or store URL`

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "idemgate-pod:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == "copy":
		// The path as invoked, which is in the image's top directory.
		return copyModule(filepath.Dir(os.Args[0]), args[1])
	case len(args) > 1 && args[0] == "agent":
		return runAgent(args[1:])
	case len(args) == 2 && args[0] == "begin-drain":
		return replaceFile(args[1], []byte(drainingPressure))
	case len(args) == 4 && args[0] == "compare-settings":
		return compareSettings(args[1], args[2], args[3])
	}
	return errors.New(usage)
}

func copyModule(sourceDir, targetDir string) error {
	content, err := os.ReadFile(filepath.Join(sourceDir, "libidemgate.so"))
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(targetDir, "libidemgate.so"), content)
}

// replaceFile uses an atomic rename: Envoy may have mapped the old file, and it detects a change only by a rename.
func replaceFile(path string, content []byte) error {
	if err := os.WriteFile(path+".new", content, 0o755); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
