package canon_test

import (
	"bytes"
	"encoding/json/jsontext"
	"math"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon"
)

// decoderOracle compares canonical forms with the results of the protobuf library's decoder.
type decoderOracle struct {
	messageType protoreflect.MessageDescriptor
	// pruning has a pointer that matches no value, so it must produce the same form through the pruner.
	direct, pruning *canon.Map
}

func newDecoderOracles(t tester) (oracles []decoderOracle) {
	for _, syntax := range []string{"proto3", "proto2"} {
		messageType := buildAllKindsType(t, syntax)
		pruning, err := canon.Decode(compile(t, canon.Options{Message: messageType, Exclude: []string{"/e/999999"}}).Encoded())
		if err != nil {
			t.Fatalf("%v", err)
		}
		oracles = append(oracles, decoderOracle{messageType, compile(t, canon.Options{Message: messageType}), pruning})
	}
	return oracles
}

// decode returns a nil message if data is refused.
func (o decoderOracle) decode(t tester, data []byte) (message proto.Message, form string) {
	got, err := o.direct.Canonicalize(newGRPCRequest(string(data)))
	if err != nil && (strings.Contains(err.Error(), "request type") || strings.Contains(err.Error(), "nesting")) {
		// The library is more lenient: it keeps a field of another wire type as an unknown field.
		return nil, ""
	}
	defer got.Release()
	message = dynamicpb.NewMessage(o.messageType)
	if libraryErr := proto.Unmarshal(data, message); (err == nil) != (libraryErr == nil) {
		t.Fatalf("%q: got the error %v, and the library %v", data, err, libraryErr)
	} else if err != nil {
		return nil, ""
	}
	pruned := canonicalize(t, o.pruning, newGRPCRequest(string(data)))
	defer pruned.Release()
	if _, value, _ := bytes.Cut(got.Bytes(), []byte("proto:")); !jsontext.Value(value).IsValid() || !bytes.Equal(got.Bytes(), pruned.Bytes()) {
		t.Fatalf("%q: got %s, and through the pruner %s", data, got.Bytes(), pruned.Bytes())
	}
	normalizeUnknownFields(message)
	return message, string(got.Bytes())
}

// normalizeUnknownFields gives the varints of unknown fields their shortest encoding, since proto.Equal compares bytes.
func normalizeUnknownFields(root proto.Message) {
	_ = protorange.Range(root.ProtoReflect(), func(path protopath.Values) error {
		message, isMessage := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !isMessage {
			return nil
		}
		var out []byte
		for rest := []byte(message.GetUnknown()); len(rest) > 0; {
			number, wireType, tagSize := protowire.ConsumeTag(rest)
			value := rest[tagSize:][:protowire.ConsumeFieldValue(number, wireType, rest[tagSize:])]
			switch out, rest = protowire.AppendTag(out, number, wireType), rest[tagSize+len(value):]; wireType {
			case protowire.VarintType:
				bits, _ := protowire.ConsumeVarint(value)
				out = protowire.AppendVarint(out, bits)
			case protowire.BytesType:
				content, _ := protowire.ConsumeBytes(value)
				out = protowire.AppendBytes(out, content)
			case protowire.StartGroupType:
				content, _ := protowire.ConsumeGroup(number, value)
				out = protowire.AppendGroup(out, number, content)
			default:
				out = append(out, value...)
			}
		}
		message.SetUnknown(out)
		return nil
	})
}

// check verifies that first has the form of its re-encoding, and the form of second exactly if the two are equal.
func (o decoderOracle) check(t tester, first, second []byte) (isValid bool) {
	firstMessage, firstForm := o.decode(t, first)
	if firstMessage == nil {
		return false
	}
	encoded, err := proto.Marshal(firstMessage)
	if _, form := o.decode(t, encoded); err != nil || form != firstForm {
		t.Fatalf("%q is %s, but its re-encoding %q is %s: %v", first, firstForm, encoded, form, err)
	}
	if secondMessage, secondForm := o.decode(t, second); secondMessage != nil && proto.Equal(firstMessage, secondMessage) != (firstForm == secondForm) {
		t.Fatalf("proto.Equal disagrees: %q is %s, and %q is %s", first, firstForm, second, secondForm)
	}
	return true
}

