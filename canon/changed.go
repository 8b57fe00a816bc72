package canon

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
	"github.com/idemgate/idemgate/canon/internal/protodoc"
)

const (
	maxChanges      = 16
	maxChangeLength = 128
	// wholeBody is reported for a change that has no pointer.
	wholeBody = "body"
)

// Changed lists the differences from the request whose AppendFields returned fields, under the same map: "method",
// "path", "query", "header:NAME", pointers into the canonical body, or "body" if no pointer is more specific. It
// returns at most 16 printable names of at most 128 bytes each, and nil for a corrupt digest.
func (f *Form) Changed(fields []byte) []string {
	earlier, ok := parseDigest(fields)
	if !ok {
		return nil
	}
	var c changes
	if f.kind == protoKind {
		c.schema = f.schema
	}
	for i, name := range []string{"method", "path", "query"} {
		if shortHash(f.segments()[i]) != earlier.segments[i] {
			c.add(name)
		}
	}
	c.compareHeaders(earlier.headers, f.Bytes()[f.bodyEnd:])
	switch sameKind := shortHash(f.Bytes()[f.targetEnd:f.value]) == earlier.kind; {
	case sameKind && shortHash(f.Bytes()[f.value:f.bodyEnd]) == earlier.root.hash:
	case sameKind && f.kind.structured():
		d, root := f.indexValue()
		c.compare(d, root, &earlier.root, "")
	default:
		c.add(wholeBody)
	}
	return c.names
}

// digest is the parsed output of AppendFields.
type digest struct {
	segments [3]uint16
	headers  []digestField
	kind     uint16
	root     digestField
}

type digestField struct {
	head   byte
	label  []byte
	hash   uint16
	fields []*digestField
	// truncated is set if fields omits some of the value's fields.
	truncated bool
}

type digestReader struct {
	rest    []byte
	corrupt bool
}

