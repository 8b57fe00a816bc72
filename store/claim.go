package store

import (
	"crypto/cipher"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/guard"
)

// ClaimOptions describe the record that a claim writes.
type ClaimOptions struct {
	Namespace, Policy, Route string
	KeyHash                  Hash
	Lease, Retention         time.Duration
	// Caller is charged for the record. Over its share of the store, its claims of new keys fail with budget.ErrCallerLimit.
	Caller budget.Caller
	// AttemptTimeout is how long after the claim its attempt may still be running. Zero leaves Summary.MayRunUntil unset.
	AttemptTimeout time.Duration
}

// ClaimListener receives a Claim's lifecycle callbacks. They run on other goroutines, never inside
// a call to the store or the claim, and must not block.
type ClaimListener interface {
	// OnClaimResult is called once.
	OnClaimResult(ClaimResult)
	// OnFirstWriteAttempt is called once for an acquired claim, when the first write of its final
	// state has succeeded or failed. A failed write is retried.
	OnFirstWriteAttempt()
	// OnDone is called once, when the claim has no background work left that needs the listener's memory.
	OnDone()
}

// ClaimResult is the result of Claim or TakeOver. At most one field is set. None is set if the record to take over no longer exists.
type ClaimResult struct {
	// Claim is set if the key was acquired. The listener must end it.
	Claim *Claim
	// Record is the existing record that prevented the claim.
	Record *Record
	Err    error
}

// Claim is exclusive ownership of a key. It renews its lease until it is ended, and has at most one operation in flight.
type Claim struct {
	store    *Store
	listener ClaimListener
	identity Identity
	aead     cipher.AEAD
	intent   *Intent
	// isTakeover is set if an earlier attempt may have run, so that the record must never be deleted.
	isTakeover bool

	mu      sync.Mutex
	summary Summary
	// op is the latest operation, sent at sentAt.
	op       Op
	opName   operationName
	sentAt   time.Duration
	inFlight bool
	timer    clock.Timer
	backoff  time.Duration

	// storedValue is the latest value that the store has, or may have. confirmedAt is when the last acknowledged write was sent.
	storedValue []byte
	confirmedAt time.Duration
	final       finalWrite
	share       claimShare

	// pendingCallbacks have yet to be called. readyCallbacks are called when mu is released.
	pendingCallbacks, readyCallbacks callbackSet
	result                           ClaimResult
}

// operationName is the purpose of a backend operation, as telemetry shows it.
type operationName string

const (
	opClaim    operationName = "claim"
	opTakeover operationName = "takeover"
	opRenew    operationName = "renew"
	opFinish   operationName = "finish"
	opRelease  operationName = "release"
	opAbandon  operationName = "abandon"
	opMark     operationName = "mark"
	opRead     operationName = "read"
	opAdmin    operationName = "admin"
)

func (n operationName) acquires() bool { return n == opClaim || n == opTakeover }

type callbackSet uint8

const (
	onClaimResult callbackSet = 1 << iota
	onFirstWriteAttempt
	onDone
)

// Claim binds an unused key to intent, in one round trip. The caller must not change intent afterwards.
func (s *Store) Claim(identity *Identity, options ClaimOptions, intent *Intent, listener ClaimListener) {
	s.newClaim(identity, options, intent, listener).start(opClaim, nil)
}

// TakeOver claims a key whose outcome is unknown, unless its record has changed. The key stays bound to the record's intent.
func (s *Store) TakeOver(identity *Identity, options ClaimOptions, unknown *Record, listener ClaimListener) {
	c := s.newClaim(identity, options, &unknown.Intent, listener)
	c.isTakeover = true
	c.start(opTakeover, unknown.value)
}

func (s *Store) newClaim(identity *Identity, options ClaimOptions, intent *Intent, listener ClaimListener) *Claim {
	c := &Claim{
		store: s, listener: listener, identity: *identity, aead: s.newWriteCipher(identity), intent: intent,
		summary: s.newSummary(options), pendingCallbacks: onClaimResult | onDone,
	}
	c.share.caller = options.Caller
	c.op.Done = func(*Op) { c.handleEvent((*Claim).handleReply) }
	return c
}

