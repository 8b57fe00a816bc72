package jsondoc

import "unicode/utf8"

// readEscape decodes the valid escape that text starts with.
func readEscape(text []byte) (r rune, size int) {
	if c := unescaped[text[1]]; c != 0 {
		return rune(c), 2
	}
	return unicodeEscape(text)
}

// StringEnd returns the position after the valid string that opens at open.
func StringEnd(text []byte, open int) (end int, escaped bool) {
	for offset := open + 1; ; offset, escaped = offset+2, true {
		if offset = NextSpecial(text, offset); text[offset] == '"' {
			return offset + 1, escaped
		}
	}
}

// AppendUnescaped decodes the content between the quotes of a valid string.
func AppendUnescaped(dst, content []byte) []byte {
	for offset := 0; offset < len(content); {
		if content[offset] == '\\' {
			r, size := readEscape(content[offset:])
			dst, offset = utf8.AppendRune(dst, r), offset+size
			continue
		}
		end := NextSpecial(content, offset)
		dst, offset = append(dst, content[offset:end]...), end
	}
	return dst
}

// appendCanonicalString appends the canonical encoding of the valid string that starts at open, and returns the
// offset after it.
func appendCanonicalString(dst, text []byte, open int) ([]byte, int) {
	for from, offset := open, open+1; ; from = offset {
		if offset = NextSpecial(text, offset); text[offset] == '"' {
			return append(dst, text[from:offset+1]...), offset + 1
		}
		dst = append(dst, text[from:offset]...)
		for text[offset] == '\\' {
			r, size := readEscape(text[offset:])
			if offset += size; r < utf8.RuneSelf && isSpecial(byte(r)) {
				dst = appendEscape(dst, byte(r))
			} else {
				dst = utf8.AppendRune(dst, r)
			}
		}
	}
}

// AppendString writes valid UTF-8 as a canonical string (RFC 8785, section 3.2.2.2).
func AppendString(dst, content []byte) []byte {
	dst = append(dst, '"')
	for {
		offset := NextSpecial(content, 0)
		if dst = append(dst, content[:offset]...); offset == len(content) {
			return append(dst, '"')
		}
		dst, content = appendEscape(dst, content[offset]), content[offset+1:]
	}
}

var shortEscapes = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}

func appendEscape(dst []byte, c byte) []byte {
	if short := shortEscapes[c]; short != 0 {
		return append(dst, '\\', short)
	}
	return append(dst, '\\', 'u', '0', '0', lowerHex[c>>4], lowerHex[c&15])
}
