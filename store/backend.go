package store

import (
	"context"
	"errors"
	"time"
)

// Backend is compare-and-swap on opaque bytes, with expiry by the store's own clock.
// It does not interpret values. All methods are safe for concurrent use.
type Backend interface {
	// Submit starts op and never blocks. If it returns nil, op.Done is called exactly
	// once, within the backend's timeout, on another goroutine; op belongs to the backend
	// until then, and the bytes of Old and New must never change. If it returns an
	// error, nothing was sent and Done is not called.
	//
	// The backend never resends a swap by itself.
	Submit(op *Op) error

	// Scan calls visit for the live values, in no order and in bounded memory, until visit
	// returns an error. A value that lives throughout is visited at least once.
	// The bytes are valid only during the call.
	Scan(ctx context.Context, visit func(id ID, value []byte, remaining time.Duration) error) error

	// Health returns nil if the last health check succeeded. It does no I/O.
	Health() error

	// Capacity estimates the capacity that applies to the value under id. It does no I/O.
	Capacity(id *ID) Capacity

	// Close fails the operations still waiting, and ends all goroutines and connections.
	Close() error
}

// Capacity is a store's size in bytes. Limit is zero if the store reports none. Free is negative during an overdraft.
type Capacity struct{ Limit, Free int64 }

const (
	// overdraftFraction is how far the responses of running attempts may take a store past its limit.
	overdraftFraction = 1.0 / 8
	// maxStateGrowth is the most that a record grows when only its state changes.
	maxStateGrowth = 16
)

// OpKind says what an Op does.
type OpKind uint8

const (
	// Get reads the value into Current and Remaining.
	Get OpKind = iota
	// Swap atomically replaces Old with New, or else reads the current value as Get does.
	Swap
)

// Op is one atomic operation and, once done, its result.
type Op struct {
	Kind OpKind
	ID   ID
	// Old is the value that must be there, byte for byte. Nil means that none may be.
	Old []byte
	// New is the value to write. Nil deletes. Old and New are never both nil, and never empty.
	New []byte
	// TTL is how long New lives, at least a millisecond.
	TTL time.Duration
	// Durable makes a swap wait for the replicas' acknowledgement.
	Durable bool
	// MinFreeFraction, if positive, is the fraction of the store that must remain free after a swap that Grows.
	MinFreeFraction float64
	// Done receives the finished op. It must not block.
	Done func(*Op)

	// Swapped reports that New was written.
	Swapped bool
	// Current is the stored value, nil if there is none. The backend keeps no reference to it, so the caller may modify it.
	Current []byte
	// Remaining is how long Current still lives, by the store's clock.
	Remaining time.Duration
	// Err is set if the operation failed. Unless it wraps ErrNotApplied, a swap may have been
	// applied, or may still be.
	Err error
}

// Grows reports whether op replaces a value with a larger one. Other replacements succeed even in a full store.
func (op *Op) Grows() bool { return op.Old != nil && len(op.New) > len(op.Old)+maxStateGrowth }

// FreeFloor returns the fraction of the store that must remain free after a swap that Grows. It is negative if op may use the overdraft.
func (op *Op) FreeFloor() float64 {
	if op.MinFreeFraction > 0 {
		return op.MinFreeFraction
	}
	return -overdraftFraction
}

var (
	// ErrNotApplied is wrapped by errors that prove that an op has not changed the store and never will.
	ErrNotApplied = errors.New("not applied")
	// ErrFull is wrapped, beside ErrNotApplied, when the store or its operation queue is at capacity.
	ErrFull = errors.New("at capacity")
	// ErrNoCapacity is wrapped, beside ErrFull, when it is the store and not the queue.
	ErrNoCapacity = errors.New("the value does not fit in the store")
)
