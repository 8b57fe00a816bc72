// Command mutation checks that the simulation detects defects in the product. It builds the simulation once per mutation
// with an overlay, so no source file changes. Run it from the repository root. An optional argument selects the
// mutations whose name contains it.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var violationPattern = regexp.MustCompile(`seed \d+ violates "[^"]*"`)

func main() {
	nameFilter, runCount, detectedCount := strings.Join(os.Args[1:], " "), 0, 0
	for _, m := range mutations {
		if !strings.Contains(m.name, nameFilter) {
			continue
		}
		runCount++
		result, err := m.runSimulation()
		if err != nil {
			result = "FAILED: " + err.Error()
		} else {
			detectedCount++
		}
		fmt.Printf("%-45s %s\n", m.name, result)
	}
	fmt.Printf("detected %d of %d\n", detectedCount, runCount)
	if runCount == 0 || detectedCount < runCount {
		os.Exit(1)
	}
}

func (m mutation) runSimulation() (result string, err error) {
	directory, err := os.MkdirTemp("", "mutation")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(directory)
	overlay, err := m.writeOverlay(directory)
	if err != nil {
		return "", err
	}
	output, err := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-run", "^TestInvariants$", "./internal/simulation").CombinedOutput()
	if err == nil {
		return "", errors.New("no schedule detected the mutation")
	}
	if found := violationPattern.Find(output); found != nil {
		return string(found), nil
	}
	return "", fmt.Errorf("the simulation failed without a violation:\n%s", output)
}

func (m mutation) writeOverlay(directory string) (path string, err error) {
	mutated, err := m.applyTo(".")
	if err != nil {
		return "", err
	}
	mutatedPath, path := filepath.Join(directory, "changed.go"), filepath.Join(directory, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {m.file: mutatedPath}})
	return path, errors.Join(err,
		os.WriteFile(mutatedPath, []byte(mutated), 0o600),
		os.WriteFile(path, overlay, 0o600))
}

// applyTo returns the mutated source of m.file in the repository at root.
func (m mutation) applyTo(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return "", err
	}
	if count := strings.Count(string(source), m.old); count != 1 {
		return "", fmt.Errorf("%s contains %q %d times, expected once; update internal/simulation/mutation/mutations.go", m.file, m.old, count)
	}
	return strings.Replace(string(source), m.old, m.new, 1), nil
}
