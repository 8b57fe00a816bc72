package jsondoc

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	lowBits  = 0x0101010101010101
	highBits = 0x8080808080808080
	upperHex = "0123456789ABCDEF"
	lowerHex = "0123456789abcdef"
)

// specialByteMask sets the high bit of the quotes, backslashes and control characters in word. Only the lowest set
// bit is exact.
func specialByteMask(word uint64) uint64 {
	return ((word ^ lowBits*0x02 - lowBits*0x21) | (word ^ lowBits*'\\' - lowBits)) &^ word & highBits
}

// PlainBytes holds the ASCII characters that need no escape.
var PlainBytes = func() (set [256]bool) {
	for c := range byte(utf8.RuneSelf) {
		set[c] = !isSpecial(c)
	}
	return set
}()

func isSpecial(c byte) bool { return c < ' ' || c == '"' || c == '\\' }

// wordAt returns the eight bytes at offset as a little-endian word.
func wordAt(text []byte, offset int) uint64 {
	return binary.LittleEndian.Uint64(text[offset : offset+8 : offset+8])
}

// nonPlainByteMask is specialByteMask that also marks non-ASCII bytes.
func nonPlainByteMask(word uint64) uint64 {
	return ((word ^ lowBits*0x02 - lowBits*0x21) | (word ^ lowBits*'\\' - lowBits) | word) & highBits
}

// PlainEnd returns the position of the first special or non-ASCII byte from offset.
func PlainEnd(text []byte, offset int) int {
	for ; offset <= len(text)-8; offset += 8 {
		if marks := nonPlainByteMask(wordAt(text, offset)); marks != 0 {
			return offset + bits.TrailingZeros64(marks)>>3
		}
	}
	for offset < len(text) && PlainBytes[text[offset]] {
		offset++
	}
	return offset
}

// shortPlainEnd is PlainEnd limited to shortRunSize bytes. It is inlined, which is faster for short runs.
func shortPlainEnd(text []byte, offset int) int {
	for limit := min(len(text), offset+shortRunSize); offset < limit && PlainBytes[text[offset]]; {
		offset++
	}
	return offset
}

const shortRunSize = 16

// NextSpecial returns the position of the first special byte from offset, or the end of text.
func NextSpecial(text []byte, offset int) int {
	for ; offset <= len(text)-8; offset += 8 {
		if marks := specialByteMask(wordAt(text, offset)); marks != 0 {
			return offset + bits.TrailingZeros64(marks)>>3
		}
	}
	for offset < len(text) && !isSpecial(text[offset]) {
		offset++
	}
	return offset
}

// escapes classifies the escape sequences in a string.
type escapes uint8

const (
	noEscapes escapes = iota
	canonicalEscapes
	otherEscapes
)

// restOfString validates a string from an offset inside it, and returns the offset after it.
func (s *Scanner) restOfString(offset int) (end int, found escapes) {
	text := s.Text
	for {
		switch c := ByteAt(text, offset); {
		case c == '"':
			return offset + 1, found
		case c == '\\':
			switch next := ByteAt(text, offset+1); {
			case next == '/':
				offset, found = offset+2, otherEscapes
			case unescaped[next] != 0:
				offset, found = offset+2, max(found, canonicalEscapes)
			default:
				r, size := unicodeEscape(text[offset:])
				if size == 0 {
					return s.fail(offset, "invalid escape in a JSON string"), found
				}
				if utf16.IsSurrogate(r) {
					return s.fail(offset, "unpaired surrogate in a JSON string"), found
				}
				offset, found = offset+size, otherEscapes
			}
		case c < ' ':
			return s.fail(offset, "unescaped control character in a JSON string"), found
		case c < utf8.RuneSelf:
			if offset, end = shortPlainEnd(text, offset+1), offset+1+shortRunSize; offset == end {
				offset = PlainEnd(text, offset)
			}
		case c-0xC2 <= 0xDF-0xC2 && ByteAt(text, offset+1)&0xC0 == 0x80 && ByteAt(text, offset+2) < utf8.RuneSelf:
			// Fast path for a single two-byte character.
			offset += 2
		default:
			end = NextSpecial(text, offset)
			if !utf8.Valid(text[offset:end]) {
				return s.fail(offset+validPrefix(text[offset:end]), "invalid UTF-8 in a JSON string"), found
			}
			offset = end
		}
	}
}

func validPrefix(text []byte) (length int) {
	for {
		r, size := utf8.DecodeRune(text[length:])
		if r == utf8.RuneError && size <= 1 {
			return length
		}
		length += size
	}
}

// unescaped maps the second byte of a two-byte escape to its value.
var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// hexValues is -1 for a byte that is not a hex digit.
var hexValues = func() (values [256]int8) {
	for i := range values {
		values[i] = -1
	}
	for i := range int8(16) {
		values[lowerHex[i]], values[upperHex[i]] = i, i
	}
	return values
}()

// codeUnit reads \uXXXX, and is negative if text starts with anything else.
func codeUnit(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' {
		return -1
	}
	return rune(hexValues[text[2]])<<12 | rune(hexValues[text[3]])<<8 | rune(hexValues[text[4]])<<4 | rune(hexValues[text[5]])
}

// unicodeEscape reads one \uXXXX or a surrogate pair. Its size is 0 if there is neither.
func unicodeEscape(text []byte) (r rune, size int) {
	if r = codeUnit(text); r < 0 {
		return 0, 0
	}
	if utf16.IsSurrogate(r) {
		if pair := utf16.DecodeRune(r, codeUnit(text[6:])); pair != utf8.RuneError {
			return pair, 12
		}
	}
	return r, 6
}

// IsText reports whether text is valid UTF-8 whose only control characters are tabs and line breaks.
func IsText(text []byte) bool {
	for offset := NextSpecial(text, 0); offset < len(text); offset = NextSpecial(text, offset+1) {
		if c := text[offset]; c < ' ' && c != '\t' && c != '\n' && c != '\r' {
			return false
		}
	}
	return utf8.Valid(text)
}
