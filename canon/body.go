package canon

import (
	"bytes"
	"cmp"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
	"github.com/idemgate/idemgate/canon/internal/protodoc"
)

var byteOrderMark = []byte("\uFEFF")

// body is a request's decoded and validated body. Of a map's options, it depends only on the body format and the
// message type.
type body struct {
	media  mediaType
	coding coding
	// content is JSON text, a protobuf message or opaque bytes, depending on media.kind. A form is stored in list
	// instead.
	content []byte
	// inUTF8 is set if opaque bytes were converted from their declared charset, if any.
	inUTF8    bool
	list      fieldList
	converter protodoc.Converter
	// These are buffers that content may alias.
	decompressed, message, transcoded, tree []byte
}

// read decodes the body of r, and validates it unless it is a protobuf message. For JSON, it builds the index in s.
func (b *body) read(r *Request, m *Map, format BodyFormat, s *jsondoc.Scanner) error {
	b.media, b.coding, b.content, b.inUTF8 = readMediaType(r.Headers), readCoding(r.Headers), r.Body, false
	b.list.reset()
	if m.version != form1 {
		b.media.readProtobufType(m.schema != nil)
	}
	if format == IgnoreFormat {
		b.media.kind, b.content = emptyKind, nil
		return nil
	}
	if err := b.decode(r); err != nil {
		return err
	}
	switch {
	case b.coding == unknownCoding && len(b.content) > 0, format == BytesFormat && len(b.content) > 0:
		b.media.kind = bytesKind
		return nil
	case b.media.kind == protoKind && format == AutoFormat:
		return nil
	case len(b.content) == 0:
		b.media.kind = emptyKind
		return nil
	case format == JSONFormat:
		b.media.kind = jsonKind
	case format == JWTFormat:
		b.media.kind = jwtKind
	}
	if err := b.parse(s); err != nil {
		return err
	}
	return nil
}

// decode removes the content coding and the gRPC frame from b.content.
func (b *body) decode(r *Request) (err error) {
	if len(r.Body) > MaxBody {
		return ErrTooLarge
	}
	limit := min(cmp.Or(max(r.Limit, 0), defaultLimit), MaxBody)
	if b.coding == gzipCoding && len(r.Body) > 0 {
		b.decompressed, err = appendGunzipped(b.decompressed[:0], r.Body, limit)
		b.content = b.decompressed
	}
	if err != nil || b.media.protocol == "" || b.coding == unknownCoding {
		return err
	}
	return b.readFrame(r.Headers, limit)
}

func (b *body) parse(s *jsondoc.Scanner) *BodyError {
	if b.media.kind == formKind && startsLikeJSON(b.content) {
		b.media.kind = bytesKind
	}
	c, known := findCharset(b.media.charset)
	switch {
	case b.media.kind == jwtKind:
		return b.readClaims(s)
	case b.media.kind == formDataKind || b.media.kind == partsKind:
		return b.list.readMultipart(b.content, &b.media)
	case b.media.kind == bytesKind:
		if text, ok := c.decode(&b.transcoded, b.content); ok && known {
			b.content, b.inUTF8 = text, true
		}
		return nil
	case !known:
		return &BodyError{Reason: unknownCharsetReason}
	case b.media.kind == formKind:
		return b.list.readForm(b.content, c)
	}
	text, ok := c.decode(&b.transcoded, b.content)
	if !ok {
		return &BodyError{Offset: len(text), Reason: invalidCharsetReason}
	}
	b.content = bytes.TrimPrefix(text, byteOrderMark)
	if err := s.Scan(b.content); err != nil {
		return &BodyError{Offset: err.Offset + len(text) - len(b.content), Reason: err.Reason}
	}
	return nil
}

// startsLikeJSON detects JSON that is labelled as a form, as curl -d sends it. An upstream may parse it as JSON,
// in which + and a space differ.
func startsLikeJSON(content []byte) bool {
	first := jsondoc.ByteAt(content, jsondoc.SkipSpace(content, 0))
	return first == '{' || first == '['
}

// indexFields converts the form fields to JSON and builds its index in s.
func (b *body) indexFields(s *jsondoc.Scanner) {
	b.tree = b.list.appendJSON(b.tree[:0])
	s.Index(b.tree, true)
}
