package protodoc

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// writeScalar writes one unpacked occurrence, and reports whether it is the zero value.
func (c *Converter) writeScalar(f *field, o occurrence) (isZero bool) {
	if f.wireType != protowire.BytesType {
		bits, _ := readNumber(c.data[valueOffset(o):], f.wireType)
		c.out, isZero = appendNumber(c.out, f.kind, bits)
		return isZero
	}
	s := c.findContent(o, f.number)
	switch content := c.data[s.start:s.end]; {
	case c.isPlain(s):
		c.out = append(append(append(c.out, '"'), content...), '"')
	case f.kind == protoreflect.BytesKind:
		c.out = appendBytes(c.out, content)
	case utf8.Valid(content):
		c.out = jsondoc.AppendString(c.out, content)
	default:
		c.failUTF8(f, s.start)
	}
	return s.start == s.end
}

// appendBytes appends content as a JSON string. Binary content follows a NUL character, which text never contains.
func appendBytes(dst, content []byte) []byte {
	if jsondoc.IsText(content) {
		return jsondoc.AppendString(dst, content)
	}
	if dst = append(dst, `"\u0000`...); len(content) > sha256.Size {
		sum := sha256.Sum256(content)
		return append(hex.AppendEncode(append(dst, "sha256:"...), sum[:]), '"')
	}
	return append(hex.AppendEncode(dst, content), '"')
}

// appendNumber appends the value that a decoder derives from bits, and reports whether it is the zero value.
func appendNumber(dst []byte, kind protoreflect.Kind, bits uint64) (out []byte, isZero bool) {
	value := int64(bits)
	switch kind {
	case protoreflect.BoolKind:
		return strconv.AppendBool(dst, bits != 0), bits == 0
	case protoreflect.Uint64Kind, protoreflect.Fixed64Kind:
		return strconv.AppendUint(dst, bits, 10), bits == 0
	case protoreflect.FloatKind:
		return appendFloat(dst, float64(math.Float32frombits(uint32(bits)))), bits == 0
	case protoreflect.DoubleKind:
		return appendFloat(dst, math.Float64frombits(bits)), bits == 0
	case protoreflect.Int32Kind, protoreflect.Sfixed32Kind:
		value = int64(int32(bits))
	case protoreflect.Uint32Kind:
		value = int64(uint32(bits))
	case protoreflect.Sint32Kind:
		value = protowire.DecodeZigZag(bits & math.MaxUint32)
	case protoreflect.Sint64Kind:
		value = protowire.DecodeZigZag(bits)
	default:
	}
	return strconv.AppendInt(dst, value, 10), value == 0
}

// maxExactInteger is the largest magnitude up to which a double represents every integer.
const maxExactInteger = 1 << 53

// appendFloat appends an integer as a number, and any other value as its bits, which costs less than decimal digits.
func appendFloat(dst []byte, value float64) []byte {
	switch {
	case math.IsNaN(value):
		return append(dst, `"NaN"`...)
	case math.Abs(value) <= maxExactInteger && value == float64(int64(value)):
		return strconv.AppendInt(dst, int64(value), 10)
	}
	var bits [8]byte
	binary.BigEndian.PutUint64(bits[:], math.Float64bits(value))
	return append(hex.AppendEncode(append(dst, '"'), bits[:]), '"')
}
