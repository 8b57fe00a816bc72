package protodoc

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	wildcard = "*"
	// maxResolveSteps limits the expansion of wildcards in a recursive schema. Stored maps must still compile, so it
	// must never decrease.
	maxResolveSteps = 10_000
)

// Path is one match of a pointer in a schema. Each of its lists holds the tokens of a pointer.
type Path struct {
	// Numbers addresses the converted message.
	Numbers []string
	// Names and JSONNames address the same message in protobuf's JSON mapping, which allows both spellings.
	Names, JSONNames []string
	// Partial is set if the pointer continues below a scalar, or with a name below a list. The lists end there.
	Partial bool
}

func (p Path) extend(number, name, jsonName string) Path {
	return Path{Numbers: append(slices.Clip(p.Numbers), number), Names: append(slices.Clip(p.Names), name), JSONNames: append(slices.Clip(p.JSONNames), jsonName)}
}

// location is the type of the value at a path. At most one member is set, and none for a scalar.
type location struct {
	message *message
	// container is a list or map field.
	container *field
}

func (f *field) locate() location {
	if f.cardinality >= repeated {
		return location{container: f}
	}
	return location{message: f.message}
}

func (f *field) locateElement() location {
	if f.cardinality == mapped {
		return f.message.fields[1].locate()
	}
	return location{message: f.message}
}

// Resolve returns the matches of a pointer whose tokens are field names, JSON names, indexes, map keys or "*".
// ok is false if its wildcards match too many fields.
func (s *Schema) Resolve(tokens []string) (paths []Path, ok bool) {
	var r resolver
	r.visit(location{message: s.messages[0]}, Path{}, tokens)
	return r.paths, r.stepCount <= maxResolveSteps
}

type resolver struct {
	paths     []Path
	stepCount int
}

func (r *resolver) visit(at location, path Path, tokens []string) {
	if r.stepCount++; r.stepCount > maxResolveSteps {
		return
	}
	if !slices.ContainsFunc(tokens, func(token string) bool { return token != wildcard }) {
		// Trailing wildcards also match unknown fields, so they are not expanded.
		for range tokens {
			path = path.extend(wildcard, wildcard, wildcard)
		}
		r.paths = append(r.paths, path)
		return
	}
	switch token := tokens[0]; {
	case at.message != nil:
		for i := range at.message.fields {
			if f := &at.message.fields[i]; token == wildcard {
				r.visit(f.locate(), path.extend(string(f.memberName()), wildcard, wildcard), tokens[1:])
			} else if f.name != "" && (token == f.name || token == f.jsonName) {
				r.visit(f.locate(), path.extend(string(f.memberName()), f.name, f.jsonName), tokens[1:])
			}
		}
	case at.container != nil && (at.container.cardinality == mapped || token == wildcard || strings.Trim(token, "0123456789") == ""):
		r.visit(at.container.locateElement(), path.extend(token, token, token), tokens[1:])
	default:
		path.Partial = true
		r.paths = append(r.paths, path)
	}
}

// NameFields replaces the field numbers in a pointer into a converted message by their names. An unknown field keeps
// its number.
func (s *Schema) NameFields(pointer string) string {
	tokens := strings.Split(pointer, "/")
	at := location{message: s.messages[0]}
	for i := 1; i < len(tokens) && at != (location{}); i++ {
		if at.container != nil {
			at = at.container.locateElement()
			continue
		}
		number, _ := strconv.ParseInt(tokens[i], 10, 32)
		f := at.message.findField(protowire.Number(number))
		if f == nil || f.name == "" {
			// The tokens below an unknown field describe only its encoding.
			return strings.Join(tokens[:i+1], "/")
		}
		tokens[i], at = f.name, f.locate()
	}
	return strings.Join(tokens, "/")
}
