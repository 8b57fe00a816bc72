package store

import (
	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// SuspectedDuplicate describes an earlier request with the same caller and fingerprint, and another key or none.
type SuspectedDuplicate struct {
	Span Span
}

// Mark writes a marker for a request that lasts options.Retention, unless an equal request has one.
// It calls done once, on another goroutine, with that request or nil. options.KeyHash is zero for a request without a key.
func (s *Store) Mark(options ClaimOptions, caller httpmsg.Headers, fingerprint canon.Fingerprint, span Span, done func(*SuspectedDuplicate)) {
	// The id is visible in the store, so an unkeyed fingerprint in it would confirm a guess of the body.
	keyed := s.Secret().HashFingerprint(fingerprint)
	identity := deriveIdentity(domainMarkerID, domainMarkerKey, options.Namespace, options.Policy, caller, string(keyed[:]))
	aead, summary := s.newWriteCipher(&identity), s.newSummary(options)
	summary.setState(marker, 0)
	plaintext, summarySize := encodeRecord(&summary, &Intent{Span: span}, nil)

	sentAt := s.sinceEpoch()
	findDuplicate := func(op *Op) *SuspectedDuplicate {
		defer guard.Recover(s.options.Log, nil)
		s.options.OnCall(string(opMark), s.sinceEpoch()-sentAt, op.Err)
		s.chargeWrite(options.Caller, op, options.Retention)
		if op.Err != nil || op.Swapped {
			return nil
		}
		earlier, _ := s.decodeCurrentRecord(&identity, aead, op, sentAt)
		if earlier == nil || options.KeyHash != (Hash{}) && earlier.KeyHash == options.KeyHash {
			return nil
		}
		return &SuspectedDuplicate{Span: earlier.Span}
	}
	op := &Op{
		Kind: Swap, ID: identity.ID, New: encrypt(aead, plaintext, summarySize), TTL: summary.ttl,
		Done: func(op *Op) { done(findDuplicate(op)) },
	}
	s.applyShare(options.Caller, op)
	s.submit(op)
}
