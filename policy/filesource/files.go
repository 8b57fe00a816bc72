package filesource

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

// dataLink is the link that the kubelet swaps to update a ConfigMap volume.
const dataLink = "..data"

// file is a snapshot of a policy file.
type file struct {
	name string
	data []byte
	info fs.FileInfo
	// projected is set for a file in a ConfigMap volume, which the kubelet replaces atomically.
	projected bool
	// overwritten is set if the reloader observed the file being written under its final name.
	overwritten bool
}

// findFile searches files, which are sorted by name.
func findFile(files []file, name string) *file {
	if i, found := slices.BinarySearchFunc(files, name, func(f file, name string) int { return strings.Compare(f.name, name) }); found {
		return &files[i]
	}
	return nil
}

func sameContent(a, b []file) bool {
	return slices.EqualFunc(a, b, func(a, b file) bool { return a.name == b.name && bytes.Equal(a.data, b.data) })
}

// readFiles reads the file or directory at path, in the order of the names.
func readFiles(path string) ([]file, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		f, err := readFile(path, path)
		return []file{f}, err
	}
	// The kubelet deletes the old version after a swap, so a read that overlaps a swap may miss files.
	for range 5 {
		version := projectedDirectory(path)
		files, err := readDirectory(path, version)
		if projectedDirectory(path) == version {
			return files, err
		}
	}
	return nil, fmt.Errorf("%s: keeps changing while it is read", path)
}

// projectedDirectory returns the directory of the current version of a ConfigMap volume, or "" if dir is not one.
func projectedDirectory(dir string) string {
	target, err := os.Readlink(filepath.Join(dir, dataLink))
	if err != nil || filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(dir, target)
}

func readDirectory(dir, version string) ([]file, error) {
	names, err := policyNames(dir)
	if err != nil {
		return nil, err
	}
	var projected []string
	if version != "" {
		// The visible links are updated after the swap, so the listing of the version directory is authoritative.
		if projected, err = policyNames(version); err != nil {
			return nil, err
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			target, _ := os.Readlink(filepath.Join(dir, name))
			return target == filepath.Join(dataLink, name)
		})
		names = slices.Compact(slices.Sorted(slices.Values(append(names, projected...))))
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%s: holds no .yaml, .yml or .json file (subdirectories are not searched)", dir)
	}
	files, size := make([]file, len(names)), 0
	for i, name := range names {
		from := dir
		if _, found := slices.BinarySearch(projected, name); found {
			from = version
		}
		if err := checkRegular(filepath.Join(from, name)); err != nil {
			return nil, err
		}
		if files[i], err = readFile(filepath.Join(dir, name), filepath.Join(from, name)); err != nil {
			return nil, err
		}
		files[i].projected = from == version
		if size += len(files[i].data); size > strict.MaxSize {
			return nil, fmt.Errorf("%s: the files together are %w", dir, strict.ErrTooLarge)
		}
	}
	return files, nil
}

func policyNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		switch name := entry.Name(); strings.ToLower(filepath.Ext(name)) {
		case ".yaml", ".yml", ".json":
			if name[0] != '.' && !entry.IsDir() {
				names = append(names, name)
			}
		}
	}
	return names, err
}

// checkRegular rejects a pipe or a device, since reading one could block indefinitely.
func checkRegular(path string) error {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() && !info.IsDir() {
		return fmt.Errorf("%s: not a regular file", path)
	}
	return err
}

func readFile(name, path string) (file, error) {
	f := file{name: name}
	opened, err := os.Open(path)
	if err != nil {
		return f, err
	}
	defer opened.Close()
	if f.info, err = opened.Stat(); err != nil {
		return f, err
	}
	f.data, err = strict.ReadAll(name, opened)
	return f, err
}
