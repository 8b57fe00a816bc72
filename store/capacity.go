package store

import (
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/internal/budget"
)

const (
	// shareFactor limits a caller's usage to shareFactor × free², both as fractions of the store. One
	// caller can thus use 7/8 of it through one process. Each process counts only its own writes, so
	// through N processes the caller leaves about 1/√(56 N) free, where a linear rule would leave 1/(7 N).
	shareFactor = 56
	// minClaimShare is the usage up to which a caller's claims fail only if the store is full.
	minClaimShare = 1.0 / 1024
	// minSaveShare is the usage up to which a caller's responses may use the overdraft.
	minSaveShare = 1.0 / 64
	// recordOverhead approximates a store's memory for one record, in addition to its value.
	recordOverhead = 160

	// A response that does not fit is retried briefly, since a server's buffers count as used memory.
	maxSaveRejections  = 3
	minSaveBackoff     = 100 * time.Millisecond
	discardLogInterval = 30 * time.Second
)

var errCallerLimit = fmt.Errorf("%w: store capacity: %w", ErrNotApplied, budget.ErrCallerLimit)

// shares divides the backend's capacity between callers.
type shares struct {
	usage usageSketch
	// reserved is the expected size of the responses of all running attempts.
	reserved atomic.Int64
	// discardLog limits the log entries about responses that do not fit.
	discardLog rate.Sometimes
}

// claimShare is a claim's part in shares.
type claimShare struct {
	caller         budget.Caller
	reserved       int64
	rejectionCount int
}

// minFreeFraction returns the fraction of the store that must be free for a caller with the given usage to claim a key.
func minFreeFraction(usage float64) float64 { return math.Sqrt(usage / shareFactor) }

// isOverShare reports whether caller may not create a record under id.
func (s *Store) isOverShare(caller budget.Caller, id *ID) bool {
	capacity := s.backend.Capacity(id)
	if capacity.Limit == 0 {
		return false
	}
	written, reserved := s.shares.usage.get(caller, s.sinceEpoch())
	usage := float64(written+reserved) / float64(capacity.Limit)
	free := float64(capacity.Free-s.shares.reserved.Load()) / float64(capacity.Limit)
	return usage > minClaimShare && free < minFreeFraction(usage)
}

// applyShare turns a write of a new record into a read if caller is over its share, so that it still finds an existing record.
func (s *Store) applyShare(caller budget.Caller, op *Op) {
	if s.isOverShare(caller, &op.ID) {
		*op = Op{Kind: Get, ID: op.ID, Done: op.Done}
	}
}

// chargeWrite adds a completed swap to the usage of caller.
func (s *Store) chargeWrite(caller budget.Caller, op *Op, retention time.Duration) {
	if op.Swapped {
		s.shares.usage.addWritten(caller, int64(len(op.New)+recordOverhead), retention, s.sinceEpoch())
	}
}

// prepareShare applies the caller's share to c.op before it is sent.
func (c *Claim) prepareShare() {
	shares, caller := &c.store.shares, c.share.caller
	switch c.opName {
	case opClaim, opTakeover:
		if !c.isTakeover {
			c.store.applyShare(caller, &c.op)
		}
		if c.op.Kind == Swap {
			c.reserveShare(shares.usage.expectedSize(caller))
		}
	case opFinish:
		// A burst of attempts that were admitted together must also leave capacity for other callers.
		// Responses stop at a quarter of the free capacity at which claims do.
		if limit := c.store.backend.Capacity(&c.op.ID).Limit; limit > 0 {
			written, _ := shares.usage.get(caller, c.store.sinceEpoch())
			if usage := float64(written) / float64(limit); usage > minSaveShare {
				c.op.MinFreeFraction = minFreeFraction(min(usage, 1)) / 4
			}
		}
	default:
	}
}

// updateShare accounts for the reply to c.op.
func (c *Claim) updateShare() {
	switch op := &c.op; {
	case op.Kind == Get:
		if op.Err != nil {
			// A read that failed has left nothing to roll back.
			op.Err = notAppliedError{op.Err}
		} else if op.Current == nil {
			op.Err = errCallerLimit
		}
	case c.opName == opFinish || c.opName == opAbandon:
		c.store.chargeWrite(c.share.caller, op, c.summary.retention)
		if op.Swapped && op.Grows() {
			c.store.shares.usage.recordSize(c.share.caller, int64(len(op.New)))
		}
	}
}

// reserveShare replaces the claim's reservation.
func (c *Claim) reserveShare(size int64) {
	if change := size - c.share.reserved; change != 0 {
		c.share.reserved = size
		c.store.shares.reserved.Add(change)
		c.store.shares.usage.addReserved(c.share.caller, change)
	}
}

// discardRejectedResponse replaces a response that does not fit with a record that the attempt ran, and reports
// whether it did. That record needs no capacity, and is written long before the lease expires.
func (c *Claim) discardRejectedResponse() bool {
	if c.opName != opFinish || !errors.Is(c.op.Err, ErrNoCapacity) || c.share.rejectionCount == maxSaveRejections {
		return false
	}
	c.share.rejectionCount++
	c.backoff = max(c.backoff, minSaveBackoff)
	// The lease is not renewed during retries. It was last renewed at most a third of a lease before the first one.
	if c.share.rejectionCount < maxSaveRejections && c.store.sinceEpoch()-c.final.startedAt+2*c.backoff < c.summary.lease/3 {
		return false
	}
	c.share.rejectionCount = maxSaveRejections
	c.store.shares.discardLog.Do(func() {
		c.store.options.Log.Error("a response was not stored, and its retries get ResponseNotStored: raise the store's size or shorten retention",
			"record", c.identity.ID.String(), "size", len(c.final.value), "error", c.op.Err)
	})
	c.summary.setState(Finished, c.summary.Status)
	plaintext, summarySize := encodeRecord(&c.summary, c.intent, nil)
	c.final.plaintext = nil
	c.startFinalWrite(opFinish, encrypt(c.aead, plaintext, summarySize))
	return true
}
