package canon

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/transform"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

type coding uint8

const (
	identityCoding coding = iota
	gzipCoding
	// unknownCoding also covers multiple codings. Such a body is hashed without decoding.
	unknownCoding
)

func readCoding(headers httpmsg.Headers) coding {
	found := identityCoding
	for name := range headers.Tokens("content-encoding") {
		switch {
		case strings.EqualFold(name, "identity"):
		case found == identityCoding && (strings.EqualFold(name, "gzip") || strings.EqualFold(name, "x-gzip")):
			found = gzipCoding
		default:
			return unknownCoding
		}
	}
	return found
}

type inflater struct {
	source bytes.Reader
	gzip   gzip.Reader
}

var inflaters = sync.Pool{New: func() any { return new(inflater) }}

// appendGunzipped decompresses body into dst, and returns ErrTooLarge as soon as dst exceeds limit bytes.
func appendGunzipped(dst, body []byte, limit int) ([]byte, error) {
	in := inflaters.Get().(*inflater)
	defer func() {
		in.source.Reset(nil)
		inflaters.Put(in)
	}()
	in.source.Reset(body)
	err := in.gzip.Reset(&in.source)
	for err == nil && len(dst) <= limit {
		if len(dst) == cap(dst) {
			dst = slices.Grow(dst, min(len(dst)+4096, limit+1-len(dst)))
		}
		var n int
		n, err = in.gzip.Read(dst[len(dst):min(cap(dst), limit+1)])
		dst = dst[:len(dst)+n]
	}
	switch {
	case len(dst) > limit:
		return dst, ErrTooLarge
	case !errors.Is(err, io.EOF):
		return dst, &BodyError{Offset: len(body) - in.source.Len(), Reason: "the gzip stream is corrupt or truncated"}
	}
	return dst, nil
}

const (
	unknownCharsetReason = "the declared charset is unknown"
	invalidCharsetReason = "the text is not valid in its declared charset"
)

// charset decodes text to UTF-8. Its zero value leaves text as it is.
type charset struct{ decoder *encoding.Decoder }

func findCharset(name string) (c charset, known bool) {
	if name == "" || strings.EqualFold(name, "utf-8") || strings.EqualFold(name, "utf8") {
		return charset{}, true
	}
	found, err := ianaindex.IANA.Encoding(name)
	if err != nil || found == nil {
		return charset{}, false
	}
	return charset{found.NewDecoder()}, true
}

// decode converts text to UTF-8, in buffer if a copy is needed. It fails at the first U+FFFD, which would make all
// invalid bytes equal, and then returns the text before it.
func (c charset) decode(buffer *[]byte, text []byte) (decoded []byte, ok bool) {
	if c.decoder == nil {
		return text, true
	}
	return c.convert(buffer, text)
}

func (c charset) convert(buffer *[]byte, text []byte) (decoded []byte, ok bool) {
	decoded, _, err := transform.Append(c.decoder, (*buffer)[:0], text)
	*buffer = decoded
	if offset := bytes.Index(decoded, []byte(string(utf8.RuneError))); offset >= 0 {
		return decoded[:offset], false
	}
	return decoded, err == nil
}
