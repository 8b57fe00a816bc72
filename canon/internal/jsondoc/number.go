package jsondoc

import (
	"fmt"
	"strconv"
)

const (
	// maxExponentDigits keeps the arithmetic on exponents within an int64.
	maxExponentDigits = 18
	// ECMAScript uses an exponent once the decimal point is further than this from the first digit.
	maxPoint, minPoint = 21, -5
)

var maxExponentReason = fmt.Sprintf("a JSON number's exponent has more than %d digits", maxExponentDigits)

// NumberForm says what a number needs to become canonical.
type NumberForm uint8

// The results of ScanNumber, valid forms first.
const (
	canonicalNumber NumberForm = iota
	// OtherNumber is valid, and may or may not be canonical.
	OtherNumber
	oversizedExponent
	malformedNumber
)

// IsDigit reports whether c is an ASCII digit.
func IsDigit(c byte) bool { return c-'0' <= 9 }

// DigitsEnd returns the end of the run of digits at offset.
func DigitsEnd(text []byte, offset int) int {
	for uint(offset) < uint(len(text)) && IsDigit(text[offset]) {
		offset++
	}
	return offset
}

// shortIntegerEnd returns the end of the longest digit run from start that is canonical under every map.
func shortIntegerEnd(text []byte, start int) int {
	end := start + 1
	for limit := min(len(text), start+doubleDigits); end < limit && IsDigit(text[end]) && text[start] != '0'; {
		end++
	}
	return end
}

// ScanNumber reads the JSON number at start, and returns the position after it.
func ScanNumber(text []byte, start int) (end int, form NumberForm) {
	first := start
	if ByteAt(text, first) == '-' {
		first++
	}
	end = DigitsEnd(text, first)
	if end == first || text[first] == '0' && end > first+1 {
		return end, malformedNumber
	}
	zero := text[first] == '0'
	if end-first > maxPoint {
		form = OtherNumber
	}
	if ByteAt(text, end) == '.' {
		fraction := end + 1
		if end = DigitsEnd(text, fraction); end == fraction {
			return end, malformedNumber
		}
		if text[end-1] == '0' || zero && end-fraction > 6 && string(text[fraction:fraction+6]) == "000000" {
			form = OtherNumber
		}
	} else if zero && first > start {
		form = OtherNumber
	}
	if ByteAt(text, end)|0x20 != 'e' {
		return end, form
	}
	if first = end + 1; ByteAt(text, first) == '+' || ByteAt(text, first) == '-' {
		first++
	}
	if end = DigitsEnd(text, first); end == first {
		return end, malformedNumber
	}
	for end-first > maxExponentDigits && text[first] == '0' {
		first++
	}
	if end-first > maxExponentDigits {
		return end, oversizedExponent
	}
	return end, OtherNumber
}

// decimal is the value 0.DIGITS times ten to the power point. Its digits are head and then
// tail, with no zero at either end; zero has none.
type decimal struct {
	negative   bool
	head, tail []byte
	point      int64
}

func (d *decimal) digits() int { return len(d.head) + len(d.tail) }

// parseDecimal reads a valid JSON number.
func parseDecimal(text []byte) (d decimal) {
	if d.negative = text[0] == '-'; d.negative {
		text = text[1:]
	}
	end := DigitsEnd(text, 0)
	d.head, d.tail, d.point = text[:end], nil, int64(end)
	if ByteAt(text, end) == '.' {
		fraction := end + 1
		end = DigitsEnd(text, fraction)
		d.tail = TrimZeros(text[fraction:end])
	}
	if d.head[0] == '0' {
		for d.head, d.point = nil, 0; len(d.tail) > 0 && d.tail[0] == '0'; d.point-- {
			d.tail = d.tail[1:]
		}
	}
	if len(d.tail) == 0 {
		d.head = TrimZeros(d.head)
	}
	if end < len(text) {
		d.point += parseExponent(text[end+1:])
	}
	return d
}

// TrimZeros removes the trailing zeros of digits.
func TrimZeros(digits []byte) []byte {
	for len(digits) > 0 && digits[len(digits)-1] == '0' {
		digits = digits[:len(digits)-1]
	}
	return digits
}

func parseExponent(text []byte) (exponent int64) {
	for _, c := range text {
		if IsDigit(c) {
			exponent = exponent*10 + int64(c-'0')
		}
	}
	if text[0] == '-' {
		return -exponent
	}
	return exponent
}

// appendTo formats d as ECMAScript's Number::toString does (RFC 8785, section 3.2.2.3).
func (d *decimal) appendTo(dst []byte) []byte {
	const zeros = "000000000000000000000"
	if d.digits() == 0 {
		return append(dst, '0')
	}
	if d.negative {
		dst = append(dst, '-')
	}
	switch {
	case d.point > maxPoint || d.point < minPoint:
		if dst = append(d.appendDigits(dst, 1), 'e'); d.point > 0 {
			dst = append(dst, '+')
		}
		return strconv.AppendInt(dst, d.point-1, 10)
	case d.point <= 0:
		dst = append(append(dst, "0."...), zeros[:-d.point]...)
		return d.appendDigits(dst, d.digits())
	}
	return append(d.appendDigits(dst, int(d.point)), zeros[:max(0, int(d.point)-d.digits())]...)
}

// appendDigits appends the digits, with a decimal point after the first integerDigits if more follow.
func (d *decimal) appendDigits(dst []byte, integerDigits int) []byte {
	switch {
	case integerDigits >= d.digits():
		return append(append(dst, d.head...), d.tail...)
	case integerDigits <= len(d.head):
		dst = append(append(dst, d.head[:integerDigits]...), '.')
		return append(append(dst, d.head[integerDigits:]...), d.tail...)
	}
	integerDigits -= len(d.head)
	dst = append(append(dst, d.head...), d.tail[:integerDigits]...)
	return append(append(dst, '.'), d.tail[integerDigits:]...)
}

// AppendNumber appends the valid JSON number text in canonical form, rounded to a double if double is set.
func AppendNumber(dst, text []byte, double bool) []byte {
	d := parseDecimal(text)
	if double {
		return d.appendRounded(dst)
	}
	return d.appendTo(dst)
}
