// Package filesource reads policies from files and directories, and reloads them when they change.
package filesource

import (
	"errors"

	"github.com/idemgate/idemgate/policy"
)

// Origin is the source of policies: a file or directory, or a set that is inline in the settings.
type Origin struct {
	Path   string
	Inline *policy.Set
}

// Load reads the policies once.
func (o Origin) Load() (*policy.Set, error) {
	if o.Inline != nil {
		return o.Inline, nil
	}
	return Load(o.Path)
}

// Load reads a file, or the .yaml, .yml and .json files directly in a directory.
func Load(path string) (*policy.Set, error) {
	if path == "" {
		return nil, errors.New("no path to load policies from")
	}
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	return parseFiles(files, descriptorFiles{})
}

// parseFiles records the descriptor sets that it reads in descriptors.
func parseFiles(files []file, descriptors descriptorFiles) (*policy.Set, error) {
	contents := make([]policy.File, len(files))
	for i, f := range files {
		contents[i] = policy.File{Name: f.name, Data: f.data}
	}
	return policy.ParseFiles(contents, descriptors.read)
}
