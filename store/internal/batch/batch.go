package batch

import (
	"log/slog"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/store"
)

// Sender executes batches, one at a time.
type Sender interface {
	// Send calls Complete once for each operation of b, by b.Deadline.
	Send(b *Batch)
}

// Batch is a group of operations with one deadline.
//
// A Sender refers to operations by their index in Ops, and completes each as soon as its reply
// is decoded. It therefore references at most one reply at a time, whatever the batch's size.
type Batch struct {
	// Ops holds nil at the index of each completed operation.
	Ops      []*store.Op
	Deadline time.Time

	log        *slog.Logger
	replyBytes int
}

// Complete returns Ops[index] to its caller by calling Done. A non-nil err replaces its result.
func (b *Batch) Complete(index int, err error) {
	op := b.Ops[index]
	b.Ops[index] = nil
	if op.Err = err; err != nil {
		op.Swapped, op.Current, op.Remaining = false, nil, 0
	}
	b.replyBytes += len(op.Current)
	defer guard.Recover(b.log, nil)
	op.Done(op)
}

func (b *Batch) failRemaining(err error) {
	for index, op := range b.Ops {
		if op != nil {
			b.Complete(index, err)
		}
	}
}

func (b *Batch) reset() { b.Ops, b.replyBytes = b.Ops[:0], 0 }
