// Package protodoc converts a protobuf message to canonical JSON whose member names are field numbers, so that
// package canon can apply the same pointers to it as to JSON. docs/fingerprint.md specifies the conversion.
package protodoc

import (
	"cmp"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Schema holds what the conversion needs from the descriptors of a message and its submessages. It is immutable.
type Schema struct {
	// messages starts with the root.
	messages []*message
}

type message struct {
	// index is the position in Schema.messages.
	index int
	// fields is sorted by number.
	fields []field
	// byNumber holds the index in fields of each number below its length, or -1.
	byNumber   []int32
	oneofCount int
}

// cardinality is stored in records, so its values must not change.
type cardinality uint8

const (
	// implicit is a field without presence, whose zero value equals its absence.
	implicit cardinality = iota
	explicit
	oneofMember
	repeated
	mapped
)

type field struct {
	number protowire.Number
	// kind is BytesKind for a string that may contain invalid UTF-8, and Int32Kind for an enum.
	kind        protoreflect.Kind
	cardinality cardinality
	oneof       int
	// message is the type of a message, group or map entry.
	message *message
	// name and jsonName are empty in a decoded schema, unless a pointer uses one of them.
	name, jsonName string

	// indexFields derives these from the fields above.
	wireType protowire.Type
	sortKey  uint64
	// label is the member's name as JSON, with its colon.
	label []byte
}

// NewSchema returns the schema of the message type root.
func NewSchema(root protoreflect.MessageDescriptor) *Schema {
	s := &Schema{}
	s.addMessage(root, map[protoreflect.FullName]*message{})
	return s
}

func (s *Schema) addMessage(descriptor protoreflect.MessageDescriptor, known map[protoreflect.FullName]*message) *message {
	if m := known[descriptor.FullName()]; m != nil {
		return m
	}
	m := &message{index: len(s.messages)}
	known[descriptor.FullName()], s.messages = m, append(s.messages, m)
	declared := make([]protoreflect.FieldDescriptor, descriptor.Fields().Len())
	for i := range declared {
		declared[i] = descriptor.Fields().Get(i)
	}
	slices.SortFunc(declared, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	for _, d := range declared {
		f := field{number: d.Number(), kind: reduceKind(d), name: string(d.Name()), jsonName: d.JSONName()}
		switch oneof := d.ContainingOneof(); {
		case d.IsMap():
			f.cardinality = mapped
		case d.IsList():
			f.cardinality = repeated
		case oneof != nil && !oneof.IsSynthetic():
			f.cardinality, f.oneof = oneofMember, oneof.Index()
		case d.HasPresence():
			f.cardinality = explicit
		}
		if d.Message() != nil {
			f.message = s.addMessage(d.Message(), known)
		}
		m.fields = append(m.fields, f)
	}
	m.indexFields()
	return m
}

func reduceKind(d protoreflect.FieldDescriptor) protoreflect.Kind {
	switch validator, _ := d.(interface{ EnforceUTF8() bool }); {
	case d.Kind() == protoreflect.EnumKind:
		return protoreflect.Int32Kind
	case d.Kind() != protoreflect.StringKind, d.Syntax() == protoreflect.Proto3:
	case d.Syntax() == protoreflect.Proto2, validator == nil, !validator.EnforceUTF8():
		return protoreflect.BytesKind
	}
	return d.Kind()
}

// maxDirectNumber limits the size of message.byNumber.
const maxDirectNumber = 127

func (m *message) indexFields() {
	for i := range m.fields {
		f := &m.fields[i]
		f.wireType, f.sortKey = wireTypes[f.kind], rankNumber(f.number)|knownField|uint64(i)
		f.label = appendLabel(nil, f.number)
		if f.cardinality == oneofMember {
			m.oneofCount = max(m.oneofCount, f.oneof+1)
		}
		if f.number <= maxDirectNumber {
			m.byNumber = append(append(m.byNumber, slices.Repeat([]int32{-1}, int(f.number)-len(m.byNumber))...), int32(i))
		}
	}
}

var wireTypes = map[protoreflect.Kind]protowire.Type{
	protoreflect.BoolKind:  protowire.VarintType,
	protoreflect.Int32Kind: protowire.VarintType, protoreflect.Sint32Kind: protowire.VarintType, protoreflect.Uint32Kind: protowire.VarintType,
	protoreflect.Int64Kind: protowire.VarintType, protoreflect.Sint64Kind: protowire.VarintType, protoreflect.Uint64Kind: protowire.VarintType,
	protoreflect.Sfixed32Kind: protowire.Fixed32Type, protoreflect.Fixed32Kind: protowire.Fixed32Type, protoreflect.FloatKind: protowire.Fixed32Type,
	protoreflect.Sfixed64Kind: protowire.Fixed64Type, protoreflect.Fixed64Kind: protowire.Fixed64Type, protoreflect.DoubleKind: protowire.Fixed64Type,
	protoreflect.StringKind: protowire.BytesType, protoreflect.BytesKind: protowire.BytesType, protoreflect.MessageKind: protowire.BytesType,
	protoreflect.GroupKind: protowire.StartGroupType,
}

// findField returns the field with the given number, or nil.
func (m *message) findField(number protowire.Number) *field {
	if uint(number) < uint(len(m.byNumber)) {
		if i := m.byNumber[number]; i >= 0 {
			return &m.fields[i]
		}
		return nil
	}
	return m.searchField(number)
}

func (m *message) searchField(number protowire.Number) *field {
	if i, found := slices.BinarySearchFunc(m.fields, number, func(f field, number protowire.Number) int { return cmp.Compare(f.number, number) }); found {
		return &m.fields[i]
	}
	return nil
}

// A sort key has the rank of a field's number above rankShift. Below it are either knownField and an index in
// message.fields, or the number of an unknown field.
const (
	rankShift  = 30
	knownField = 1 << 29
)

// rankNumber returns a sort key that orders numbers as their decimal text: 1, 10, 11, 2.
func rankNumber(number protowire.Number) uint64 {
	padded, digitCount := uint64(number), uint64(9)
	for ; padded < 1e8; digitCount-- {
		padded *= 10
	}
	return (padded<<4 | digitCount) << rankShift
}

func appendLabel(dst []byte, number protowire.Number) []byte {
	return append(strconv.AppendInt(append(dst, '"'), int64(number), 10), '"', ':')
}

// memberName returns the field's number in decimal.
func (f *field) memberName() []byte { return f.label[1 : len(f.label)-2] }
