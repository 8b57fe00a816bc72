package openapi

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// schema is the part of a JSON Schema, or of a protobuf type, that drafts and checks use.
type schema struct {
	types               []string
	format, description string
	maxLength           float64
	// isClosed is additionalProperties: false.
	isReadOnly, isNullable, isClosed bool

	properties, patternProperties map[string]*schema
	// aliases holds protobuf fields by their JSON names.
	aliases                   map[string]*schema
	required                  []string
	otherProperties, elements []*schema
	// A value matches all of allOf, some of alternatives if there are any, and possibly conditional.
	allOf, alternatives, conditional []*schema
	// defect is set if the schema is a reference that cannot be resolved.
	defect error
}

// requires reports whether every valid value has the member name. results also ends recursion.
func (s *schema) requires(name string, results map[*schema]bool) bool {
	result, known := results[s]
	if !known {
		results[s] = false
		result = slices.Contains(s.required, name) ||
			slices.ContainsFunc(s.allOf, func(part *schema) bool { return part.requires(name, results) }) ||
			len(s.alternatives) > 0 && !slices.ContainsFunc(s.alternatives, func(part *schema) bool { return !part.requires(name, results) })
		results[s] = result
	}
	return result
}

// shape is the set of schemas that may describe one value in a body, with allOf, oneOf and similar keywords
// flattened. Which of them apply together does not affect whether a field exists.
type shape []*schema

// anyShape is the shape of a value that the description does not constrain.
var anyShape = shape{{}}

var (
	escapeToken   = strings.NewReplacer("~", "~0", "/", "~1")
	unescapeToken = strings.NewReplacer("~1", "/", "~0", "~")
)

// with adds schemas and their parts. It adds each once, so recursion ends.
func (s shape) with(schemas ...*schema) shape {
	for _, added := range schemas {
		if added != nil && !slices.Contains(s, added) {
			s = append(s, added).with(added.allOf...).with(added.alternatives...).with(added.conditional...)
		}
	}
	return s
}

func (s shape) isReadOnly() bool {
	return slices.ContainsFunc(s, func(s *schema) bool { return s.isReadOnly })
}

func (s shape) isTyped() bool {
	return slices.ContainsFunc(s, func(s *schema) bool { return len(s.types) > 0 })
}

func (s shape) hasType(name string) bool {
	return slices.ContainsFunc(s, func(s *schema) bool { return slices.Contains(s.types, name) })
}

func (s shape) findDefect() error {
	for _, schema := range s {
		if schema.defect != nil {
			return schema.defect
		}
	}
	return nil
}

// names returns the declared members, sorted.
func (s shape) names() []string {
	var names []string
	for _, schema := range s {
		names = slices.AppendSeq(names, maps.Keys(schema.properties))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s shape) member(name string) (next shape) {
	for _, schema := range s {
		next = next.with(schema.properties[name], schema.aliases[name])
	}
	return next
}

func (s shape) elements() (next shape) {
	for _, schema := range s {
		next = next.with(schema.elements...)
	}
	return next
}

// others returns the shape of an undeclared member, if the schemas provide for one. name may be "*".
func (s shape) others(name string) (next shape) {
	for _, schema := range s {
		for _, expression := range slices.Sorted(maps.Keys(schema.patternProperties)) {
			// Go's regexp lacks some ECMAScript syntax; a pattern that does not compile is assumed to match.
			if matched, err := regexp.MatchString(expression, name); matched || err != nil || name == "*" {
				next = next.with(schema.patternProperties[expression])
			}
		}
		next = next.with(schema.otherProperties...)
	}
	return next
}

// isUnconstrained reports whether the value may have children that the schemas do not describe.
func (s shape) isUnconstrained() bool {
	for _, schema := range s {
		if schema.isClosed || len(schema.properties)+len(schema.patternProperties)+len(schema.elements)+len(schema.otherProperties) > 0 {
			return false
		}
	}
	return len(s) > 0 && (!s.isTyped() || s.hasType("object") || s.hasType("array"))
}

// step follows one token of a pointer. declared is false if the token matches only additional or pattern
// properties.
func (s shape) step(token string) (next shape, declared bool) {
	if s.isUnconstrained() {
		return anyShape, true
	}
	if token == "*" {
		next = append(s.elements(), s.others(token)...)
		for _, name := range s.names() {
			next = append(next, s.member(name)...)
		}
		return next.distinct(), true
	}
	next = s.member(unescapeToken.Replace(token))
	if token != "" && strings.Trim(token, "0123456789") == "" {
		next = append(next, s.elements()...)
	}
	if len(next) > 0 {
		return next, true
	}
	// A form's a[b] is /a/b.
	if slices.ContainsFunc(s.names(), func(name string) bool { return strings.HasPrefix(name, token+"[") }) {
		return anyShape, true
	}
	return s.others(unescapeToken.Replace(token)), false
}

func (s shape) distinct() shape {
	seen := map[*schema]bool{}
	return slices.DeleteFunc(s, func(schema *schema) bool {
		repeated := seen[schema]
		seen[schema] = true
		return repeated
	})
}
