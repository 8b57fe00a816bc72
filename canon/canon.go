// Package canon computes the canonical form and fingerprint of a request. Equivalent encodings of a request have
// the same form, and different requests never do. docs/fingerprint.md specifies the form. The package does no I/O
// and retains no request data.
package canon

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/idemgate/idemgate/canon/internal/protodoc"
	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	// MaxBody is the largest body that can be read. It keeps every offset within 32 bits.
	MaxBody = 256 << 20
	// defaultLimit applies when Request.Limit is zero.
	defaultLimit = 1 << 20
	// cheapSize is the input size that takes a fraction of a millisecond in the worst case.
	cheapSize = 16 << 10
)

// Request is the input of a fingerprint.
type Request struct {
	// Target is the path and query as the client sent them.
	Method, Target string
	// Path is the cleaned path of Target, from policy.Route.CleanPath. If it is empty, Target is
	// cleaned without a pattern. A form 1 map ignores it.
	Path    string
	Headers httpmsg.Headers
	Body    []byte
	// Limit caps the size of a gzip body once decoded. Zero means 1 MiB.
	Limit int
}

// Cheap reports whether r is small and not compressed, so that reading it cannot stall other requests.
func Cheap(r Request) bool {
	return len(r.Target)+len(r.Body) <= cheapSize && (len(r.Body) == 0 || readCoding(r.Headers) != gzipCoding && !isCompressedFrame(&r))
}

// Fingerprint is the SHA-256 of a canonical form.
type Fingerprint [sha256.Size]byte

// String returns the fingerprint as 64 hex digits.
func (f Fingerprint) String() string {
	var digits [2 * len(f)]byte
	hex.Encode(digits[:], f[:])
	return string(digits[:])
}

// Form is a request's canonical form. It is not safe for concurrent use. Call Release when done.
type Form struct {
	pruner pruner
	body   body
	query  querySorter
	// outline is scratch space for AppendFields.
	outline []outlineNode

	kind kind
	// schema provides the field names for Changed.
	schema *protodoc.Schema
	// These are the end offsets of the first three segments; the headers segment runs to the end. value is the offset
	// of the body, after its kind prefix.
	methodEnd, pathEnd, targetEnd, value, bodyEnd int
	matchedNothing                                bool

	poolEntry poolEntry
}

// Canonicalize returns the canonical form of r. Its error is a *BodyError or ErrTooLarge, and is the same under all
// maps that have the same version, BodyFormat and Message.
func (m *Map) Canonicalize(r Request) (*Form, error) {
	f := newForm(&r)
	err := f.write(m, &r)
	if f.clearRequestReferences(); err != nil {
		f.Release()
		return nil, err
	}
	return f, nil
}

func (f *Form) write(m *Map, r *Request) error {
	f.pruner.Doubles, f.schema = m.options.Numbers == numbersDouble, m.schema
	if err := f.body.read(r, m, m.options.BodyFormat, &f.pruner.Scanner); err != nil {
		return err
	}
	f.writeTarget(m, r)
	f.writeKind(m, r)
	if err := f.writeValue(m, r); err != nil {
		return err
	}
	f.writeHeaders(m, r)
	return nil
}

func (f *Form) writeTarget(m *Map, r *Request) {
	out := appendLabel(f.pruner.Out[:0], r.Method)
	f.methodEnd = len(out)
	path, query, _ := strings.Cut(r.Target, "?")
	switch {
	case m.version == form1:
	case r.Path != "":
		path = r.Path
	default:
		path = urlpath.Clean(r.Target, nil, false)
	}
	out = appendPath(append(out, '|'), path, m.options.KeySegments)
	if f.pathEnd = len(out); query != "" {
		out = f.query.appendQuery(out, query, m.options.IgnoreQuery)
	}
	f.targetEnd = len(out)
	f.pruner.Out = append(out, '|')
}

