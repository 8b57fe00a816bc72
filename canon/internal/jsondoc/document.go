// Package jsondoc validates and indexes JSON text in one pass, and writes it in canonical form.
// It exposes its index so that package canon can prune a document without copying it.
package jsondoc

import (
	"bytes"
)

// Document is valid JSON text with an index of its object members. Array elements are not
// indexed, which keeps the index within a few times the size of the text.
type Document struct {
	Text []byte
	// Members is in the order of the text, so a member's descendants follow it.
	Members []Member
	// names holds the member names that had escapes, decoded.
	names []byte
	// Tagged is set for JSON that was generated from a form, in which each array starts with a tag.
	Tagged bool
}

// Member is the index entry of an object member.
type Member struct {
	// Name and NameEnd are offsets inside the quotes, or into Document.names if escaped is set.
	Name, NameEnd uint32
	Value, End    uint32
	// next is the first member that is not a descendant: the next sibling, unless last is set.
	next    uint32
	escaped bool
	// Plain is set if the name is ASCII and needs no escape.
	Plain bool
	// Verbatim is set if the value's text is already canonical.
	Verbatim bool
	last     bool
}

// Cursor is a position in a document: a byte offset, and the index of the first member after it.
type Cursor struct{ Offset, member int }

// Root returns the cursor of the top-level value.
func (d *Document) Root() Cursor { return Cursor{Offset: nextToken(d.Text, 0)} }

// Name returns the decoded name of m.
func (d *Document) Name(m *Member) []byte {
	if m.escaped {
		return d.names[m.Name:m.NameEnd]
	}
	return d.Text[m.Name:m.NameEnd]
}

// ValueOf returns the cursor of the value of the member at index.
func (d *Document) ValueOf(index int) Cursor {
	return Cursor{int(d.Members[index].Value), index + 1}
}

// FirstMember returns the index of an object's first member, or -1.
func (d *Document) FirstMember(object Cursor) int {
	if d.Text[nextToken(d.Text, object.Offset+1)] == '}' {
		return -1
	}
	return object.member
}

// Sibling returns the index of the next member of the same object, or -1.
func (m *Member) Sibling() int {
	if m.last {
		return -1
	}
	return int(m.next)
}

// AfterObject returns the cursor after object, given the index of its last member or -1.
func (d *Document) AfterObject(object Cursor, last int) Cursor {
	if last < 0 {
		return Cursor{nextToken(d.Text, object.Offset+1) + 1, object.member}
	}
	m := &d.Members[last]
	return Cursor{nextToken(d.Text, int(m.End)) + 1, int(m.next)}
}

// IsList reports whether the value at p is an array that pointers can index.
func (d *Document) IsList(p Cursor) bool {
	return d.Text[p.Offset] == '[' && !d.IsMixed(p)
}

// IsMixed reports whether the value at p represents form fields with conflicting structures.
func (d *Document) IsMixed(p Cursor) bool {
	return d.Tagged && bytes.HasPrefix(d.Text[p.Offset:], []byte(MixedList))
}

// OpenList returns the cursor before the first element of list: after the bracket and any tag.
func (d *Document) OpenList(list Cursor) Cursor {
	list.Offset++
	if d.Tagged {
		return d.Skip(list)
	}
	return list
}

// NextElement moves from the end of an element, or from OpenList, to the next element.
// If there is none, it moves past the closing bracket.
func (d *Document) NextElement(p Cursor) (next Cursor, found bool) {
	switch p.Offset = nextToken(d.Text, p.Offset); d.Text[p.Offset] {
	case ']':
		p.Offset++
		return p, false
	case ',':
		p.Offset = nextToken(d.Text, p.Offset+1)
	}
	return p, true
}

// Skip returns the cursor after the value at p.
func (d *Document) Skip(p Cursor) Cursor {
	switch d.Text[p.Offset] {
	case '{':
		last := -1
		for i := d.FirstMember(p); i >= 0; i = d.Members[i].Sibling() {
			last = i
		}
		return d.AfterObject(p, last)
	case '[':
		p.Offset++
		next, more := d.NextElement(p)
		for more {
			next, more = d.NextElement(d.Skip(next))
		}
		return next
	case '"':
		p.Offset, _ = StringEnd(d.Text, p.Offset)
	case 't', 'n':
		p.Offset += len("true")
	case 'f':
		p.Offset += len("false")
	default:
		p.Offset, _ = ScanNumber(d.Text, p.Offset)
	}
	return p
}

// nextToken is SkipSpace for valid text, in which every byte up to 0x20 is white space and the next token starts
// with ASCII. The addition below sets the high bit of that byte.
func nextToken(text []byte, offset int) int {
	for text[offset] <= ' ' {
		for offset++; offset <= len(text)-8 && (wordAt(text, offset)+lowBits*(0x80-'!'))&highBits == 0; {
			offset += 8
		}
	}
	return offset
}
