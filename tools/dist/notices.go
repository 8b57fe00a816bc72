package main

import (
	"debug/buildinfo"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/module"
)

const (
	noticesName = "THIRD-PARTY-NOTICES"
	// productModule is a dependency of the controller's module.
	productModule = "github.com/idemgate/idemgate"
)

var noticeFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice)`)

// collectNotices concatenates the licences of Go and of every module linked into the programs.
func collectNotices(programs ...string) (file, error) {
	env, err := exec.Command("go", "env", "GOROOT", "GOMODCACHE").Output()
	if err != nil {
		return file{}, fmt.Errorf("go env: %w", err)
	}
	goroot, cache, _ := strings.Cut(strings.TrimSpace(string(env)), "\n")
	dirs := map[string]string{"Go": goroot}
	for _, program := range programs {
		info, err := buildinfo.ReadFile(program)
		if err != nil {
			return file{}, err
		}
		for _, dep := range info.Deps {
			if dep.Path == productModule {
				continue
			}
			// These cannot fail for a module that was built.
			path, _ := module.EscapePath(dep.Path)
			version, _ := module.EscapeVersion(dep.Version)
			dirs[dep.Path+" "+dep.Version] = filepath.Join(cache, path+"@"+version)
		}
	}

	var text []byte
	for _, name := range slices.Sorted(maps.Keys(dirs)) {
		entries, err := os.ReadDir(dirs[name])
		if err != nil {
			return file{}, err
		}
		text = fmt.Appendf(text, "==== %s ====\n\n", name)
		for _, entry := range entries {
			if entry.IsDir() || !noticeFile.MatchString(entry.Name()) {
				continue
			}
			notice, err := os.ReadFile(filepath.Join(dirs[name], entry.Name()))
			if err != nil {
				return file{}, err
			}
			text = fmt.Appendf(text, "%s\n", notice)
		}
	}
	return file{content: text}, nil
}
