package urlpath

// Alphanumeric lists the ASCII letters and digits.
const Alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

const upperHex = "0123456789ABCDEF"

// ByteSet is a set of byte values.
type ByteSet [256]bool

// NewByteSet returns the set of the bytes in members.
func NewByteSet(members string) *ByteSet {
	var set ByteSet
	for i := range len(members) {
		set[members[i]] = true
	}
	return &set
}

// PrefixLength returns the number of leading bytes of text that are in the set.
func (s *ByteSet) PrefixLength(text string) (length int) {
	for length < len(text) && s[text[length]] {
		length++
	}
	return length
}

var (
	// Unreserved is the set of RFC 3986, section 2.3.
	Unreserved = NewByteSet(Alphanumeric + "-._~")
	// targetBytes may appear unescaped in a path or query (RFC 3986, section 3.4).
	targetBytes = NewByteSet(Alphanumeric + "-._~" + "!$&'()*+,;=:@/?")
	// segmentBytes may appear unescaped in a segment of a clean path.
	segmentBytes = NewByteSet(Alphanumeric + "-._~" + "!$&'()*+,=:@")
)

// hexValues is -1 for a byte that is not a hex digit.
var hexValues = func() (values [256]int8) {
	for i := range values {
		values[i] = -1
	}
	for i := range int8(16) {
		values[upperHex[i]], values[upperHex[i]|0x20] = i, i
	}
	return values
}()

// DecodeEscape decodes the escape at text[offset:], and reports whether there is one.
func DecodeEscape[T string | []byte](text T, offset int) (c byte, ok bool) {
	if text[offset] != '%' || offset+2 >= len(text) {
		return 0, false
	}
	high, low := hexValues[text[offset+1]], hexValues[text[offset+2]]
	return byte(high)<<4 | byte(low), high|low >= 0
}

// Decode appends the decoded segment to dst, and fails if it exceeds the capacity of dst.
// A % that does not start an escape is copied.
func Decode(dst []byte, segment string) (decoded []byte, ok bool) {
	for i := 0; i < len(segment); i++ {
		if len(dst) == cap(dst) {
			return nil, false
		}
		c := segment[i]
		if escaped, ok := DecodeEscape(segment, i); ok {
			c, i = escaped, i+2
		}
		dst = append(dst, c)
	}
	return dst, true
}

// AppendByte appends c if it is in unescaped, and otherwise its escape.
func AppendByte(dst []byte, c byte, unescaped *ByteSet) []byte {
	if unescaped[c] {
		return append(dst, c)
	}
	return append(dst, '%', upperHex[c>>4], upperHex[c&15])
}

// AppendNormalized appends text with canonical percent-encoding. A reserved character stays
// distinct from its escape, since an upstream may interpret them differently: / and %2F, + and %2B.
func AppendNormalized(dst []byte, text string) []byte {
	i := targetBytes.PrefixLength(text)
	for dst = append(dst, text[:i]...); i < len(text); i++ {
		c, unescaped := text[i], targetBytes
		if decoded, ok := DecodeEscape(text, i); ok {
			c, unescaped, i = decoded, Unreserved, i+2
		}
		dst = AppendByte(dst, c, unescaped)
	}
	return dst
}

// Normalize is AppendNormalized for a string result. It does not allocate if text has no byte to escape or decode.
func Normalize(text string) string {
	if targetBytes.PrefixLength(text) == len(text) {
		return text
	}
	return string(AppendNormalized(nil, text))
}

// isNormalizedSegment reports whether segment has no parameters and is unchanged by AppendNormalized.
func isNormalizedSegment(segment string) bool {
	for {
		if segment = segment[segmentBytes.PrefixLength(segment):]; segment == "" {
			return true
		}
		c, ok := DecodeEscape(segment, 0)
		if !ok || Unreserved[c] || segment[1] != upperHex[c>>4] || segment[2] != upperHex[c&15] {
			return false
		}
		segment = segment[len("%XX"):]
	}
}
