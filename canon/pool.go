package canon

import (
	"sync"
)

// span is a range of bytes in some buffer.
type span struct{ start, end uint32 }

func (s span) in(buffer []byte) []byte { return buffer[s.start:s.end] }

// Large requests use a separate pool, which the garbage collector empties when it is idle. In a shared pool, small
// requests would keep large buffers alive indefinitely.
var smallForms, largeForms sync.Pool

const (
	largeRequest = 32 << 10
	// A form returns to its pool if its buffers are within maxPooledBytes, or within maxPooledRatio times the size of
	// its last request.
	maxPooledBytes = 256 << 10
	maxPooledRatio = 16
)

// poolEntry records the pool of a Form and the size of its request.
type poolEntry struct {
	// pool is nil once the form is released.
	pool *sync.Pool
	size int
}

func newForm(r *Request) *Form {
	pool, size := &smallForms, len(r.Target)+len(r.Body)
	if size > largeRequest {
		pool = &largeForms
	}
	f, ok := pool.Get().(*Form)
	if !ok {
		f = new(Form)
	}
	f.poolEntry = poolEntry{pool, size}
	return f
}

// clearRequestReferences drops every reference to the caller's memory.
func (f *Form) clearRequestReferences() {
	f.poolEntry.size = max(f.poolEntry.size, len(f.body.content))
	f.pruner.Text, f.body.content, f.body.media = nil, nil, mediaType{}
}

// Release frees the form's buffers for another request. The form must not be used again.
func (f *Form) Release() {
	if f == nil || f.poolEntry.pool == nil {
		return
	}
	f.pruner.Text, f.schema = nil, nil
	pool := f.poolEntry.pool
	f.poolEntry.pool = nil
	if f.footprint() <= max(maxPooledBytes, maxPooledRatio*f.poolEntry.size) {
		pool.Put(f)
	}
}

// footprint returns the total capacity of the form's buffers, in bytes.
func (f *Form) footprint() int {
	p, b, l := &f.pruner, &f.body, &f.body.list
	text := cap(p.current) + cap(p.scratch) + cap(f.query.decoded) +
		cap(b.decompressed) + cap(b.message) + cap(b.transcoded) + cap(b.tree) + cap(l.buffer) + cap(l.overrides) + cap(l.raw) + cap(l.converted)
	return p.Footprint() + b.converter.Footprint() + text + 20*cap(l.fields) + 16*(cap(p.edgeMembers)+cap(l.sorted)+cap(f.query.parameters)) + 8*cap(p.elements)
}
