package budget

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// maxHeapBuffer is the largest buffer on Go's heap. A larger one is an anonymous mapping, which
	// grows without copying and returns to the system at once, not after a garbage collection.
	maxHeapBuffer = 128 << 10
	// mappedStep is the unit in which a mapping's pages are reserved.
	mappedStep = 16 << 10
)

// Buffer collects a body within a reservation. It reserves what has arrived, not what was
// declared, so that a stalled upload uses little. Its owner must call Release.
type Buffer struct {
	data     []byte
	reserved int
	mapped   bool
}

// Bytes returns the content, which is valid until Append or Release.
func (b *Buffer) Bytes() []byte { return b.data }

// Append adds chunk. declaredSize is the body's final size, or negative if that is unknown.
// The content must not exceed maxSize.
func (b *Buffer) Append(chunk []byte, declaredSize, maxSize int, reservation *Reservation) error {
	if size := len(b.data) + len(chunk); size > b.reserved {
		if err := b.grow(size, declaredSize, maxSize, reservation); err != nil {
			return err
		}
	}
	b.data = append(b.data, chunk...)
	return nil
}

func (b *Buffer) grow(size, declaredSize, maxSize int, reservation *Reservation) error {
	needsMapping := b.mapped || max(size, declaredSize) > maxHeapBuffer
	capacity := min(max(size, 2*b.reserved), maxHeapBuffer)
	switch {
	case needsMapping:
		capacity = min((size+mappedStep-1)/mappedStep*mappedStep, maxSize)
	case declaredSize >= size:
		capacity = min(capacity, declaredSize)
	}
	if err := reservation.Grow(capacity - b.reserved); err != nil {
		return err
	}
	b.reserved = capacity
	switch {
	case !needsMapping:
		b.data = append(make([]byte, 0, capacity), b.data...)
	case !b.mapped:
		mapping, err := unix.Mmap(-1, 0, maxSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		if err != nil {
			return errors.Join(ErrExhausted, err)
		}
		// A huge page would make 2 MiB resident for the first byte. Only a kernel without them fails here.
		_ = unix.Madvise(mapping, unix.MADV_NOHUGEPAGE)
		b.data, b.mapped = append(mapping[:0], b.data...), true
	}
	return nil
}

// Release frees the content. Nothing may read it afterwards.
func (b *Buffer) Release(reservation *Reservation) {
	if b.mapped {
		_ = unix.Munmap(b.data[:cap(b.data)]) // It fails only for memory that Mmap did not return.
	}
	reservation.Shrink(b.reserved)
	*b = Buffer{}
}
