// Package urlpath normalizes request paths. Route matching, fingerprints and scope: [path] all
// use it, so they agree on which requests address the same resource.
package urlpath

import (
	"slices"
	"strings"
)

// stackSegments is the number of segments that Clean processes without a heap allocation.
const stackSegments = 32

// Split returns the number of segments in the path of target, and stores the first len(dst) of
// them in dst. It drops ";parameters" and empty segments, and resolves dot segments. The segments
// are still percent-encoded. If splitEncodedSlash is set, %2F also separates segments.
func Split(dst []string, target string, splitEncodedSlash bool) (count int) {
	start, parameters := 0, -1
	for i := 0; i <= len(target); i++ {
		separatorSize := 1
		if i < len(target) {
			switch c := target[i]; {
			case !delimiters[c]:
				continue
			case c == ';':
				if parameters < 0 {
					parameters = i
				}
				continue
			case c == '%':
				if !splitEncodedSlash || !startsWithEncodedSlash(target[i:]) {
					continue
				}
				separatorSize = len("%2F")
			case c != '/':
				target = target[:i]
			}
		}
		segment := target[start:i]
		if parameters >= 0 {
			segment = target[start:parameters]
		}
		switch dots := countDots(segment); {
		case dots == 2:
			count = max(count-1, 0)
		case dots == 0 && segment != "":
			if count < len(dst) {
				dst[count] = segment
			}
			count++
		}
		i += separatorSize - 1
		start, parameters = i+1, -1
	}
	return count
}

var delimiters = NewByteSet("/?#;%")

// countDots returns 1 for the segment ".", 2 for "..", in any encoding, and otherwise 0.
func countDots(segment string) int {
	if segment == "" || segment[0] != '.' && segment[0] != '%' {
		return 0
	}
	var buffer [2]byte
	if decoded, _ := Decode(buffer[:0], segment); string(decoded) == "." || string(decoded) == ".." {
		return len(decoded)
	}
	return 0
}

func startsWithEncodedSlash(text string) bool {
	c, ok := DecodeEscape(text, 0)
	return ok && c == '/'
}

// HasEncodedSlash reports whether the path of target contains %2F.
func HasEncodedSlash(target string) bool {
	path := trimQuery(target)
	return strings.Contains(path, "%2F") || strings.Contains(path, "%2f")
}

func trimQuery(target string) string {
	path, _, _ := strings.Cut(target, "?")
	path, _, _ = strings.Cut(path, "#")
	return path
}

// Clean joins the segments that Split returns, with their percent-encoding normalized.
// literals holds a pattern's decoded literal segments by index, and "" for each wildcard.
// A segment that equals its literal under case folding is replaced by that literal.
// For a path that is already clean, Clean returns a substring of target and does not allocate.
func Clean(target string, literals []string, splitEncodedSlash bool) string {
	if path := trimQuery(target); !splitEncodedSlash && isClean(path, literals) {
		return path
	}
	segments := make([]string, stackSegments)
	count := Split(segments, target, splitEncodedSlash)
	if count > len(segments) {
		segments = make([]string, count)
		Split(segments, target, splitEncodedSlash)
	}
	if count == 0 {
		return "/"
	}
	path := slices.Grow([]byte(nil), len(target))
	for i, segment := range segments[:count] {
		if path = append(path, '/'); i < len(literals) && MatchesLiteral(segment, literals[i]) {
			path = appendLiteral(path, literals[i])
		} else {
			path = AppendNormalized(path, segment)
		}
	}
	return string(path)
}

// isClean reports whether Clean would return path unchanged.
func isClean(path string, literals []string) bool {
	rest, more := strings.CutPrefix(path, "/")
	if !more || rest == "" {
		return more
	}
	for i := 0; more; i++ {
		var segment string
		segment, rest, more = strings.Cut(rest, "/")
		if segment == "" || countDots(segment) > 0 || !isNormalizedSegment(segment) {
			return false
		}
		if i < len(literals) && literals[i] != "" && !isEncodedLiteral(segment, literals[i]) {
			return false
		}
	}
	return true
}

func isEncodedLiteral(segment, literal string) bool {
	if segment == literal {
		return true
	}
	var buffer [3 * MaxLiteralSize]byte
	return segment == string(appendLiteral(buffer[:0], literal))
}

func appendLiteral(dst []byte, literal string) []byte {
	for i := range len(literal) {
		dst = AppendByte(dst, literal[i], segmentBytes)
	}
	return dst
}