// writeKind writes the body's kind prefix, so that bodies of different kinds never collide. A body cannot collide
// with a shorter one plus a headers segment: JSON is self-delimiting, and bytes are length-prefixed.
func (f *Form) writeKind(m *Map, r *Request) {
	b, out := &f.body, f.pruner.Out
	// The protocol counts because it determines the format of the stored response.
	if b.media.protocol != "" {
		out = append(append(out, b.media.protocol...), ':')
	}
	switch f.kind = b.media.kind; f.kind {
	case jwtKind:
		out = append(out, "jwt:"...)
	case protoKind:
		out = append(out, "proto:"...)
	case formKind:
		out = append(out, "form:"...)
	case formDataKind:
		out = append(out, "multipart:"...)
	case partsKind:
		out = append(b.media.appendTo(out, r.Headers, false), ':')
	case bytesKind:
		if out = append(out, "bytes:"...); m.options.BodyFormat == AutoFormat {
			out = b.media.appendTo(out, r.Headers, b.inUTF8)
		}
		if out = append(out, ':'); b.coding == unknownCoding {
			out = appendLines(out, r.Headers, "content-encoding")
			if b.media.protocol != "" {
				out = appendLines(out, r.Headers, "grpc-encoding")
			}
		}
		out = append(strconv.AppendInt(append(out, ':'), int64(len(b.content)), 10), ':')
	}
	f.pruner.Out, f.value = out, len(out)
}

func (f *Form) writeValue(m *Map, r *Request) error {
	b, p := &f.body, &f.pruner
	if !f.kind.tagged() {
		p.Out = slices.Grow(p.Out, len(b.content))
	}
	f.matchedNothing = false
	switch {
	case f.kind == protoKind:
		if err := f.writeMessage(m, r); err != nil {
			return err
		}
	case !f.kind.structured():
		p.Out = append(p.Out, b.content...)
		f.matchedNothing = f.kind == bytesKind && m.root.selecting
	case f.kind.tagged() && m.root.changesNothing():
		if p.Out = b.list.appendJSON(p.Out); b.list.reordered {
			b.tree = append(b.tree[:0], p.Out[f.value:]...)
			p.Index(b.tree, true)
			p.Out = p.Out[:f.value]
			p.Write(p.Root())
		}
	default:
		if f.kind.tagged() {
			b.indexFields(&p.Scanner)
		}
		f.matchedNothing = p.writeBody(m.root, m.absence(r.Method, &b.media))
	}
	f.bodyEnd = len(p.Out)
	return nil
}

// writeHeaders appends the headers segment, unless it would be empty.
func (f *Form) writeHeaders(m *Map, r *Request) {
	out := append(f.pruner.Out, f.body.list.overrides...)
	for i := range r.Headers {
		if m.headerLengths&lengthBit(len(r.Headers[i].Name)) != 0 && slices.Contains(m.headers, r.Headers[i].Name) {
			out = appendHeaders(out, m.headers, r.Headers)
			break
		}
	}
	if f.pruner.Out = out; len(out) > f.bodyEnd {
		out[f.bodyEnd] = '|'
	}
}

// absence distinguishes null from an absent member for requests in which null usually means "delete".
func (m *Map) absence(method string, media *mediaType) absence {
	deletes := method == "PATCH" || media.is("application/merge-patch+json")
	if m.options.Missing == missingDistinct || m.options.Missing == "" && deletes {
		return absentDistinct
	}
	return absentAsNull
}

// Bytes returns the text that is hashed. It is valid until Release.
func (f *Form) Bytes() []byte { return f.pruner.Out }

// Fingerprint hashes Bytes.
func (f *Form) Fingerprint() Fingerprint { return sha256.Sum256(f.Bytes()) }

// Checksum returns an independent hash of Bytes, for detecting a fingerprint collision.
func (f *Form) Checksum() uint64 { return xxhash.Sum64(f.Bytes()) }

// MatchedNothing reports whether the whole body was used because it is not empty and no include pointer matched a
// non-null value.
func (f *Form) MatchedNothing() bool { return f.matchedNothing }
