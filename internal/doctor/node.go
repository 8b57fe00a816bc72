package doctor

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

type nodeKind uint8

const (
	scalarNode nodeKind = iota
	mappingNode
	listNode
)

// node is a value in an Envoy configuration. A nil node is an absent value, and every method accepts one.
// Envoy's protobuf types are not used, since they have no line numbers and reject unknown extensions.
type node struct {
	kind nodeKind
	// line is the line of the value's key, or of the value itself in a list.
	line     int
	scalar   string
	isString bool
	keys     []string
	children []*node
}

// isSameField reports whether a and b name one field, each in snake_case or camelCase.
func isSameField(a, b string) bool {
	for {
		a, b = strings.TrimPrefix(a, "_"), strings.TrimPrefix(b, "_")
		if a == "" || b == "" {
			return a == b
		}
		if !strings.EqualFold(a[:1], b[:1]) {
			return false
		}
		a, b = a[1:], b[1:]
	}
}

// get returns the value at a path of field names.
func (n *node) get(path ...string) *node {
	for _, name := range path {
		if n == nil {
			return nil
		}
		index := slices.IndexFunc(n.keys, func(key string) bool { return isSameField(key, name) })
		if index < 0 {
			return nil
		}
		n = n.children[index]
	}
	return n
}

// lookup returns the value of a map entry, whose key is compared exactly.
func (n *node) lookup(key string) *node {
	if n != nil {
		if index := slices.Index(n.keys, key); index >= 0 {
			return n.children[index]
		}
	}
	return nil
}

// items returns the elements of a repeated field. Envoy accepts a single value in place of a list.
func (n *node) items() []*node {
	switch {
	case n == nil:
		return nil
	case n.kind == listNode:
		return n.children
	}
	return []*node{n}
}

// entries iterates over a mapping.
func (n *node) entries(yield func(string, *node) bool) {
	if n == nil {
		return
	}
	for i, key := range n.keys {
		if !yield(key, n.children[i]) {
			return
		}
	}
}

// find returns the first node in this subtree for which predicate is true.
func (n *node) find(predicate func(*node) bool) *node {
	if n == nil || predicate(n) {
		return n
	}
	for _, child := range n.children {
		if found := child.find(predicate); found != nil {
			return found
		}
	}
	return nil
}

func (n *node) text() string {
	if n == nil {
		return ""
	}
	return n.scalar
}

func (n *node) enum() string { return strings.ToUpper(n.text()) }

func (n *node) isTrue() bool {
	return slices.Contains([]string{"TRUE", "YES", "Y", "ON"}, n.enum())
}

// isSet reports whether the field is present and is not an empty list or false.
func (n *node) isSet() bool {
	return len(n.items()) > 0 && !slices.Contains([]string{"FALSE", "NO", "N", "OFF"}, n.enum())
}

func (n *node) contains(text string) bool {
	return slices.ContainsFunc(n.items(), func(item *node) bool { return item.scalar == text })
}

func (n *node) number(fallback float64) float64 {
	value, err := strconv.ParseFloat(n.text(), 64)
	if err != nil {
		return fallback
	}
	return value
}

// duration reads "1.5s" or {seconds: 1, nanos: 500000000}.
func (n *node) duration(fallback time.Duration) time.Duration {
	if n != nil && n.kind == mappingNode {
		return time.Duration(n.get("seconds").number(0)*1e9 + n.get("nanos").number(0))
	}
	value, err := time.ParseDuration(n.text())
	if err != nil {
		return fallback
	}
	return value
}

// unpack returns the unqualified type name and the fields of an Any or a TypedStruct.
func (n *node) unpack() (typeName string, fields *node) {
	typeURL := n.lookup("@type").text()
	if strings.HasSuffix(typeURL, ".TypedStruct") {
		typeURL, n = n.get("type_url").text(), n.get("value")
	}
	return typeURL[strings.LastIndexByte(typeURL, '.')+1:], n
}

// findDifference returns the first node of actual that differs from expected, or nil if they are equal.
func findDifference(expected, actual *node, ignoredKeys ...string) *node {
	switch {
	case expected == actual:
		return nil
	case expected.kind != actual.kind || expected.scalar != actual.scalar:
		return actual
	case actual.kind == listNode:
		if len(expected.children) != len(actual.children) {
			return actual
		}
		for i, child := range actual.children {
			if difference := findDifference(expected.children[i], child); difference != nil {
				return difference
			}
		}
	}
	for key, child := range actual.entries {
		if slices.Contains(ignoredKeys, key) {
			continue
		}
		if expected.get(key) == nil {
			return child
		}
		if difference := findDifference(expected.get(key), child); difference != nil {
			return difference
		}
	}
	for key := range expected.entries {
		if actual.get(key) == nil && !slices.Contains(ignoredKeys, key) {
			return actual
		}
	}
	return nil
}
