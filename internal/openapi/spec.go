// Package openapi checks policies against an API's description, and drafts a policy from one.
// A description is an OpenAPI document or a protobuf descriptor set. Both are read into the same operations and schemas.
package openapi

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// maxSize is for one file. The largest public descriptions have a few tens of megabytes.
const maxSize = 64 << 20

// Spec is a description with its references resolved.
type Spec struct {
	// Warnings lists the defects that did not prevent reading the description.
	Warnings []string

	title      string
	operations []*operation
	// descriptorSet is nil unless the description includes one.
	descriptorSet []byte
}

// Add adds the operations of other, for a service that has both kinds of description.
func (s *Spec) Add(other *Spec) {
	s.title = cmp.Or(s.title, other.title)
	s.Warnings, s.operations = append(s.Warnings, other.Warnings...), append(s.operations, other.operations...)
	if other.descriptorSet != nil {
		s.descriptorSet = other.descriptorSet
	}
}

// Options configures Read.
type Options struct {
	// Name identifies the input in errors. References to other files are relative to its directory.
	Name string
	// BasePath, if not empty, replaces the paths of the description's servers.
	BasePath string
}

// Read reads OpenAPI 3, in YAML or JSON. It follows references to local files, and never fetches a remote one.
func Read(r io.Reader, options Options) (*Spec, error) {
	data, err := readLimited(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", options.Name, err)
	}
	documents := newResolver()
	root, err := documents.parse(options.Name, data)
	switch {
	case err != nil:
		return nil, err
	case root.get("swagger").value != nil:
		return nil, fmt.Errorf("%s: is Swagger 2; convert it to OpenAPI 3 first", options.Name)
	case !strings.HasPrefix(fmt.Sprint(root.get("openapi").value), "3"):
		return nil, fmt.Errorf(`%s: is not OpenAPI 3: expected a field such as "openapi: 3.1.0"`, options.Name)
	}
	reader := &reader{resolver: documents, root: root, basePath: options.BasePath, schemas: map[string]*schema{}}
	spec := &Spec{title: root.get("info").get("title").text(), operations: reader.readOperations()}
	documents.checkReferences(root)
	spec.Warnings = slices.Sorted(maps.Keys(documents.defects))
	if len(spec.operations) == 0 {
		return nil, fmt.Errorf("%s: describes no operation under paths", strings.Join(append(spec.Warnings, options.Name), "\n"))
	}
	return spec, nil
}

func readLimited(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxSize+1))
	if len(data) > maxSize {
		return nil, fmt.Errorf("larger than the limit of %d MiB", maxSize>>20)
	}
	return data, err
}
