package store

import (
	"encoding/binary"
	"time"
	"unsafe"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

func appendText[T string | []byte](dst []byte, text T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

func appendFields(dst []byte, fields httpmsg.Headers) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(fields)))
	for _, field := range fields {
		dst = appendText(appendText(dst, field.Name), field.Value)
	}
	return dst
}

// reader decodes length-prefixed values from immutable bytes. Past their end it returns zeros and sets truncated.
type reader struct {
	rest      []byte
	truncated bool
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.truncated = nil, true
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) fill(dst []byte) { copy(dst, r.take(uint64(len(dst)))) }

func (r *reader) byte() byte {
	var value [1]byte
	r.fill(value[:])
	return value[0]
}

func (r *reader) uint64() uint64 {
	var value [8]byte
	r.fill(value[:])
	return binary.BigEndian.Uint64(value[:])
}

func (r *reader) uvarint() uint64 {
	value, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.truncated = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return value
}

func (r *reader) duration() time.Duration { return time.Duration(r.uvarint()) * time.Millisecond }

func (r *reader) bytes() []byte { return r.take(r.uvarint()) }

// text shares the reader's bytes, so that a replay from the LRU copies nothing.
func (r *reader) text() string {
	text := r.bytes()
	return unsafe.String(unsafe.SliceData(text), len(text))
}

func (r *reader) fields() httpmsg.Headers {
	count := r.uvarint()
	if count > uint64(len(r.rest))/2 {
		r.rest, r.truncated = nil, true
	}
	if r.truncated || count == 0 {
		return nil
	}
	// The extra capacity is for the header that marks a replay.
	fields := make(httpmsg.Headers, count, count+1)
	for i := range fields {
		fields[i] = httpmsg.Field{Name: r.text(), Value: r.text()}
	}
	return fields
}