var (
	sampleBits    = rapid.SampledFrom([]uint64{0, 1, 2, 1 << 31, 1 << 32, 1 << 63, math.MaxUint64, math.Float64bits(1e21), math.Float64bits(0.1), 0x7f800000})
	sampleStrings = rapid.SampledFrom([]string{"", "a", "b", "\x00", "é\"", "\U0001F600", "\uFFFD", strings.Repeat("\x01", 200)})
)

// drawWireFields returns the encodings of random fields of messageType, including repeated and unknown ones.
func drawWireFields(t *rapid.T, messageType protoreflect.MessageDescriptor, depth int) (fields [][]byte) {
	for range rapid.IntRange(0, 8-2*depth).Draw(t, "count") {
		if index := rapid.IntRange(0, messageType.Fields().Len()).Draw(t, "field"); index < messageType.Fields().Len() {
			fields = append(fields, drawWireField(t, messageType.Fields().Get(index), depth))
		} else {
			fields = append(fields, rapid.SampledFrom([][]byte{{0xf0, 1, 0}, {0xf0, 1, 1}, {0xf2, 1, 0}, {0xfb, 1, 8, 1, 0xfc, 1}}).Draw(t, "unknown"))
		}
	}
	return fields
}

func drawWireField(t *rapid.T, field protoreflect.FieldDescriptor, depth int) []byte {
	wireType, value := protowire.VarintType, []byte(nil)
	switch bits := sampleBits.Draw(t, "bits"); field.Kind() {
	case protoreflect.MessageKind:
		wireType, value = protowire.BytesType, protowire.AppendBytes(nil, slices.Concat(drawWireFields(t, field.Message(), depth+1)...))
	case protoreflect.GroupKind:
		wireType, value = protowire.StartGroupType, protowire.AppendGroup(nil, field.Number(), slices.Concat(drawWireFields(t, field.Message(), depth+1)...))
	case protoreflect.StringKind, protoreflect.BytesKind:
		wireType, value = protowire.BytesType, protowire.AppendString(nil, sampleStrings.Draw(t, "text"))
	case protoreflect.Fixed32Kind, protoreflect.Sfixed32Kind, protoreflect.FloatKind:
		wireType, value = protowire.Fixed32Type, protowire.AppendFixed32(nil, uint32(bits))
	case protoreflect.Fixed64Kind, protoreflect.Sfixed64Kind, protoreflect.DoubleKind:
		wireType, value = protowire.Fixed64Type, protowire.AppendFixed64(nil, bits)
	default:
		value = protowire.AppendVarint(nil, bits)
	}
	if field.IsList() && wireType != protowire.BytesType && rapid.Bool().Draw(t, "packed") {
		wireType, value = protowire.BytesType, protowire.AppendBytes(nil, bytes.Repeat(value, rapid.IntRange(0, 2).Draw(t, "length")))
	}
	return append(protowire.AppendTag(nil, field.Number(), wireType), value...)
}

func TestProtobufFormAgreesWithTheLibrary(t *testing.T) {
	oracles := newDecoderOracles(t)
	rapid.Check(t, func(t *rapid.T) {
		oracle := oracles[rapid.IntRange(0, 1).Draw(t, "syntax")]
		fields := drawWireFields(t, oracle.messageType, 0)
		variant := append(rapid.Permutation(fields).Draw(t, "order"), drawWireFields(t, oracle.messageType, 3)...)
		if !oracle.check(t, slices.Concat(fields...), slices.Concat(variant...)) {
			t.Fatalf("the valid message %q is refused", fields)
		}
	})
}

// FuzzProtobuf compares a message with a copy in which replacement overwrites the bytes at offset.
func FuzzProtobuf(f *testing.F) {
	oracles := newDecoderOracles(f)
	for seed := range 30 {
		generator := rapid.Custom(func(t *rapid.T) [][]byte { return drawWireFields(t, oracles[seed%2].messageType, 0) })
		f.Add(slices.Concat(generator.Example(seed)...), uint8(seed), []byte{1})
	}
	f.Fuzz(func(t *testing.T, data []byte, offset uint8, replacement []byte) {
		start := min(int(offset), len(data))
		variant := slices.Concat(data[:start], replacement, data[min(start+len(replacement), len(data)):])
		for _, oracle := range oracles {
			oracle.check(t, data, variant)
		}
	})
}
