package strict

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

const (
	nullTag  = "!!null"
	textTag  = "!!str"
	boolTag  = "!!bool"
	intTag   = "!!int"
	floatTag = "!!float"
	mergeTag = "!!merge"
)

type source struct {
	name   string
	report *Report
}

// Value is a node of a document, which may be absent. On a type mismatch, its methods report an error and return
// the fallback, so that callers can continue.
type Value struct {
	source *source
	node   *yaml.Node
	line   int
	field  string
	null   bool
}

// Present reports whether the document states the value.
func (v Value) Present() bool { return v.node != nil }

// IsNull reports whether v is absent because the document sets it to null.
func (v Value) IsNull() bool { return v.null }

// IsMapping reports whether v is a mapping.
func (v Value) IsMapping() bool { return v.Present() && v.node.Kind == yaml.MappingNode }

// IsList reports whether v is a list.
func (v Value) IsList() bool { return v.Present() && v.node.Kind == yaml.SequenceNode }

// IsScalar reports whether v is text, a number or a boolean.
func (v Value) IsScalar() bool {
	return v.Present() && v.node.Kind == yaml.ScalarNode && v.node.ShortTag() != nullTag
}

// Position returns the position of v, or of its parent if v is absent.
func (v Value) Position() Position {
	return Position{File: v.source.name, Line: v.line, Field: v.field}
}

// Errorf reports an error at v.
func (v Value) Errorf(format string, args ...any) {
	v.ErrorAt(v.Position(), format, args...)
}

// ErrorAt reports an error elsewhere in v's document.
func (v Value) ErrorAt(position Position, format string, args ...any) {
	v.source.report.Add(position.Errorf(format, args...))
}

// Expected reports that v does not have the expected type. The message omits the value, which could be a secret.
func (v Value) Expected(expected string) {
	found := "text"
	switch tag := v.node.ShortTag(); {
	case v.IsMapping():
		found = "a mapping"
	case v.IsList():
		found = "a list"
	case tag == nullTag:
		found = "no value"
	case tag == boolTag:
		found = "a boolean"
	case tag == intTag || tag == floatTag:
		found = "a number"
	}
	v.Errorf("expected %s, found %s", expected, found)
}

// Items returns the elements of a list.
func (v Value) Items() []Value {
	if !v.IsList() {
		if v.Present() {
			v.Expected("a list")
		}
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = Value{source: v.source, node: resolve(node), line: node.Line, field: v.field + "[" + strconv.Itoa(i) + "]"}
	}
	return items
}

// Member is one entry of a mapping.
type Member struct {
	Name string
	Value
}

// Members returns the entries of a mapping, with those merged by "<<" last. An explicit null is absent, since Helm
// uses it to unset a value. An entry with an empty value is present, and reading it is an error.
func (v Value) Members() []Member {
	if !v.IsMapping() {
		if v.Present() {
			v.Expected("a mapping")
		}
		return nil
	}
	return v.appendMembers(make([]Member, 0, len(v.node.Content)/2), v.node, map[string]*yaml.Node{}, map[*yaml.Node]bool{})
}

// appendMembers appends the entries of mapping. owners maps each name seen so far to the mapping that defined it.
func (v Value) appendMembers(members []Member, mapping *yaml.Node, owners map[string]*yaml.Node, visited map[*yaml.Node]bool) []Member {
	visited[mapping] = true
	var merged []*yaml.Node
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := resolve(pair[0]), resolve(pair[1])
		child := v.child(key.Value, pair[0].Line)
		switch owner := owners[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			child.field = v.field
			child.Errorf("a field's name must be text")
		case key.ShortTag() == mergeTag && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == mergeTag:
			merged = append(merged, value)
		case owner == mapping:
			child.Errorf("stated twice")
		case owner == nil:
			owners[key.Value] = mapping
			if child.null = value.ShortTag() == nullTag && value.Value != ""; !child.null {
				child.node = value
			}
			members = append(members, Member{key.Value, child})
		}
	}
	for _, node := range merged {
		if other := resolve(node); other.Kind != yaml.MappingNode {
			v.child("<<", node.Line).Errorf("only mappings can be merged")
		} else if !visited[other] {
			members = v.appendMembers(members, other, owners, visited)
		}
	}
	return members
}

func (v Value) child(name string, line int) Value {
	if name == "" || len(name) > maxQuoted || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		name = Quote(name)
	}
	if v.field != "" {
		name = v.field + "." + name
	}
	return Value{source: v.source, line: line, field: name}
}

// Object is a mapping whose field names are fixed.
type Object struct {
	Value
	members []Member
	// suggested lists the fields that were suggested for unknown ones, so that one typo causes only one error.
	suggested []string
}

// Object reads a mapping and reports each field that is not among names.
func (v Value) Object(names ...string) Object {
	object := Object{Value: v}
	for _, member := range v.Members() {
		if slices.Contains(names, member.Name) {
			object.members = append(object.members, member)
		} else if !v.source.report.Full() {
			member.Errorf("unknown field; %s", Hint(member.Name, names))
			object.suggested = append(object.suggested, ClosestMatch(member.Name, names))
		}
	}
	return object
}

// Get returns a field, which may be absent.
func (o Object) Get(name string) Value {
	for i := range o.members {
		if o.members[i].Name == name {
			return o.members[i].Value
		}
	}
	return Value{source: o.source, line: o.line, field: o.field}
}

// Require returns a field. If it is absent, Require reports an error that ends with hint.
func (o Object) Require(name, hint string) Value {
	value := o.Get(name)
	if !value.Present() && o.IsMapping() && !slices.Contains(o.suggested, name) {
		o.child(name, o.line).Errorf("missing; %s", hint)
	}
	return value
}
