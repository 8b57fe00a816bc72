package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/idemgate/idemgate/internal/strict"
)

// maxReferenceChain bounds a sequence of references to references.
const maxReferenceChain = 32

// node is a value in a file of a description. Its accessors return zero values if it has another type,
// so that a defect affects only the part that contains it.
type node struct {
	file  string
	value any
}

func (n node) object() map[string]any {
	object, _ := n.value.(map[string]any)
	return object
}

func (n node) get(name string) node { return node{n.file, n.object()[name]} }

func (n node) text() string {
	switch n.value.(type) {
	case nil, map[string]any, []any:
		return ""
	}
	return fmt.Sprint(n.value)
}

func (n node) isTrue() bool { return strings.EqualFold(n.text(), "true") }

// members yields an object's members in the order of their names.
func (n node) members() iter.Seq2[string, node] {
	return func(yield func(string, node) bool) {
		for _, name := range slices.Sorted(maps.Keys(n.object())) {
			if !yield(name, n.get(name)) {
				return
			}
		}
	}
}

func (n node) items() (items []node) {
	list, _ := n.value.([]any)
	for _, item := range list {
		items = append(items, node{n.file, item})
	}
	return items
}

// resolver follows references on demand. Libraries for OpenAPI reject a whole description for one defect,
// and for a reference in place of an operation, both of which public descriptions have.
type resolver struct {
	files map[string]parsedFile
	// checked holds the targets that checkReferences has visited.
	checked map[string]bool
	defects map[string]bool
}

type parsedFile struct {
	root node
	err  error
}

func newResolver() *resolver {
	return &resolver{files: map[string]parsedFile{}, checked: map[string]bool{}, defects: map[string]bool{}}
}

// parse decodes the content of the file name, and keeps it for references.
func (r *resolver) parse(name string, data []byte) (node, error) {
	root := node{file: filepath.Clean(name)}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if len(bytes.TrimSpace(data)) > 0 && json.Unmarshal(data, &root.value) != nil {
		if err := yaml.Load(data, &root.value); err != nil {
			if yaml.Load(data, &root.value, yaml.WithUniqueKeys(false)) != nil {
				return root, strict.SyntaxError(name, data, err)
			}
			r.defects[name+": "+strings.Join(strings.Fields(err.Error()), " ")] = true
		}
		root.value = convertKeys(root.value)
	}
	r.files[root.file] = parsedFile{root: root}
	return root, nil
}

// convertKeys converts YAML's keys of other types, such as status codes, to strings.
func convertKeys(value any) any {
	switch value := value.(type) {
	case map[any]any:
		object := make(map[string]any, len(value))
		for key, member := range value {
			object[fmt.Sprint(key)] = convertKeys(member)
		}
		return object
	case map[string]any:
		for key, member := range value {
			value[key] = convertKeys(member)
		}
	case []any:
		for i, item := range value {
			value[i] = convertKeys(item)
		}
	}
	return value
}

func (r *resolver) loadFile(path string) (node, error) {
	file, known := r.files[path]
	if !known {
		var data []byte
		if data, file.err = readLocal(path); file.err == nil {
			file.root, file.err = r.parse(path, data)
		}
		r.files[path] = file
	}
	return file.root, file.err
}

func readLocal(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readLimited(file)
}

// follow returns the target of the $ref in n, and a name that identifies the target. It records an error as a defect.
func (r *resolver) follow(n node) (target node, name string, err error) {
	reference := n.get("$ref").text()
	location, err := url.Parse(reference)
	if err == nil {
		reference = strings.Replace(reference, location.User.String()+"@", "", 1)
		target, name, err = r.findTarget(n.file, location)
	}
	if err != nil {
		err = fmt.Errorf("%s: $ref %s: %w", n.file, strconv.Quote(reference), err)
		r.defects[err.Error()] = true
	}
	return target, name, err
}

func (r *resolver) findTarget(file string, location *url.URL) (target node, name string, err error) {
	switch {
	case location.Host != "" || location.Scheme != "" && location.Scheme != "file":
		return node{}, "", errors.New("a remote reference is not fetched; bundle the description into local files first")
	case filepath.IsAbs(location.Path):
		file = filepath.Clean(location.Path)
	case location.Path != "":
		file = filepath.Join(filepath.Dir(file), location.Path)
	}
	if target, err = r.loadFile(file); err != nil {
		return node{}, "", err
	}
	if location.Fragment != "" {
		for token := range strings.SplitSeq(strings.TrimPrefix(location.Fragment, "/"), "/") {
			items := target.items()
			if index, err := strconv.Atoi(token); err == nil && index >= 0 && index < len(items) {
				target = items[index]
			} else {
				target = target.get(unescapeToken.Replace(token))
			}
		}
	}
	if target.value == nil {
		return node{}, "", errors.New("the target does not exist")
	}
	return target, file + "#" + location.Fragment, nil
}

func (n node) isReference() bool { return n.get("$ref").text() != "" }

// resolve follows references until it reaches another value.
func (r *resolver) resolve(n node) (_ node, err error) {
	for count := 0; n.isReference(); count++ {
		if count == maxReferenceChain {
			err = fmt.Errorf("%s: $ref %s: the references form a cycle", n.file, strconv.Quote(n.get("$ref").text()))
			r.defects[err.Error()] = true
			return node{}, err
		}
		if n, _, err = r.follow(n); err != nil {
			return node{}, err
		}
	}
	return n, nil
}

// checkReferences records the defects of all references that can be reached from n.
func (r *resolver) checkReferences(n node) {
	if n.isReference() {
		if target, name, err := r.follow(n); err == nil && !r.checked[name] {
			r.checked[name] = true
			r.checkReferences(target)
		}
	}
	for name, member := range n.object() {
		// Examples and extensions hold arbitrary data.
		if name != "example" && name != "examples" && !strings.HasPrefix(name, "x-") {
			r.checkReferences(node{n.file, member})
		}
	}
	for _, item := range n.items() {
		r.checkReferences(item)
	}
}
