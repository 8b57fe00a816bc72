package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

const (
	maxReferences = 8
	// A reference's name ends the name of a span attribute.
	referenceNamePattern = `^[a-z][a-z0-9_]{0,31}$`
)

var referenceNameSyntax = regexp.MustCompile(referenceNamePattern)

// Reference is a business identifier in a request, such as an order id.
type Reference struct {
	Name   string
	Source Source
}

func readCorrelate(value strict.Value) (references []Reference) {
	members := value.Members()
	if len(members) > maxReferences {
		value.Errorf("expected at most %d references, found %d", maxReferences, len(members))
		return nil
	}
	for _, member := range members {
		switch {
		case !referenceNameSyntax.MatchString(member.Name):
			member.Errorf("a reference's name must be up to 32 lower-case letters, digits and underscores, starting with a letter")
		case member.IsMapping():
			references = append(references, Reference{member.Name, readValueSource(member.Value)})
		case member.Present():
			member.Expected("{body: POINTER}, {header: NAME}, {query: NAME} or {path: WILDCARD}")
		}
	}
	slices.SortFunc(references, func(a, b Reference) int { return strings.Compare(a.Name, b.Name) })
	return references
}

// bindReferences resolves the wildcards of Correlate in the route's pattern. An inherited reference applies only to
// the routes that have its wildcard.
func (d *routeBuilder) bindReferences() {
	var bound []Reference
	for _, reference := range d.Correlate {
		if d.pattern.bindWildcard(&reference.Source) {
			bound = append(bound, reference)
		} else if value := d.routeValues.Get("correlate"); value.Present() {
			value.Errorf("%s has no segment {%s}", strict.Quote(d.pattern.String()), reference.Source.Parameter)
		}
	}
	d.Correlate = bound
}
