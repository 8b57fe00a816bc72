package canon

import (
	"bytes"
	"slices"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// shape is the structure that the rest of a field's name implies.
type shape uint8

const (
	leafShape shape = iota
	appendShape
	memberShape
	mixedShape
)

// appendJSON writes the fields as an object, in canonical form unless it sets l.reordered.
func (l *fieldList) appendJSON(dst []byte) []byte {
	l.sorted = slices.Grow(l.sorted[:0], len(l.fields))
	for i := range l.fields {
		l.sorted = append(l.sorted, jsondoc.SortItem{Index: i})
	}
	return l.appendObject(slices.Grow(dst, len(l.buffer)), l.sorted)
}

func (l *fieldList) segment(index int) []byte { return l.fields[index].segment.in(l.buffer) }

func (l *fieldList) appendObject(dst []byte, group []jsondoc.SortItem) []byte {
	for i := range group {
		group[i].Key = jsondoc.SortKey(l.segment(group[i].Index))
	}
	jsondoc.SortByName(group, 0, l.segment)
	dst = append(dst, '{')
	for len(group) > 0 {
		name, n := l.segment(group[0].Index), 1
		for n < len(group) && group[n].Key == group[0].Key && bytes.Equal(l.segment(group[n].Index), name) {
			n++
		}
		var asText bool
		if dst, asText = appendText(dst, name); !asText {
			l.reordered = true
		}
		dst, group = append(l.appendValue(append(dst, ':'), group[:n]), ','), group[n:]
	}
	return jsondoc.CloseWith(dst, '}')
}

// appendValue writes a group of fields with a common name prefix. The group is in request order.
func (l *fieldList) appendValue(dst []byte, group []jsondoc.SortItem) []byte {
	if f := &l.fields[group[0].Index]; len(group) == 1 && f.rest == f.value.start {
		return append(dst, f.value.in(l.buffer)...)
	}
	switch l.descend(group) {
	case leafShape:
		dst = l.appendEach(append(dst, jsondoc.RepeatedList...), group)
	case appendShape:
		dst = l.appendEach(append(dst, jsondoc.AppendedList...), group)
	case memberShape:
		if !l.sortByIndex(group) {
			return l.appendObject(dst, group)
		}
		for dst = append(dst, jsondoc.IndexedList...); len(group) > 0; {
			n := jsondoc.RunLength(group)
			dst, group = append(l.appendValue(dst, group[:n]), ','), group[n:]
		}
	case mixedShape:
		dst = append(dst, jsondoc.MixedList...)
		for _, item := range group {
			f := &l.fields[item.Index]
			dst, _ = appendText(dst, l.buffer[f.rest:f.value.start])
			dst = append(append(append(dst, ','), f.value.in(l.buffer)...), ',')
		}
	}
	return jsondoc.CloseWith(dst, ']')
}

func (l *fieldList) appendEach(dst []byte, group []jsondoc.SortItem) []byte {
	for i := range group {
		dst = jsondoc.Push(l.appendValue(dst, group[i:i+1]), ',')
	}
	return dst
}

// descend returns the common shape of group, and advances each field past its next brackets.
func (l *fieldList) descend(group []jsondoc.SortItem) shape {
	commonShape := l.fields[group[0].Index].nextSegment(l.buffer)
	for _, item := range group[1:] {
		if l.fields[item.Index].nextSegment(l.buffer) != commonShape {
			return mixedShape
		}
	}
	if commonShape == appendShape || commonShape == memberShape {
		for _, item := range group {
			f := &l.fields[item.Index]
			f.rest = f.segment.end + 1
		}
	}
	return commonShape
}

var brackets = [256]bool{'[': true, ']': true}

func (f *field) nextSegment(buffer []byte) shape {
	rest := buffer[f.rest:f.value.start]
	if len(rest) == 0 {
		return leafShape
	}
	end := 1
	for end < len(rest) && !brackets[rest[end]] {
		end++
	}
	if rest[0] != '[' || end == len(rest) || rest[end] != ']' {
		return mixedShape
	}
	if f.segment = (span{f.rest + 1, f.rest + uint32(end)}); end == 1 {
		return appendShape
	}
	return memberShape
}

// sortByIndex reports whether the segments are 0, 1, 2 and so on with no gap, and if so
// leaves the group in that order, with the index as its key.
func (l *fieldList) sortByIndex(group []jsondoc.SortItem) bool {
	for i := range group {
		index := arrayIndex(l.segment(group[i].Index))
		if index < 0 || index >= len(group) {
			return false
		}
		group[i].Key = uint64(index)
	}
	jsondoc.SortByKey(group)
	for i := 1; i < len(group); i++ {
		if group[i].Key > group[i-1].Key+1 {
			return false
		}
	}
	return group[0].Key == 0
}
