package canon

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// A digest lets a later request name what it changed. It is stored in records:
//
//	flags, hash of method, of path, of query
//	number of headers, and for each its name (after its length) and hash
//	hash of the body's kind, hash of its value
//	the fields of the body, breadth first: a head byte, a label, a hash
//
// Hashes have two bytes. They only locate a difference that the fingerprint has already detected; after a
// collision, the enclosing field is reported.
const (
	maxDigestFields  = 64
	maxDigestHeaders = 8
	maxDigestDepth   = 8
	// Names are stored in full, so that a removed field can be reported, up to this many bytes in total. Further names
	// are hashed.
	maxDigestNames = 128

	// rootExpanded is set if the body's fields follow, and rootTruncated if some are omitted.
	rootExpanded  = 1 << 0
	rootTruncated = 1 << 1

	// fieldExpanded is set if the field's children follow, in breadth-first order.
	fieldExpanded = 1 << 7
	lastField     = 1 << 6
	// labelBits holds the length of the name, or one of the two values below.
	labelBits    = lastField - 1
	hashedLabel  = labelBits - 1
	elementLabel = labelBits
)

// outlineNode is a value in the canonical body.
type outlineNode struct {
	jsondoc.Cursor
	end int
	// name is an index in Document.Members, or -1 for an element and for the root.
	name  int
	depth int
	// head is the offset of the value's head byte in the digest.
	head int
}

func shortHash(text []byte) uint16 { return uint16(xxhash.Sum64(text)) }

func appendHash(dst, text []byte) []byte {
	return binary.LittleEndian.AppendUint16(dst, shortHash(text))
}

// segments returns the parts of the form that are reported as method, path and query.
func (f *Form) segments() [3][]byte {
	text := f.Bytes()
	return [3][]byte{text[:f.methodEnd], text[f.methodEnd:f.pathEnd], text[f.pathEnd:f.targetEnd]}
}

// AppendFields appends a short digest of the form, for a later request's Changed.
func (f *Form) AppendFields(dst []byte) []byte {
	flags := len(dst)
	dst = append(dst, 0)
	for _, segment := range f.segments() {
		dst = appendHash(dst, segment)
	}
	count := len(dst)
	dst = append(dst, 0)
	for rest := f.Bytes()[f.bodyEnd:]; len(rest) > 0 && dst[count] < maxDigestHeaders; dst[count]++ {
		var name, lines []byte
		name, lines, rest = cutHeader(rest)
		dst = appendHash(append(append(dst, byte(len(name))), name...), lines)
	}
	dst = appendHash(appendHash(dst, f.Bytes()[f.targetEnd:f.value]), f.Bytes()[f.value:f.bodyEnd])
	if !f.kind.structured() {
		return dst
	}
	return f.appendOutline(dst, flags)
}

// indexValue indexes the canonical body, and returns it with its root.
func (f *Form) indexValue() (*jsondoc.Document, outlineNode) {
	f.pruner.Index(f.Bytes()[f.value:f.bodyEnd], f.kind.tagged())
	return &f.pruner.Document, outlineNode{end: f.bodyEnd - f.value, name: -1}
}

// appendOutline appends the body's fields. It expands a field other than the root only if all of its children fit.
func (f *Form) appendOutline(dst []byte, flags int) []byte {
	d, root := f.indexValue()
	queue := appendChildren(d, f.outline[:0], root, maxDigestFields+1)
	if len(queue) > 0 {
		dst[flags] |= rootExpanded
	}
	if len(queue) > maxDigestFields {
		dst[flags] |= rootTruncated
		queue = queue[:maxDigestFields]
	}
	names := maxDigestNames
	dst = appendSiblings(d, dst, queue, &names)
	for i := 0; i < len(queue) && len(queue) < maxDigestFields && queue[i].depth < maxDigestDepth; i++ {
		before := len(queue)
		if queue = appendChildren(d, queue, queue[i], maxDigestFields+1); len(queue) > maxDigestFields {
			queue = queue[:before]
		} else if len(queue) > before {
			dst[queue[i].head] |= fieldExpanded
			dst = appendSiblings(d, dst, queue[before:], &names)
		}
	}
	f.outline = queue
	return dst
}

// appendChildren adds the members or elements of parent to list, until list has limit items.
func appendChildren(d *jsondoc.Document, list []outlineNode, parent outlineNode, limit int) []outlineNode {
	if d.Text[parent.Offset] == '{' {
		for i := d.FirstMember(parent.Cursor); i >= 0 && len(list) < limit; i = d.Members[i].Sibling() {
			list = append(list, outlineNode{Cursor: d.ValueOf(i), end: int(d.Members[i].End), name: i, depth: parent.depth + 1})
		}
	} else if d.IsList(parent.Cursor) {
		for pos, more := d.NextElement(d.OpenList(parent.Cursor)); more && len(list) < limit; {
			end := d.Skip(pos)
			list = append(list, outlineNode{Cursor: pos, end: end.Offset, name: -1, depth: parent.depth + 1})
			pos, more = d.NextElement(end)
		}
	}
	return list
}

func appendSiblings(d *jsondoc.Document, dst []byte, siblings []outlineNode, names *int) []byte {
	for i := range siblings {
		v := &siblings[i]
		v.head = len(dst)
		if v.name < 0 {
			dst = append(dst, elementLabel)
		} else if name := d.Name(&d.Members[v.name]); len(name) < hashedLabel && len(name) <= *names {
			*names -= len(name)
			dst = append(append(dst, byte(len(name))), name...)
		} else {
			dst = appendHash(append(dst, hashedLabel), name)
		}
		if dst = appendHash(dst, d.Text[v.Offset:v.end]); i == len(siblings)-1 {
			dst[v.head] |= lastField
		}
	}
	return dst
}
