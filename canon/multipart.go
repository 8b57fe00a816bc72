package canon

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

// maxBoundary exceeds the 70 bytes of RFC 2046, to accept non-conforming clients.
const maxBoundary = 256

// partReader splits a multipart body (RFC 2046, section 5.1.1) without copying it.
type partReader struct {
	body []byte
	// newline is CRLF, or LF if the first boundary line ends with LF.
	newline []byte
	// delimiter is a line feed, two dashes and the boundary.
	delimiter []byte
}

var crlf = []byte("\r\n")

// lineAfter returns the offset of the line after a boundary that ends at offset, or -1 if the match is part of the
// content.
func (r *partReader) lineAfter(offset int) (next int, final bool) {
	rest, final := bytes.CutPrefix(r.body[offset:], []byte("--"))
	if rest = bytes.TrimLeft(rest, " \t"); final && (len(rest) == 0 || rest[0] == '\r' || rest[0] == '\n') {
		return len(r.body), true
	}
	if r.newline == nil && !final {
		if bytes.HasPrefix(rest, crlf) {
			r.newline = crlf
		} else if bytes.HasPrefix(rest, crlf[1:]) {
			r.newline = crlf[1:]
		}
	}
	if r.newline == nil || !bytes.HasPrefix(rest, r.newline) {
		return -1, false
	}
	return len(r.body) - len(rest) + len(r.newline), false
}

// findBoundary returns the end of the content that begins at start, and the offset of the next part or -1.
func (r *partReader) findBoundary(start int) (end, next int, final bool) {
	if start == 0 && bytes.HasPrefix(r.body, r.delimiter[1:]) {
		if next, final = r.lineAfter(len(r.delimiter) - 1); next >= 0 {
			return 0, next, final
		}
	}
	for offset := start; ; offset += len(r.delimiter) {
		found := bytes.Index(r.body[offset:], r.delimiter)
		if found < 0 {
			return 0, -1, false
		}
		offset += found
		if newline := r.newline; bytes.HasSuffix(r.body[start:offset+1], newline) {
			if next, final = r.lineAfter(offset + len(r.delimiter)); next >= 0 {
				return offset + 1 - len(newline), next, final
			}
		}
	}
}

func (l *fieldList) readMultipart(body []byte, media *mediaType) *BodyError {
	if media.boundary == "" || len(media.boundary) > maxBoundary {
		return &BodyError{Reason: "the multipart Content-Type has no usable boundary"}
	}
	var delimiter [len("\n--") + maxBoundary]byte
	r := partReader{body: body, delimiter: append(append(delimiter[:0], "\n--"...), media.boundary...)}
	_, start, final := r.findBoundary(0)
	if start < 0 {
		return &BodyError{Reason: "the multipart body does not hold its boundary"}
	}
	for !final {
		var end, next int
		if end, next, final = r.findBoundary(start); next < 0 {
			return &BodyError{Offset: len(body), Reason: "the multipart body ends before its closing boundary"}
		}
		var err *BodyError
		if media.kind == formDataKind {
			err = l.addFormPart(body[start:end], media.charset, start)
		} else if err = l.begin(nil, start); err == nil {
			err = l.endWithText(body[start:end], charset{}, start)
		}
		if err != nil {
			return err
		}
		start = next
	}
	return nil
}

// splitPart splits part at its first empty line.
func splitPart(part []byte) (head, content []byte) {
	offset := 0
	for line := range bytes.Lines(part) {
		if string(line) == "\r\n" || string(line) == "\n" {
			return part[:offset], part[offset+len(line):]
		}
		offset += len(line)
	}
	return part, nil
}

// partHead holds the headers of a form-data part that affect the fingerprint (RFC 7578).
type partHead struct {
	name, filename, charset string
	named, isFile           bool
	// other holds the remaining headers and parameters that may affect how an upstream parses the part.
	other []byte
}

// parse returns the reason why head is invalid, or "".
func (h *partHead) parse(head string) (reason string) {
	for line := range strings.Lines(head) {
		name, value, found := strings.Cut(line, ":")
		value = strings.Trim(value, " \t\r\n")
		switch {
		case !found || !isToken(name):
			return "a part has a malformed header line"
		case strings.EqualFold(name, "content-disposition"):
			if h.named || !h.parseDisposition(value) {
				return "a part has a malformed or repeated Content-Disposition"
			}
		case strings.EqualFold(name, "content-type"):
			if charset := parseMediaType(value).charset; charset != "" {
				h.charset = charset
			}
		case strings.EqualFold(name, "content-transfer-encoding"), strings.EqualFold(name, "content-encoding"):
			if value = strings.ToLower(value); value != "binary" && value != "8bit" && value != "7bit" && value != "identity" {
				h.other = appendPair(h.other, strings.ToLower(name), value)
			}
		}
	}
	if !h.named {
		return "a part has no Content-Disposition with a name"
	}
	return ""
}

func (h *partHead) parseDisposition(value string) (ok bool) {
	disposition, parameters, _ := strings.Cut(value, ";")
	if disposition = trimWhitespace(disposition); !strings.EqualFold(disposition, "form-data") {
		h.other = appendPair(h.other, "content-disposition", strings.ToLower(disposition))
	}
	repeated := false
	return eachParameter(parameters, func(name, value string) {
		switch {
		case strings.EqualFold(name, "name"):
			repeated, h.named, h.name = repeated || h.named, true, value
		case strings.EqualFold(name, "filename"):
			repeated, h.isFile, h.filename = repeated || h.isFile, true, value
		default:
			h.other = appendPair(h.other, strings.ToLower(name), value)
		}
	}) && !repeated
}

func (l *fieldList) addFormPart(part []byte, charsetName string, offset int) *BodyError {
	head, content := splitPart(part)
	h := partHead{charset: charsetName}
	if reason := h.parse(string(head)); reason != "" {
		return &BodyError{Offset: offset, Reason: reason}
	}
	if err := l.begin([]byte(h.name), offset); err != nil {
		return err
	}
	if h.isFile || len(h.other) > 0 {
		l.endWithFile(&h, content)
		return nil
	}
	c, known := findCharset(h.charset)
	if !known {
		return &BodyError{Offset: offset, Reason: unknownCharsetReason}
	}
	return l.endWithText(content, c, offset)
}

// endWithFile ends the field with an object. Its size is a JSON number, which text fields never produce.
func (l *fieldList) endWithFile(h *partHead, content []byte) {
	out := append(l.buffer, '{')
	if h.isFile {
		out, _ = appendText(append(out, `"filename":`...), []byte(h.filename))
		out = append(out, ',')
	}
	if len(h.other) > 0 {
		out, _ = appendText(append(out, `"headers":`...), h.other)
		out = append(out, ',')
	}
	sum := sha256.Sum256(content)
	out = hex.AppendEncode(append(out, `"sha256":"`...), sum[:])
	l.buffer = append(strconv.AppendInt(append(out, `","size":`...), int64(len(content)), 10), '}')
	l.end()
}
