package canon

import (
	"bytes"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// rule determines the output for the values at one path in a body. A map's pointers are compiled to a graph of
// rules, so overlapping pointers add no cost per request.
type rule struct {
	// selecting is set if only the children that include pointers match are retained.
	selecting bool
	// included is set if an include pointer ends here.
	included bool
	// selectsByName is set if an include pointer continues with a token that is not an array index.
	selectsByName bool
	// selectsAll is set if an include pointer continues with a wildcard.
	selectsAll bool
	// leaf is set if no pointer continues from here.
	leaf bool
	// steps has a bit for each step that applies.
	steps uint8
	// whole replaces a selecting rule for a value whose type the pointers cannot descend into.
	whole *rule

	// edges is in canonical member order; indexes holds those that can index an array.
	edges, indexes []*edge
	// others is for every member or element that no edge names.
	others *rule
	// lengths has the lengthBit of every plain name that may match an edge.
	lengths uint64
}

// excluded and unselected are the rules of omitted values.
var excluded, unselected = new(rule), new(rule)

// unchanged is the rule of a value that no pointer reaches.
var unchanged = &rule{leaf: true}

func (r *rule) keeps() bool { return r != excluded && r != unselected }

// changesNothing reports whether the value is written as under the empty map.
func (r *rule) changesNothing() bool { return r.leaf && r.steps == 0 }

type edge struct {
	name []byte
	// label is the name as canonical JSON, with its colon.
	label []byte
	index int
	// exact is for a member of this name, and variant for one that differs only in letter case.
	exact, variant *rule
	// expected is set if an include pointer names this member, so absence applies to it.
	expected bool
	// leadsToKey is set if the member is, or contains, a key under Options.KeyMayMove.
	leadsToKey bool
}

func lengthBit(length int) uint64 { return 1 << (uint(length) % 64) }

// mayMatch is a fast test that rejects most members that match no edge.
func (r *rule) mayMatch(m *jsondoc.Member) bool {
	return r.lengths&lengthBit(int(m.NameEnd-m.Name)) != 0 || !m.Plain
}

// member returns the rule for a member, and the index of the edge with exactly that name, or -1.
func (r *rule) member(name []byte) (next *rule, edgeIndex int) {
	for i, e := range r.edges {
		if string(e.name) == string(name) {
			return e.exact, i
		}
	}
	for _, e := range r.edges {
		if e.expected && mayFold(e.name, name) && bytes.EqualFold(e.name, name) {
			return e.variant, -1
		}
	}
	return r.others, -1
}

func (r *rule) element(index int) *rule {
	for _, e := range r.indexes {
		if e.index == index {
			return e.exact
		}
	}
	return r.others
}

// mayFold compares first bytes, to reject most names that differ under case folding.
func mayFold(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && ((a[0]^b[0])&^0x20 == 0 || a[0]|b[0] >= 0x80)
}
