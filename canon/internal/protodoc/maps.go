package protodoc

import (
	"bytes"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// mapEntry is an entry of a map that is being written.
type mapEntry struct {
	// keyStart and keyEnd are offsets in Converter.mapKeys.
	keyStart, keyEnd uint32
	// valueStart and valueEnd delimit the occurrences of the value in Converter.occurrences.
	valueStart, valueEnd uint32
}

// writeMap writes the entries of f as an object. The last entry with a key replaces the earlier ones.
func (c *Converter) writeMap(f *field, occurrences []occurrence, depth int) {
	base, keyBase, entryBase := len(c.occurrences), len(c.mapKeys), len(c.mapEntries)
	for _, o := range occurrences {
		c.pushMapEntry(f.message, c.findContent(o, f.number), depth+1)
	}
	if c.err != nil {
		return
	}
	entries, keys := c.mapEntries[entryBase:], c.mapKeys
	getKey := func(index int) []byte { return keys[entries[index].keyStart:entries[index].keyEnd] }
	// The occurrences have been read, so their memory holds the sort order.
	order := occurrences
	for i := range order {
		order[i] = jsondoc.SortItem{Key: jsondoc.SortKey(getKey(i)), Index: i}
	}
	jsondoc.SortByName(order, 0, getKey)

	valueField := &f.message.fields[1]
	c.out = append(c.out, '{')
	for i, item := range order {
		key, values := getKey(item.Index), c.occurrences[entries[item.Index].valueStart:entries[item.Index].valueEnd]
		if i+1 < len(order) && bytes.Equal(key, getKey(order[i+1].Index)) {
			c.validate(valueField, values, depth+1)
			continue
		}
		switch c.out = append(jsondoc.AppendString(c.out, key), ':'); {
		case len(values) > 0 || valueField.message != nil:
			c.writeValue(valueField, values, nil, depth+1)
		case valueField.wireType == protowire.BytesType:
			c.out = append(c.out, `""`...)
		default:
			c.out, _ = appendNumber(c.out, valueField.kind, 0)
		}
		c.out = jsondoc.Push(c.out, ',')
	}
	c.out = jsondoc.CloseWith(c.out, '}')
	c.occurrences, c.mapKeys, c.mapEntries = c.occurrences[:base], c.mapKeys[:keyBase], c.mapEntries[:entryBase]
}

// pushMapEntry reads the key of the entry in s, and keeps the occurrences of its value. Decoders discard the unknown
// fields of an entry.
func (c *Converter) pushMapEntry(m *message, s span, depth int) {
	base, keyStart := len(c.occurrences), len(c.mapKeys)
	if c.scanMessage(m, s, depth); c.err != nil {
		return
	}
	keyField, end := &m.fields[0], base
	if keyField.wireType != protowire.BytesType {
		c.mapKeys, _ = appendNumber(c.mapKeys, keyField.kind, 0)
	}
	for _, o := range c.occurrences[base:] {
		switch {
		case o.Key == m.fields[1].sortKey:
			c.occurrences[end], end = o, end+1
		case o.Key != keyField.sortKey:
		case keyField.wireType == protowire.BytesType:
			key := c.findContent(o, keyField.number)
			if c.mapKeys = append(c.mapKeys[:keyStart], c.data[key.start:key.end]...); !utf8.Valid(c.mapKeys[keyStart:]) {
				c.failUTF8(keyField, key.start)
			}
		default:
			bits, _ := readNumber(c.data[valueOffset(o):], keyField.wireType)
			c.mapKeys, _ = appendNumber(c.mapKeys[:keyStart], keyField.kind, bits)
		}
	}
	c.occurrences = c.occurrences[:end]
	c.mapEntries = jsondoc.Push(c.mapEntries, mapEntry{uint32(keyStart), uint32(len(c.mapKeys)), uint32(base), uint32(end)})
}
