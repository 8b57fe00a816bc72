package protodoc

import (
	"errors"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Every record stores its schema, so the encoding is compact, about two bytes for a field, and must not change:
//
//	the number of messages
//	for each message, each field and then a zero
//
// A field is:
//
//	twice the difference from the previous field's number, plus one if names follow
//	its kind times eight, plus its cardinality
//	for a message or group, the index of its type
//	for a member of a oneof, the index of the oneof
//	its name and JSON name, each after its length
//
// All integers are varints.
const cardinalityBits = 3

var errCorruptSchema = errors.New("the stored protobuf schema is corrupt")

// Encode returns the schema as records store it. It retains a field's names only if isUsed accepts one of them.
func (s *Schema) Encode(isUsed func(name string) bool) []byte {
	encoded := protowire.AppendVarint(nil, uint64(len(s.messages)))
	for _, m := range s.messages {
		previous := protowire.Number(0)
		for _, f := range m.fields {
			isNamed := f.name != "" && (isUsed(f.name) || isUsed(f.jsonName))
			encoded = protowire.AppendVarint(encoded, uint64(f.number-previous)<<1|protowire.EncodeBool(isNamed))
			encoded = protowire.AppendVarint(encoded, uint64(f.kind)<<cardinalityBits|uint64(f.cardinality))
			if previous = f.number; f.message != nil {
				encoded = protowire.AppendVarint(encoded, uint64(f.message.index))
			}
			if f.cardinality == oneofMember {
				encoded = protowire.AppendVarint(encoded, uint64(f.oneof))
			}
			if isNamed {
				encoded = protowire.AppendString(protowire.AppendString(encoded, f.name), f.jsonName)
			}
		}
		encoded = append(encoded, 0)
	}
	return encoded
}

// schemaReader returns zero values once it is corrupt.
type schemaReader struct {
	rest    []byte
	corrupt bool
}

func (r *schemaReader) readInt(maxValue int) int {
	value, size := protowire.ConsumeVarint(r.rest)
	if r.corrupt = r.corrupt || size < 0 || value > uint64(maxValue); r.corrupt {
		return 0
	}
	r.rest = r.rest[size:]
	return int(value)
}

func (r *schemaReader) readString() string {
	text, size := protowire.ConsumeString(r.rest)
	if r.corrupt = r.corrupt || size < 0; !r.corrupt {
		r.rest = r.rest[size:]
	}
	return text
}

// DecodeSchema is the inverse of Encode.
func DecodeSchema(encoded []byte) (*Schema, error) {
	r := schemaReader{rest: encoded}
	s := &Schema{messages: make([]*message, r.readInt(len(encoded)))}
	for i := range s.messages {
		s.messages[i] = &message{index: i}
	}
	for _, m := range s.messages {
		number := 0
		for head := r.readInt(math.MaxInt32); head != 0; head = r.readInt(math.MaxInt32) {
			number += head >> 1
			f := r.readField(s, len(encoded), head&1 != 0)
			f.number = protowire.Number(number)
			if r.corrupt || head>>1 == 0 || number > int(protowire.MaxValidNumber) {
				return nil, errCorruptSchema
			}
			m.fields = append(m.fields, f)
		}
		m.indexFields()
	}
	if r.corrupt || len(r.rest) > 0 || len(s.messages) == 0 || !s.hasValidMapEntries() {
		return nil, errCorruptSchema
	}
	return s, nil
}

func (r *schemaReader) readField(s *Schema, maxOneof int, isNamed bool) (f field) {
	kindAndCardinality := r.readInt(math.MaxUint8)
	f.kind, f.cardinality = protoreflect.Kind(kindAndCardinality>>cardinalityBits), cardinality(kindAndCardinality&(1<<cardinalityBits-1))
	if _, known := wireTypes[f.kind]; !known || f.cardinality > mapped {
		r.corrupt = true
	}
	if f.kind == protoreflect.MessageKind || f.kind == protoreflect.GroupKind {
		f.message = s.messages[r.readInt(len(s.messages)-1)]
	}
	if f.cardinality == oneofMember {
		f.oneof = r.readInt(maxOneof)
	}
	if isNamed {
		f.name, f.jsonName = r.readString(), r.readString()
	}
	return f
}

func (s *Schema) hasValidMapEntries() bool {
	for _, m := range s.messages {
		for _, f := range m.fields {
			if f.cardinality == mapped && (f.message == nil || !f.message.isMapEntry()) {
				return false
			}
		}
	}
	return true
}

func (m *message) isMapEntry() bool {
	if len(m.fields) != 2 {
		return false
	}
	key, value := &m.fields[0], &m.fields[1]
	return value.number == 2 && key.message == nil && key.cardinality <= explicit && value.cardinality <= explicit
}
