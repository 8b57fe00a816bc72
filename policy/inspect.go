package policy

import "github.com/idemgate/idemgate/internal/strict"

// This file has the accessors that the CLI and the reloader use. The filter does not need them.

// FieldReference is a body pointer, header name or query parameter name in a policy, with its position.
type FieldReference struct {
	strict.Position
	// Setting is the field that holds Text, such as "include".
	Setting, Text string
}

func (s *Set) entry(r *Route) *entry { return s.byName[routeName{r.Policy, r.Name}] }

// Hosts returns the hosts of a route's policy, or nil if it matches every host. Callers must not modify the slice.
func (s *Set) Hosts(r *Route) []string { return s.entry(r).hosts }

// Pattern returns a route's pattern and its position.
func (s *Set) Pattern(r *Route) (Pattern, strict.Position) {
	e := s.entry(r)
	return e.pattern, e.positions.match
}

// FieldReferences returns the body pointers of a route's scope, keyFrom and correlate, and all references in its maps.
func (s *Set) FieldReferences(r *Route) []FieldReference { return s.entry(r).listFieldReferences() }

func (e *entry) listFieldReferences() []FieldReference {
	r, defined := &e.Route, e.positions
	var references []FieldReference
	add := func(position strict.Position, setting string, sources ...Source) {
		for _, source := range sources {
			if source.Kind == BodySource {
				references = append(references, FieldReference{position, setting, source.Pointer.String()})
			}
		}
	}
	add(defined.scope, "scope", r.Scope...)
	add(defined.keyFrom, "keyFrom", r.KeyFrom...)
	for _, reference := range r.Correlate {
		add(defined.correlate, "correlate", reference.Source)
	}
	references = append(references, defined.fingerprint.references...)
	if defined.candidate != nil {
		references = append(references, defined.candidate.references...)
	}
	return references
}
