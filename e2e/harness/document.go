package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/internal/testutil"
)

// object is a mapping in a YAML or JSON document.
type object = map[string]any

func parse[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func parsef(t testing.TB, format string, args ...any) object {
	t.Helper()
	return parse[object](t, fmt.Sprintf(format, args...))
}

func encode(t testing.TB, document object) string {
	t.Helper()
	data, err := json.MarshalIndent(document, "", " ")
	testutil.Must(t, err)
	return string(data)
}

// merge lays the YAML text over base, mapping by mapping. A null removes a member.
func merge(t testing.TB, base object, text string) object {
	t.Helper()
	return overlay(base, parse[object](t, text))
}

func overlay(base, top object) object {
	for name, value := range top {
		below, wasObject := base[name].(object)
		above, isObject := value.(object)
		switch {
		case value == nil:
			delete(base, name)
		case wasObject && isObject:
			overlay(below, above)
		default:
			base[name] = value
		}
	}
	return base
}

// shipped returns the first mapping that has the member in a file of the checkout, and whose
// member has the value, if one is given. Tests thus run what users copy.
func shipped(t testing.TB, file, member, value string) object {
	t.Helper()
	found := search(parse[object](t, ReadFile(t, filepath.Join(testutil.Root(), file))), member, value)
	if found == nil {
		t.Fatalf("%s has no %s: %s", file, member, value)
	}
	return found
}

func search(node any, member, value string) object {
	children, _ := node.([]any)
	if mapping, ok := node.(object); ok {
		if got, has := mapping[member]; has && (value == "" || got == value) {
			return mapping
		}
		for _, name := range slices.Sorted(maps.Keys(mapping)) {
			children = append(children, mapping[name])
		}
	}
	for _, child := range children {
		if found := search(child, member, value); found != nil {
			return found
		}
	}
	return nil
}
