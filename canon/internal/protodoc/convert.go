package protodoc

import (
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// Converter converts messages. Its zero value is ready for use, and it reuses its buffers.
type Converter struct {
	data, out []byte
	err       *jsondoc.SyntaxError
	// skipsValidation is set if omitted fields are not checked.
	skipsValidation bool

	// These are stacks, with one run for each open message or map.
	occurrences []occurrence
	oneofs      []oneofCase
	mapKeys     []byte
	mapEntries  []mapEntry
}

// oneofCase is the last member of a oneof in the input, and the offset since which no other member occurs.
type oneofCase struct {
	sortKey uint64
	since   int
}

// Append validates data as a message of the schema, and appends it to dst as canonical JSON.
func (c *Converter) Append(dst []byte, schema *Schema, data []byte, omission *Omission) ([]byte, *jsondoc.SyntaxError) {
	c.skipsValidation = false
	return c.convert(dst, schema, data, omission)
}

// Extract is like Append, but does not validate the content of the fields that omission selects.
func (c *Converter) Extract(dst []byte, schema *Schema, data []byte, omission *Omission) ([]byte, *jsondoc.SyntaxError) {
	c.skipsValidation = true
	return c.convert(dst, schema, data, omission)
}

func (c *Converter) convert(dst []byte, schema *Schema, data []byte, omission *Omission) ([]byte, *jsondoc.SyntaxError) {
	c.data, c.out, c.err = data, dst, nil
	c.occurrences, c.oneofs, c.mapKeys, c.mapEntries = c.occurrences[:0], c.oneofs[:0], c.mapKeys[:0], c.mapEntries[:0]
	c.scanMessage(schema.messages[0], span{0, len(data)}, 0)
	c.writeFields(schema.messages[0], c.occurrences, omission, 0)
	dst, c.data, c.out = c.out, nil, nil
	return dst, c.err
}

// Footprint returns the total capacity of the buffers of c, in bytes.
func (c *Converter) Footprint() int {
	return 16*(cap(c.occurrences)+cap(c.oneofs)) + cap(c.mapKeys) + 16*cap(c.mapEntries)
}

// writeMessage writes the merged occurrences of the message field f, which is at depth.
func (c *Converter) writeMessage(f *field, occurrences []occurrence, omission *Omission, depth int) {
	base := len(c.occurrences)
	for _, o := range occurrences {
		c.scanMessage(f.message, c.findContent(o, f.number), depth+1)
	}
	c.writeFields(f.message, c.occurrences[base:], omission, depth+1)
	c.occurrences = c.occurrences[:base]
}

// writeFields writes an object for the occurrences of m's fields, which are in input order.
func (c *Converter) writeFields(m *message, occurrences []occurrence, omission *Omission, depth int) {
	oneofBase := len(c.oneofs)
	if m.oneofCount > 0 && len(occurrences) > 0 && c.err == nil {
		c.pushOneofCases(m, occurrences)
	}
	jsondoc.SortByKey(occurrences)
	c.out = append(c.out, '{')
	for len(occurrences) > 0 && c.err == nil {
		key, count := occurrences[0].Key, 1
		for count < len(occurrences) && occurrences[count].Key == key {
			count++
		}
		run := occurrences[:count]
		if occurrences = occurrences[count:]; key&knownField == 0 {
			c.writeUnknownField(protowire.Number(key%knownField), run)
			continue
		}
		f := &m.fields[key%knownField]
		var inner *Omission
		if omission != nil {
			inner = omission.fields[key%knownField]
		}
		if inner == wholeField {
			if !c.skipsValidation {
				c.validate(f, run, depth)
			}
			continue
		}
		if f.cardinality == oneofMember {
			if run = c.dropReplaced(f, run, c.oneofs[oneofBase+f.oneof], depth); len(run) == 0 {
				continue
			}
		}
		length := len(c.out)
		var isPresent bool
		if c.out = append(c.out, f.label...); count == 1 && f.message == nil && f.cardinality == implicit {
			// This is the most common case.
			isPresent = !c.writeScalar(f, run[0])
		} else {
			isPresent = c.writeValue(f, run, inner, depth)
		}
		if isPresent {
			c.out = append(c.out, ',')
		} else {
			c.out = c.out[:length]
		}
	}
	c.out, c.oneofs = jsondoc.CloseWith(c.out, '}'), c.oneofs[:oneofBase]
}

func (c *Converter) pushOneofCases(m *message, occurrences []occurrence) {
	base := len(c.oneofs)
	for range m.oneofCount {
		c.oneofs = append(c.oneofs, oneofCase{})
	}
	for _, o := range occurrences {
		if o.Key&knownField == 0 {
			continue
		}
		if f := &m.fields[o.Key%knownField]; f.cardinality == oneofMember && c.oneofs[base+f.oneof].sortKey != o.Key {
			c.oneofs[base+f.oneof] = oneofCase{o.Key, valueOffset(o)}
		}
	}
}

// dropReplaced returns the occurrences of f that no other member of its oneof follows.
func (c *Converter) dropReplaced(f *field, occurrences []occurrence, last oneofCase, depth int) []occurrence {
	count := 0
	for count < len(occurrences) && valueOffset(occurrences[count]) < last.since {
		count++
	}
	c.validate(f, occurrences[:count], depth)
	return occurrences[count:]
}

// writeValue writes the value of f, and reports whether the field is present.
func (c *Converter) writeValue(f *field, occurrences []occurrence, omission *Omission, depth int) (present bool) {
	switch last := len(occurrences) - 1; {
	case f.cardinality == mapped:
		c.writeMap(f, occurrences, depth)
	case f.cardinality == repeated:
		return c.writeList(f, occurrences, omission, depth)
	case f.message != nil:
		c.writeMessage(f, occurrences, omission, depth)
	default:
		if last > 0 {
			c.validate(f, occurrences[:last], depth)
		}
		return !c.writeScalar(f, occurrences[last]) || f.cardinality != implicit
	}
	return true
}

func (c *Converter) writeList(f *field, occurrences []occurrence, omission *Omission, depth int) (present bool) {
	c.out = append(c.out, '[')
	length := len(c.out)
	for i, o := range occurrences {
		switch {
		case c.err != nil:
			return false
		case f.message != nil:
			c.writeMessage(f, occurrences[i:i+1], omission, depth)
		case wireTypeOf(o) != f.wireType:
			c.writePacked(f, o)
			continue
		default:
			c.writeScalar(f, o)
		}
		c.out = jsondoc.Push(c.out, ',')
	}
	present = len(c.out) > length
	c.out = jsondoc.CloseWith(c.out, ']')
	return present
}

// writePacked writes each element of a packed occurrence, followed by a comma.
func (c *Converter) writePacked(f *field, o occurrence) {
	for s := c.findContent(o, f.number); s.start < s.end; {
		bits, size := readNumber(c.data[s.start:s.end], f.wireType)
		if size < 0 {
			c.fail(s.start, malformedReason)
			return
		}
		c.out, _ = appendNumber(c.out, f.kind, bits)
		c.out, s.start = jsondoc.Push(c.out, ','), s.start+size
	}
}

// writeUnknownField writes a member whose value lists the wire type and the value of each occurrence.
func (c *Converter) writeUnknownField(number protowire.Number, occurrences []occurrence) {
	out := append(appendLabel(c.out, number), '[')
	for _, o := range occurrences {
		wireType := wireTypeOf(o)
		if out = append(out, '0'+byte(wireType), ','); wireType == protowire.BytesType || wireType == protowire.StartGroupType {
			s := c.findContent(o, number)
			out = appendBytes(out, c.data[s.start:s.end])
		} else {
			bits, _ := readNumber(c.data[valueOffset(o):], wireType)
			out = strconv.AppendUint(out, bits, 10)
		}
		out = jsondoc.Push(out, ',')
	}
	c.out = append(jsondoc.CloseWith(out, ']'), ',')
}