func (s *Store) newSummary(options ClaimOptions) Summary {
	summary := Summary{
		Namespace: options.Namespace, Policy: options.Policy, Route: options.Route, Holder: s.options.Holder,
		ClaimedAt: s.options.Clock.Now(), KeyHash: options.KeyHash,
		claimID: rand.Uint64(), lease: options.Lease, retention: options.Retention,
	}
	if options.AttemptTimeout > 0 {
		summary.MayRunUntil = summary.ClaimedAt.Add(options.AttemptTimeout)
	}
	return summary
}

// setState prepares the summary for a new write in the given state.
func (s *Summary) setState(state State, status int) {
	s.State, s.Status, s.Revision, s.ttl = state, status, rand.Uint64(), s.retention
	if state == Running {
		// A short retention must not expire the record between two renewals.
		s.ttl = max(s.retention, 2*s.lease)
	}
}

// encodeValue returns the claim's encrypted record, without a response, in the given state.
func (c *Claim) encodeValue(state State) []byte {
	c.summary.setState(state, 0)
	plaintext, summarySize := encodeRecord(&c.summary, c.intent, nil)
	return encrypt(c.aead, plaintext, summarySize)
}

func (c *Claim) start(name operationName, old []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.storedValue = c.encodeValue(Running)
	c.sendSwap(name, old, c.storedValue)
}

func (c *Claim) sendSwap(name operationName, old, value []byte) {
	c.op = Op{Kind: Swap, ID: c.identity.ID, Old: old, New: value, TTL: c.summary.ttl, Durable: name.acquires(), Done: c.op.Done}
	c.opName, c.sentAt, c.inFlight = name, c.store.sinceEpoch(), true
	c.prepareShare()
	c.store.submit(&c.op)
}

// handleEvent runs handler under the lock, and then the callbacks that it scheduled.
func (c *Claim) handleEvent(handler func(*Claim)) {
	listener, callbacks, result := c.runLocked(handler)
	if callbacks&onClaimResult != 0 {
		listener.OnClaimResult(result)
	}
	if callbacks&onFirstWriteAttempt != 0 {
		listener.OnFirstWriteAttempt()
	}
	if callbacks&onDone != 0 {
		listener.OnDone()
	}
}

func (c *Claim) runLocked(handler func(*Claim)) (listener ClaimListener, callbacks callbackSet, result ClaimResult) {
	c.mu.Lock()
	defer func() {
		if cause := recover(); cause != nil {
			// The record is left as it is, and reads as unknown once its lease expires.
			guard.Log(c.store.options.Log, cause)
			c.result = ClaimResult{Err: errors.New("panic while handling a store reply")}
			c.scheduleCallbacks(onClaimResult | onFirstWriteAttempt | onDone)
		}
		listener, callbacks, result = c.listener, c.readyCallbacks, c.result
		c.readyCallbacks, c.result = 0, ClaimResult{}
		if callbacks&onDone != 0 {
			c.reserveShare(0)
		}
		if callbacks&onDone != 0 && c.final.isRollback {
			// A rollback continues, and must not keep the request's memory alive.
			c.listener, c.intent = nil, nil
		}
		c.mu.Unlock()
	}()
	handler(c)
	return
}

func (c *Claim) scheduleCallbacks(callbacks callbackSet) {
	c.readyCallbacks |= c.pendingCallbacks & callbacks
	c.pendingCallbacks &^= callbacks
}

func (c *Claim) handleReply() {
	c.inFlight = false
	c.store.options.OnCall(string(c.opName), c.store.sinceEpoch()-c.sentAt, c.op.Err)
	c.updateShare()
	if c.opName.acquires() {
		c.handleClaimReply()
	} else {
		c.handleWriteReply()
	}
}

func (c *Claim) handleClaimReply() {
	switch op := &c.op; {
	case op.Err != nil && !errors.Is(op.Err, ErrNotApplied):
		c.result.Err = op.Err
		c.startRollback()
	case op.Err != nil:
		c.result.Err = op.Err
	case op.Swapped:
		c.result.Claim, c.confirmedAt = c, c.sentAt
		c.startTimer(c.summary.lease/3, (*Claim).renew)
	default:
		c.result.Record, c.result.Err = c.store.decodeCurrentRecord(&c.identity, c.aead, op, c.sentAt)
		op.Current = nil
	}
	c.scheduleCallbacks(onClaimResult)
	if c.result.Claim == nil {
		c.scheduleCallbacks(onDone)
	}
}

func (c *Claim) startTimer(delay time.Duration, handler func(*Claim)) {
	c.timer = c.store.afterFunc(delay, func() { c.handleEvent(handler) })
}
