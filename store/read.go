package store

import (
	"crypto/cipher"
	"errors"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
)

// Read fetches a record from the backend. It calls done once, on another goroutine, with nil if there is none.
func (s *Store) Read(identity *Identity, done func(*Record, error)) {
	sentAt := s.sinceEpoch()
	decode := func(op *Op) (record *Record, err error) {
		defer guard.Recover(s.options.Log, func() { record, err = nil, errors.New("panic while handling a store reply") })
		s.options.OnCall(string(opRead), s.sinceEpoch()-sentAt, op.Err)
		if op.Err != nil {
			return nil, op.Err
		}
		return s.decodeCurrentRecord(identity, nil, op, sentAt)
	}
	s.submit(&Op{Kind: Get, ID: identity.ID, Done: func(op *Op) { done(decode(op)) }})
}

// decodeCurrentRecord decrypts op.Current, if there is one, and adds a finished record to the LRU.
func (s *Store) decodeCurrentRecord(identity *Identity, likelyCipher cipher.AEAD, op *Op, sentAt time.Duration) (*Record, error) {
	if op.Current == nil {
		return nil, nil
	}
	entry, summarySize := decodeEntry(identity.ID, op.Current, op.Remaining)
	record, plaintext, err := s.decrypt(identity, likelyCipher, entry, summarySize)
	if err == nil && record.State == Finished {
		// No swap replaces a finished record here, so its ciphertext need not stay in memory.
		record.value = nil
		s.cache.add(&identity.ID, plaintext, sentAt, record.Remaining)
	}
	return record, err
}
