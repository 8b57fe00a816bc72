package canon

import (
	"bytes"
	"encoding/hex"
	"fmt"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// maxFields limits the fields of a form and the parts of a multipart body.
const maxFields = 20_000

var maxFieldsReason = fmt.Sprintf("the body has more than %d fields or parts", maxFields)

// binaryPrefix starts the JSON string that represents binary data. Hex digits follow it.
const binaryPrefix = `"\u0000`

// field is a form's name and value, in fieldList.buffer.
type field struct {
	// rest is the offset of the unconsumed part of the name.
	rest uint32
	// segment is the most recently consumed part of the name, without brackets.
	segment span
	// value is JSON. It starts where the name ends.
	value span
}

// fieldList collects the fields of a form or multipart body, and writes them as JSON.
type fieldList struct {
	fields []field
	buffer []byte
	// overrides holds the values of methodField, for the headers segment.
	overrides []byte
	// reordered is set if a name is hex-encoded, which may break the canonical order.
	reordered bool
	sorted    []jsondoc.SortItem
	// raw and converted hold one name or value before and after its charset is decoded.
	raw, converted []byte
}

func (l *fieldList) reset() {
	l.fields, l.buffer, l.overrides, l.reordered = l.fields[:0], l.buffer[:0], l.overrides[:0], false
}

// begin starts the field at offset in the body. The caller appends a value to l.buffer and calls end.
func (l *fieldList) begin(name []byte, offset int) *BodyError {
	if len(l.fields) == maxFields {
		return &BodyError{Offset: offset, Reason: maxFieldsReason}
	}
	if len(name) >= jsondoc.MaxDepth && bytes.Count(name, []byte("[")) >= jsondoc.MaxDepth {
		return &BodyError{Offset: offset, Reason: jsondoc.MaxDepthReason}
	}
	start, base := len(l.buffer), bytes.IndexByte(name, '[')
	if base < 0 {
		base = len(name)
	}
	l.buffer = append(jsondoc.GrowIfNearlyFull(l.buffer), name...)
	l.fields = jsondoc.Push(l.fields, field{
		rest:    uint32(start + base),
		segment: span{uint32(start), uint32(start + base)},
		value:   span{start: uint32(len(l.buffer))},
	})
	return nil
}

func (l *fieldList) end() { l.fields[len(l.fields)-1].value.end = uint32(len(l.buffer)) }

// endWithText ends the field with a value in the given charset.
func (l *fieldList) endWithText(value []byte, c charset, offset int) *BodyError {
	value, ok := c.decode(&l.converted, value)
	if !ok {
		return &BodyError{Offset: offset, Reason: invalidCharsetReason}
	}
	if f := &l.fields[len(l.fields)-1]; string(l.buffer[f.segment.start:]) == methodField {
		l.overrides = appendPair(l.overrides, methodField, value)
	}
	l.buffer, _ = appendText(l.buffer, value)
	l.end()
	return nil
}

// appendText appends text as a JSON string, hex-encoded if it is binary. The encoding is injective.
func appendText(dst, text []byte) (out []byte, asText bool) {
	if jsondoc.PlainEnd(text, 0) == len(text) {
		return append(append(append(dst, '"'), text...), '"'), true
	}
	if !jsondoc.IsText(text) {
		return append(hex.AppendEncode(append(dst, binaryPrefix...), text), '"'), false
	}
	return jsondoc.AppendString(dst, text), true
}
