package protodoc

import (
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

const (
	malformedReason = "the protobuf message is malformed or truncated"
	wrongTypeHint   = "the message is not of the method's request type"
	wireTypeBits    = 3
)

// An occurrence is one tag and value in the input. Its Key is the field's sort key, and its Index holds the offset of
// the value and the wire type.
type occurrence = jsondoc.SortItem

func valueOffset(o occurrence) int { return o.Index >> wireTypeBits }

func wireTypeOf(o occurrence) protowire.Type { return protowire.Type(o.Index & (1<<wireTypeBits - 1)) }

// span is a range of the input.
type span struct{ start, end int }

// fail records the first error. The loops end once there is one, and the output is discarded.
func (c *Converter) fail(offset int, reason string) {
	if c.err == nil {
		c.err = &jsondoc.SyntaxError{Offset: offset, Reason: reason}
	}
}

func (c *Converter) failUTF8(f *field, offset int) {
	c.fail(offset, fmt.Sprintf("%s: string field %d is not valid UTF-8", wrongTypeHint, f.number))
}

// scanMessage checks the tags and sizes of the fields in s, and pushes their occurrences.
func (c *Converter) scanMessage(m *message, s span, depth int) {
	if depth >= jsondoc.MaxDepth {
		c.fail(s.start, jsondoc.MaxDepthReason)
	}
	data, stack := c.data[:s.end], c.occurrences
	for offset := s.start; offset < len(data) && c.err == nil; {
		tag, tagSize := uint64(data[offset]), 1
		if tag >= 0x80 {
			tag, tagSize = protowire.ConsumeVarint(data[offset:])
		}
		number, wireType := protowire.DecodeTag(tag)
		if tagSize < 0 || !number.IsValid() {
			c.fail(offset, malformedReason)
			break
		}
		start := offset + tagSize
		var size int
		// Most values are a varint, or have a length, of one byte.
		switch isShort := start < len(data) && data[start] < 0x80; {
		case isShort && wireType == protowire.VarintType:
			size = 1
		case isShort && wireType == protowire.BytesType:
			size = 1 + int(data[start])
		case wireType == protowire.Fixed64Type:
			size = protowire.SizeFixed64()
		default:
			size = protowire.ConsumeFieldValue(number, wireType, data[start:])
		}
		o := occurrence{Index: start<<wireTypeBits | int(wireType)}
		switch f := m.findField(number); {
		case size < 0 || start+size > len(data):
			c.fail(offset, malformedReason)
		case f == nil:
			o.Key = rankNumber(number) | uint64(number)
		case wireType == f.wireType, wireType == protowire.BytesType && f.cardinality == repeated && f.message == nil:
			o.Key = f.sortKey
		default:
			c.fail(offset, fmt.Sprintf("%s: field %d has wire type %d instead of %d", wrongTypeHint, number, wireType, f.wireType))
		}
		if len(stack) == cap(stack) {
			stack = jsondoc.GrowIfNearlyFull(stack)
		}
		stack, offset = append(stack, o), start+size
	}
	c.occurrences = stack
}

// findContent returns the content of a length-delimited value or a group that scanMessage has checked.
func (c *Converter) findContent(o occurrence, number protowire.Number) span {
	if start := valueOffset(o); wireTypeOf(o) == protowire.BytesType && c.data[start] < 0x80 {
		return span{start + 1, start + 1 + int(c.data[start])}
	}
	return c.findLongContent(o, number)
}

func (c *Converter) findLongContent(o occurrence, number protowire.Number) span {
	start := valueOffset(o)
	if wireTypeOf(o) == protowire.StartGroupType {
		content, _ := protowire.ConsumeGroup(number, c.data[start:])
		return span{start, start + len(content)}
	}
	length, size := protowire.ConsumeVarint(c.data[start:])
	return span{start + size, start + size + int(length)}
}

// isPlain reports whether s is ASCII that needs no escape. Reading one word past its end avoids a loop over single bytes.
func (c *Converter) isPlain(s span) bool {
	return jsondoc.PlainEnd(c.data[:min(s.end+8, len(c.data))], s.start) >= s.end
}

// readNumber returns the bits of the numeric value that starts data, and its size, which is negative for an error.
func readNumber(data []byte, wireType protowire.Type) (bits uint64, size int) {
	switch wireType {
	case protowire.Fixed32Type:
		bits, size := protowire.ConsumeFixed32(data)
		return uint64(bits), size
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(data)
	default:
		return protowire.ConsumeVarint(data)
	}
}

// validate checks occurrences of f that are not written: those that a later one replaces, or that an Omission selects.
func (c *Converter) validate(f *field, occurrences []occurrence, depth int) {
	for _, o := range occurrences {
		switch {
		case c.err != nil:
			return
		case f.message != nil:
			c.validateMessage(f.message, c.findContent(o, f.number), depth+1)
		case f.kind == protoreflect.StringKind:
			if s := c.findContent(o, f.number); !utf8.Valid(c.data[s.start:s.end]) {
				c.failUTF8(f, s.start)
			}
		case wireTypeOf(o) != f.wireType:
			length := len(c.out)
			c.writePacked(f, o)
			c.out = c.out[:length]
		}
	}
}

func (c *Converter) validateMessage(m *message, s span, depth int) {
	base := len(c.occurrences)
	c.scanMessage(m, s, depth)
	occurrences := c.occurrences[base:]
	for i, o := range occurrences {
		if o.Key&knownField == 0 || wireTypeOf(o) != protowire.BytesType && wireTypeOf(o) != protowire.StartGroupType {
			continue
		}
		if f := &m.fields[o.Key%knownField]; f.kind != protoreflect.StringKind || !c.isPlain(c.findContent(o, f.number)) {
			c.validate(f, occurrences[i:i+1], depth)
		}
	}
	c.occurrences = c.occurrences[:base]
}
