package filesource

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/idemgate/idemgate/internal/strict"
)

// descriptorFiles holds the result of reading each descriptorSetFile, by path.
type descriptorFiles map[string]readResult

type readResult struct {
	data []byte
	err  error
}

func readDescriptorFile(path string) readResult {
	if err := checkRegular(path); err != nil {
		return readResult{err: err}
	}
	data, err := strict.ReadFile(path)
	return readResult{data, err}
}

// read is a policy.FileReader that records its results in d. A relative path starts at the policy file's directory.
func (d descriptorFiles) read(policyName, path string) ([]byte, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(policyName), path)
	}
	if _, known := d[path]; !known {
		d[path] = readDescriptorFile(path)
	}
	return d[path].data, d[path].err
}

// readAgain returns the current content of the same paths.
func (d descriptorFiles) readAgain() descriptorFiles {
	current := descriptorFiles{}
	for path := range d {
		current[path] = readDescriptorFile(path)
	}
	return current
}

func (d descriptorFiles) equal(other descriptorFiles) bool {
	return maps.EqualFunc(d, other, func(a, b readResult) bool {
		return bytes.Equal(a.data, b.data) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
	})
}
