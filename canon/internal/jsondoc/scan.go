package jsondoc

import (
	"bytes"
	"fmt"
)

// MaxDepth is the nesting limit.
const MaxDepth = 64

// MaxDepthReason is the error reason for input that exceeds MaxDepth.
var MaxDepthReason = fmt.Sprintf("nesting is deeper than %d levels", MaxDepth)

// SyntaxError describes invalid JSON. It never contains the input.
type SyntaxError struct {
	Offset int
	Reason string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("%s at byte %d", e.Reason, e.Offset) }

// failed is the position that the scanner's methods return once they have set Scanner.err.
const failed = -1

// Scanner checks JSON text (RFC 8259, within RFC 7493's rules for Unicode and member names)
// and indexes it, in one pass. Its methods take the position of a value and return the
// position after it.
type Scanner struct {
	Document
	// Doubles is set if numbers will be rounded, so long ones are not verbatim.
	Doubles bool
	// trusted is set for generated text. It disables the limits and the duplicate name check of large objects.
	trusted bool
	err     *SyntaxError
	// slots is findDuplicateName's hash table.
	slots []uint32
	seen  nameFilter
}

// Scan validates and indexes text from a client. The scanner refers to text until the next call.
func (s *Scanner) Scan(text []byte) *SyntaxError {
	s.trusted, s.Tagged = false, false
	return s.scanText(text)
}

func (s *Scanner) scanText(text []byte) *SyntaxError {
	s.seen.advance(len(s.Members))
	s.Text, s.Members, s.names, s.err = text, s.Members[:0], s.names[:0], nil
	if end, _ := s.value(SkipSpace(text, 0), 0); end != failed {
		if end = SkipSpace(text, end); end < len(text) {
			s.fail(end, "text follows the JSON value")
		}
	}
	return s.err
}

// Index scans generated JSON, and panics if it is invalid.
func (s *Scanner) Index(text []byte, tagged bool) {
	s.trusted, s.Tagged = true, tagged
	if err := s.scanText(text); err != nil {
		panic("jsondoc: generated invalid JSON: " + err.Error())
	}
}

func (s *Scanner) fail(offset int, reason string) int {
	if offset >= len(s.Text) {
		offset, reason = len(s.Text), "the JSON text ends too soon"
	}
	s.err = &SyntaxError{Offset: offset, Reason: reason}
	return failed
}

// unexpected fails the scan, with a hint if the input uses a common JSON extension.
func (s *Scanner) unexpected(offset int, expected string) int {
	hint := ""
	switch c, rest := ByteAt(s.Text, offset), s.Text[offset:]; {
	case bytes.HasPrefix(rest, []byte("NaN")), bytes.HasPrefix(rest, []byte("Infinity")):
		hint = " (JSON has no NaN or Infinity)"
	case c == '/' || c == '#':
		hint = " (JSON has no comments)"
	case (c == ']' || c == '}') && bytes.HasSuffix(bytes.TrimSpace(s.Text[:offset]), []byte(",")):
		hint = " (JSON allows no trailing comma)"
	}
	return s.fail(offset, "expected "+expected+hint)
}

// ByteAt returns text[offset], or 0, which is invalid everywhere in JSON, past the end.
func ByteAt(text []byte, offset int) byte {
	if uint(offset) < uint(len(text)) {
		return text[offset]
	}
	return 0
}

func (s *Scanner) value(offset, depth int) (end int, verbatim bool) {
	text := s.Text
	switch c := ByteAt(text, offset); c {
	case '"':
		return s.string(PlainEnd(text, offset+1))
	case '{', '[':
		if depth == MaxDepth && !s.trusted {
			return s.fail(offset, MaxDepthReason), false
		}
		if c == '[' {
			return s.array(offset, depth+1)
		}
		return s.object(offset, depth+1)
	case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
		return s.number(offset)
	}
	if end = literalEnd(text, offset); end > offset {
		return end, true
	}
	return s.unexpected(offset, "a JSON value"), false
}

// literalEnd returns the end of the null, true or false at offset, or offset if there is none.
func literalEnd(text []byte, offset int) int {
	switch rest := text[offset:]; {
	case len(rest) >= 4 && (string(rest[:4]) == "null" || string(rest[:4]) == "true"):
		return offset + 4
	case len(rest) >= 5 && string(rest[:5]) == "false":
		return offset + 5
	}
	return offset
}

// string scans the rest of a string from an offset inside it.
func (s *Scanner) string(offset int) (end int, verbatim bool) {
	end, escapes := s.restOfString(offset)
	return end, escapes != otherEscapes
}

func (s *Scanner) number(offset int) (end int, verbatim bool) {
	end, form := ScanNumber(s.Text, offset)
	if form == malformedNumber {
		return s.fail(offset, "malformed JSON number"), false
	}
	if form == oversizedExponent && !s.trusted {
		return s.fail(offset, maxExponentReason), false
	}
	return end, form == canonicalNumber && (!s.Doubles || end-offset <= doubleDigits)
}

// array scans an array. Common elements are handled inline, since a call would cost as much as scanning them.
func (s *Scanner) array(open, depth int) (end int, verbatim bool) {
	text := s.Text
	offset := SkipSpace(text, open+1)
	verbatim = offset == open+1
	if ByteAt(text, offset) == ']' {
		return offset + 1, verbatim
	}
	for {
		same := true
		switch c := ByteAt(text, offset); {
		case c == '-':
			end, same = s.number(offset)
		case IsDigit(c):
			if end = shortIntegerEnd(text, offset); ByteAt(text, end) != ',' {
				end, same = s.number(offset)
			}
		case c == '"':
			if end = shortPlainEnd(text, offset+1); ByteAt(text, end) == '"' {
				end++
			} else if end == offset+1+shortRunSize {
				end, same = s.string(PlainEnd(text, end))
			} else {
				end, same = s.string(end)
			}
		case c == '{' && depth < MaxDepth:
			end, same = s.object(offset, depth+1)
		case c == '[' && depth < MaxDepth:
			end, same = s.array(offset, depth+1)
		default:
			if end = literalEnd(text, offset); end == offset {
				end, same = s.value(offset, depth)
			}
		}
		if verbatim = verbatim && same; end == failed {
			return failed, false
		}
		if ByteAt(text, end) == ',' && ByteAt(text, end+1) > ' ' {
			offset = end + 1
			continue
		}
		switch offset = SkipSpace(text, end); ByteAt(text, offset) {
		case ',':
			offset, verbatim = SkipSpace(text, offset+1), false
		case ']':
			return offset + 1, verbatim && offset == end
		default:
			return s.unexpected(offset, ", or ] after a JSON element"), false
		}
	}
}

// spacePeriod is a multiple of the length of any short pattern of white space.
const spacePeriod = 24

// SkipSpace is small enough to inline. It skips periodic white space one word at a time.
func SkipSpace(text []byte, offset int) int {
	for start := offset; uint(offset) < uint(len(text)) && isSpace[text[offset]]; {
		if offset++; offset-start == spacePeriod {
			for offset <= len(text)-8 && wordAt(text, offset) == wordAt(text, offset-spacePeriod) {
				offset += 8
			}
			start = offset
		}
	}
	return offset
}

var isSpace = [256]bool{' ': true, '\t': true, '\n': true, '\r': true}
