package urlpath

import (
	"bytes"
	"unicode"
	"unicode/utf8"
)

// MaxLiteralSize is the maximum size of a pattern's literal segment, in decoded bytes.
// The limit allows comparisons in stack buffers.
const MaxLiteralSize = 255

// AppendFolded appends the case-folded form of text, which is equal for all letter cases of text.
func AppendFolded(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		switch {
		case 'A' <= r && r <= 'Z':
			dst = append(dst, text[0]+'a'-'A')
		case size == 1:
			dst = append(dst, text[0])
		default:
			dst = utf8.AppendRune(dst, unicode.ToLower(unicode.ToUpper(r)))
		}
		text = text[size:]
	}
	return dst
}

// MatchesLiteral reports whether the percent-encoded segment equals the decoded literal under case folding.
func MatchesLiteral(segment, literal string) bool {
	var decodeBuffer, literalBuffer, foldedSegment, foldedLiteral [MaxLiteralSize]byte
	decoded, ok := Decode(decodeBuffer[:0], segment)
	return ok && bytes.Equal(AppendFolded(foldedSegment[:0], decoded), AppendFolded(foldedLiteral[:0], append(literalBuffer[:0], literal...)))
}
