package canon

import (
	"bytes"
	"slices"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
	"github.com/idemgate/idemgate/canon/urlpath"
)

// readForm reads application/x-www-form-urlencoded.
func (l *fieldList) readForm(body []byte, c charset) *BodyError {
	for offset := 0; offset < len(body); offset++ {
		if body[offset] == '&' {
			continue
		}
		text := body[offset:]
		if end := bytes.IndexByte(text, '&'); end >= 0 {
			text = text[:end]
		}
		if err := l.addFormField(text, c, offset); err != nil {
			return err
		}
		offset += len(text)
	}
	return nil
}

func (l *fieldList) addFormField(text []byte, c charset, offset int) *BodyError {
	raw, equals, _ := appendFormDecoded(l.raw[:0], text, '=')
	name, ok := c.decode(&l.converted, raw)
	if l.raw = raw; !ok {
		return &BodyError{Offset: offset, Reason: invalidCharsetReason}
	}
	if err := l.begin(name, offset); err != nil {
		return err
	}
	if equals == len(text) {
		// Upstreams distinguish "a" from "a=", and null would equal an absent field.
		l.buffer = append(l.buffer, "true"...)
		l.end()
		return nil
	}
	// Most values need only quotes to be valid JSON, so they are decoded directly into l.buffer.
	start := len(l.buffer)
	buffer, _, plain := appendFormDecoded(append(l.buffer, '"'), text[equals+1:], '&')
	if plain && c.decoder == nil && string(name) != methodField {
		l.buffer = append(buffer, '"')
		l.end()
		return nil
	}
	l.raw, l.buffer = append(l.raw[:0], buffer[start+1:]...), buffer[:start]
	return l.endWithText(l.raw, c, offset)
}

// literalBytes need no decoding in a form and no escape in a JSON string.
var literalBytes = urlpath.NewByteSet(urlpath.Alphanumeric + " !#$'()*,-./:;<>?@[]^_`{|}~")

// appendFormDecoded decodes text up to stop as the WHATWG URL standard does: + is a space, and a % that starts no
// escape is copied. It returns the end offset, and whether the result is ASCII that needs no escape in JSON.
func appendFormDecoded[T string | []byte](dst []byte, text T, stop byte) (out []byte, end int, plain bool) {
	dst = slices.Grow(dst, len(text))
	buffer, n, literal := dst[len(dst):][:len(text)], 0, literalBytes
	for plain = true; end < len(text); end, n = end+1, n+1 {
		c := text[end]
		if !literal[c] {
			if c == stop {
				break
			}
			if decoded, ok := urlpath.DecodeEscape(text, end); ok {
				c, end = decoded, end+2
			} else if c == '+' {
				c = ' '
			}
			plain = plain && jsondoc.PlainBytes[c]
		}
		buffer[n] = c
	}
	return dst[:len(dst)+n], end, plain
}