func (r *digestReader) readBytes(n int) []byte {
	if n > len(r.rest) {
		r.corrupt = true
		return make([]byte, n)
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *digestReader) hash() uint16 { return binary.LittleEndian.Uint16(r.readBytes(2)) }

func parseDigest(fields []byte) (d *digest, ok bool) {
	r := digestReader{rest: fields}
	flags := r.readBytes(1)[0]
	d = &digest{segments: [3]uint16{r.hash(), r.hash(), r.hash()}}
	for range min(r.readBytes(1)[0], maxDigestHeaders) {
		name := r.readBytes(int(r.readBytes(1)[0]))
		d.headers = append(d.headers, digestField{label: name, hash: r.hash()})
	}
	d.kind, d.root.hash, d.root.truncated = r.hash(), r.hash(), flags&rootTruncated != 0
	var expanded []*digestField
	if flags&rootExpanded != 0 {
		expanded = append(expanded, &d.root)
	}
	for count := 0; len(expanded) > 0 && count < maxDigestFields; count++ {
		field := &digestField{head: r.readBytes(1)[0]}
		switch length := field.head & labelBits; length {
		case elementLabel:
		case hashedLabel:
			field.label = r.readBytes(2)
		default:
			field.label = r.readBytes(int(length))
		}
		field.hash = r.hash()
		if expanded[0].fields = append(expanded[0].fields, field); field.head&lastField != 0 {
			expanded = expanded[1:]
		}
		if field.head&fieldExpanded != 0 {
			expanded = append(expanded, field)
		}
	}
	return d, !r.corrupt && len(expanded) == 0 && len(r.rest) == 0
}

// cutHeader splits all lines of the first header from a headers segment, which includes its leading separator.
func cutHeader(segment []byte) (name, lines, rest []byte) {
	prefix := segment[1 : bytes.IndexByte(segment, '=')+1]
	for rest = segment; len(rest) > 0 && bytes.HasPrefix(rest[1:], prefix); {
		line, _, _ := bytes.Cut(rest[1:], []byte("&"))
		rest = rest[1+len(line):]
	}
	return prefix[:min(len(prefix)-1, maxChangeLength)], segment[1 : len(segment)-len(rest)], rest
}

type changes struct {
	names []string
	// count includes the names that were dropped as duplicates or for exceeding maxChanges.
	count int
	// schema is set for a protobuf body.
	schema *protodoc.Schema
}

func (c *changes) add(name string) {
	if c.count++; len(c.names) == maxChanges {
		return
	}
	if c.schema != nil && strings.HasPrefix(name, "/") {
		name = c.schema.NameFields(name)
	}
	if len(name) > maxChangeLength {
		name = name[:maxChangeLength-len("...")] + "..."
	}
	name = strings.Map(func(r rune) rune {
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, name)
	if !slices.Contains(c.names, name) {
		c.names = append(c.names, name)
	}
}

func (c *changes) addHeader(name []byte) {
	if string(name) == methodField {
		c.add("method")
	} else {
		c.add("header:" + string(name))
	}
}

func (c *changes) compareHeaders(earlier []digestField, segment []byte) {
	complete := len(earlier) < maxDigestHeaders
	for len(segment) > 0 {
		var name, lines []byte
		name, lines, segment = cutHeader(segment)
		i := slices.IndexFunc(earlier, func(h digestField) bool { return bytes.Equal(h.label, name) })
		if i < 0 && complete || i >= 0 && earlier[i].hash != shortHash(lines) {
			c.addHeader(name)
		}
		if i >= 0 {
			earlier = slices.Delete(earlier, i, i+1)
		}
	}
	for _, removed := range earlier {
		c.addHeader(removed.label)
	}
}

// compare adds the changes within value, which is known to differ from earlier.
func (c *changes) compare(d *jsondoc.Document, value outlineNode, earlier *digestField, pointer string) {
	before, allNamed := c.count, true
	if len(earlier.fields) > 0 {
		wasList := earlier.fields[0].head&labelBits == elementLabel
		if wasList && d.IsList(value.Cursor) {
			c.compareElements(d, value, earlier, pointer)
		} else if !wasList && d.Text[value.Offset] == '{' {
			allNamed = c.compareMembers(d, value, earlier, pointer)
		}
	}
	if c.count == before || !allNamed {
		if pointer == "" {
			pointer = wholeBody
		}
		c.add(pointer)
	}
}

func (c *changes) compareElements(d *jsondoc.Document, list outlineNode, earlier *digestField, pointer string) {
	elements := appendChildren(d, nil, list, len(earlier.fields)+maxChanges)
	for i := range max(len(elements), len(earlier.fields)) {
		switch {
		case i >= len(earlier.fields) && earlier.truncated:
		case i >= len(earlier.fields) || i >= len(elements):
			c.add(elementPointer(pointer, i))
		case shortHash(d.Text[elements[i].Offset:elements[i].end]) != earlier.fields[i].hash:
			c.compare(d, elements[i], earlier.fields[i], elementPointer(pointer, i))
		}
	}
}

// compareMembers reports whether the name of every removed member is known.
func (c *changes) compareMembers(d *jsondoc.Document, object outlineNode, earlier *digestField, pointer string) (allNamed bool) {
	unmatched := slices.Clone(earlier.fields)
	// Members beyond this limit could only produce changes beyond maxChanges.
	members := appendChildren(d, nil, object, len(unmatched)+maxChanges)
	for _, value := range members {
		name := d.Name(&d.Members[value.name])
		hashed := appendHash(nil, name)
		i := slices.IndexFunc(unmatched, func(f *digestField) bool {
			if f.head&labelBits == hashedLabel {
				return bytes.Equal(f.label, hashed)
			}
			return bytes.Equal(f.label, name)
		})
		if i < 0 {
			// Members are sorted, so a member before the end of a truncated list would have been listed.
			if !earlier.truncated || slices.Contains(unmatched, earlier.fields[len(earlier.fields)-1]) {
				c.add(memberPointer(pointer, name))
			}
			continue
		}
		if shortHash(d.Text[value.Offset:value.end]) != unmatched[i].hash {
			c.compare(d, value, unmatched[i], memberPointer(pointer, name))
		}
		unmatched = slices.Delete(unmatched, i, i+1)
	}
	allNamed = true
	for _, removed := range unmatched {
		if removed.head&labelBits == hashedLabel {
			allNamed = false
		} else {
			c.add(memberPointer(pointer, removed.label))
		}
	}
	return allNamed
}
