package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"time"
)

type file struct {
	content    []byte
	executable bool
}

// tree maps slash-separated paths to files.
type tree map[string]file

// add reads the files that match each pattern in dir, recursively. A pattern without a match is an error.
func (t tree) add(dir string, patterns ...string) error {
	root := os.DirFS(dir)
	visit := func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, statErr := fs.Stat(root, name)
		content, readErr := fs.ReadFile(root, name)
		if err := errors.Join(statErr, readErr); err != nil {
			return err
		}
		t[name] = file{content, info.Mode()&0o100 != 0}
		return nil
	}
	for _, pattern := range patterns {
		matches, _ := fs.Glob(root, pattern)
		if len(matches) == 0 {
			return fmt.Errorf("%s has no %s", dir, pattern)
		}
		for _, match := range matches {
			if err := fs.WalkDir(root, match, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t tree) withPrefix(dir string) tree {
	prefixed := tree{}
	for name, f := range t {
		prefixed[path.Join(dir, name)] = f
	}
	return prefixed
}

// tar returns a reproducible archive whose files are world-readable.
func (t tree) tar() (file, error) {
	headers := map[string]*tar.Header{}
	for name, f := range t {
		headers[name] = &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644, Size: int64(len(f.content))}
		if f.executable {
			headers[name].Mode = 0o755
		}
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			headers[dir+"/"] = &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755}
		}
	}
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		header := headers[name]
		header.Name, header.ModTime = name, time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
		if err := w.WriteHeader(header); err != nil {
			return file{}, err
		}
		if _, err := w.Write(t[name].content); err != nil {
			return file{}, err
		}
	}
	err := w.Close()
	return file{content: out.Bytes()}, err
}

func (t tree) tarGzip() (file, error) {
	plain, err := t.tar()
	if err != nil {
		return file{}, err
	}
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, err = w.Write(plain.content)
	err = errors.Join(err, w.Close())
	return file{content: out.Bytes()}, err
}
