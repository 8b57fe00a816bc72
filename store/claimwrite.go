package store

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	minBackoff, maxBackoff = 20 * time.Millisecond, time.Second
	// maxCachedOnSave avoids copying a large response that only a retry would use.
	maxCachedOnSave = 64 << 10
	// maxRollbacks bounds the memory and the store traffic of claims that are being rolled back.
	maxRollbacks = 4096
)

// finalWrite is the write that ends a claim. Its name is empty while the attempt runs.
type finalWrite struct {
	name operationName
	// value is nil to delete the record. plaintext goes into the LRU once value is stored.
	value, plaintext []byte
	startedAt        time.Duration
	// isRollback is set if the claim itself got no reply, and may still be applied.
	isRollback bool
	// maybeApplied is set if an earlier attempt of this write got no reply.
	maybeApplied bool
}

// Finish stores the attempt's response. It keeps no reference to response.
func (c *Claim) Finish(response *httpmsg.Response) { c.finish(response.Status, response) }

// FinishLost records that the attempt ran and returned status, and that its response cannot be replayed.
func (c *Claim) FinishLost(status int) { c.finish(status, nil) }

func (c *Claim) finish(status int, response *httpmsg.Response) {
	c.endOnce(func() {
		c.summary.setState(Finished, status)
		c.setResolverSettlement()
		plaintext, summarySize := encodeRecord(&c.summary, c.intent, response)
		if c.store.cache.enabled() && len(plaintext) <= maxCachedOnSave {
			c.final.plaintext = slices.Clone(plaintext)
		}
		c.startFinalWrite(opFinish, encrypt(c.aead, plaintext, summarySize))
	})
}

// Release undoes the claim. The upstream must not have processed the attempt.
func (c *Claim) Release() { c.endOnce(c.startRelease) }

// Abandon records that the attempt may or may not have run.
func (c *Claim) Abandon() {
	c.endOnce(func() { c.startFinalWrite(opAbandon, c.encodeValue(Unknown)) })
}

func (c *Claim) endOnce(end func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasEnded() {
		c.pendingCallbacks |= onFirstWriteAttempt
		end()
	}
}

func (c *Claim) hasEnded() bool { return c.final.name != "" }

func (c *Claim) startRelease() {
	var value []byte
	if c.isTakeover {
		value = c.encodeValue(Unknown)
	}
	c.startFinalWrite(opRelease, value)
}

// startRollback releases a claim that may have been applied, for up to one lease. Past that or
// maxRollbacks, a claim that was applied reads as unknown.
func (c *Claim) startRollback() {
	if c.store.rollbackCount.Add(1) > maxRollbacks {
		c.store.rollbackCount.Add(-1)
		return
	}
	c.final.isRollback = true
	c.startRelease()
}

func (c *Claim) startFinalWrite(name operationName, value []byte) {
	c.final.name, c.final.value, c.final.startedAt, c.backoff = name, value, c.store.sinceEpoch(), 0
	if c.timer != nil {
		c.timer.Stop()
	}
	if !c.inFlight {
		c.sendWrite(c.storedValue)
	}
}

// renew does nothing if the claim ended while its timer fired.
func (c *Claim) renew() {
	if !c.hasEnded() && !c.store.isClosed() {
		c.sendWrite(c.storedValue)
	}
}

// sendWrite replaces old with the final value, or with a renewal while the attempt runs.
func (c *Claim) sendWrite(old []byte) {
	if c.hasEnded() {
		c.sendSwap(c.final.name, old, c.final.value)
	} else {
		c.sendSwap(opRenew, old, c.encodeValue(Running))
	}
}

func (c *Claim) handleWriteReply() {
	op := &c.op
	if op.Err != nil {
		c.final.maybeApplied = c.final.maybeApplied || c.opName != opRenew && !errors.Is(op.Err, ErrNotApplied)
		if !c.discardRejectedResponse() {
			c.retryWrite()
		}
		return
	}
	if op.Swapped {
		c.handleApplied(op.TTL)
		return
	}
	// A write whose reply was lost may have been applied, so the current value can be this claim's.
	current, _, err := decodeSummary(op.Current)
	switch isOwn := err == nil && current.claimID == c.summary.claimID; {
	case isOwn && current.State == Running:
		c.storedValue = op.Current
		c.sendWrite(c.storedValue)
	case isOwn:
		c.handleApplied(op.Remaining)
	case op.Current == nil && c.wasLostByStore():
		c.sendWrite(nil)
	case c.final.isRollback:
		c.retryWrite()
	default:
		c.handleSuperseded()
	}
}

func (c *Claim) handleApplied(remaining time.Duration) {
	if c.opName != opRenew {
		c.store.cache.add(&c.identity.ID, c.final.plaintext, c.sentAt, remaining)
		c.complete()
		return
	}
	c.storedValue, c.confirmedAt, c.backoff = c.op.New, c.sentAt, 0
	if c.hasEnded() {
		c.sendWrite(c.storedValue)
	} else {
		c.startTimer(c.summary.lease/3, (*Claim).renew)
	}
}

// wasLostByStore reports whether a missing record should be written again. Nothing may delete a
// claim with a valid lease, so such a claim was lost in a restart or a failover of the store.
func (c *Claim) wasLostByStore() bool {
	return c.op.Old != nil && c.op.New != nil && !c.final.isRollback && !c.final.maybeApplied &&
		c.store.sinceEpoch()-c.confirmedAt < c.summary.lease
}

func (c *Claim) retryWrite() {
	c.backoff = min(max(2*c.backoff, minBackoff), maxBackoff)
	delay := c.backoff/2 + c.store.options.Jitter(c.backoff/2)
	switch {
	case !c.hasEnded():
		c.startTimer(min(delay, c.summary.lease/3), (*Claim).renew)
	case c.opName == opRenew:
		c.sendWrite(c.storedValue)
	case c.store.isClosed() || c.sentAt-c.final.startedAt > c.retryPeriod():
		c.complete()
	default:
		c.scheduleCallbacks(onFirstWriteAttempt)
		c.startTimer(delay, func(c *Claim) { c.sendWrite(c.storedValue) })
	}
}

// retryPeriod is how long the final write is retried.
func (c *Claim) retryPeriod() time.Duration {
	if c.final.isRollback || c.final.name == opAbandon {
		return c.summary.lease
	}
	return max(c.summary.retention, c.summary.lease)
}

func randomJitter(maxDelay time.Duration) time.Duration { return rand.N(maxDelay) }

// handleSuperseded yields to a takeover or an operator's command.
func (c *Claim) handleSuperseded() {
	if !c.hasEnded() {
		return
	}
	if c.final.name == opFinish {
		c.store.options.Log.Warn("a response was not stored: its claim had been taken over, resolved or deleted",
			"record", c.identity.ID.String())
	}
	c.complete()
}

func (c *Claim) complete() {
	if c.final.isRollback {
		c.store.rollbackCount.Add(-1)
	}
	c.final.value, c.final.plaintext, c.op.New = nil, nil, nil
	c.scheduleCallbacks(onFirstWriteAttempt | onDone)
}
