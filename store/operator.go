package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// The reasons for which an operator's command is rejected.
var (
	ErrNoRecord     = errors.New("no such record")
	ErrLiveClaim    = errors.New("the first attempt is still running")
	ErrMayBeRunning = errors.New("the first attempt may still be running")
	ErrChanged      = errors.New("the record changed meanwhile")
	ErrNotUnknown   = errors.New("the record's outcome is not unknown")
)

// List calls visit for the records of all namespaces, as Backend.Scan does. visit may keep the entry.
func (s *Store) List(ctx context.Context, visit func(Entry) error) error {
	return s.backend.Scan(ctx, func(id ID, value []byte, remaining time.Duration) error {
		entry, _ := decodeEntry(id, slices.Clone(value), remaining)
		if entry.State == marker {
			return nil
		}
		return visit(entry)
	})
}

// Find returns one record's entry.
func (s *Store) Find(ctx context.Context, id ID) (Entry, error) {
	entry, _, err := s.find(ctx, id)
	return entry, err
}

func (s *Store) find(ctx context.Context, id ID) (entry Entry, summarySize int, err error) {
	op, err := s.execute(ctx, Op{Kind: Get, ID: id})
	if err != nil {
		return Entry{}, 0, err
	}
	if entry, summarySize = decodeEntry(id, op.Current, op.Remaining); op.Current == nil || entry.State == marker {
		return Entry{}, 0, ErrNoRecord
	}
	return entry, summarySize, nil
}

// Show decrypts one record, from the backend and never from the LRU.
func (s *Store) Show(ctx context.Context, identity Identity) (*Record, error) {
	entry, summarySize, err := s.find(ctx, identity.ID)
	if err != nil {
		return nil, err
	}
	record, _, err := s.decrypt(&identity, nil, entry, summarySize)
	return record, err
}

// Delete removes a record if it still has the value of entry, and its attempt can no longer be running.
// A record that no longer exists is no error.
func (s *Store) Delete(ctx context.Context, entry Entry) error {
	if entry.MayBeRunning(s.options.Clock.Now()) {
		return ErrMayBeRunning
	}
	return s.ForceDelete(ctx, entry)
}

// MayBeRunning reports whether the upstream may still be processing the attempt of an unknown record at now.
func (e *Entry) MayBeRunning(now time.Time) bool {
	return e.State == Unknown && now.Before(e.AttemptDeadline())
}

// ForceDelete is Delete without the check of the attempt's deadline. It still rejects a claim with a valid lease.
func (s *Store) ForceDelete(ctx context.Context, entry Entry) error {
	if entry.State == Running {
		return ErrLiveClaim
	}
	if entry.value == nil {
		return ErrNoRecord
	}
	op, err := s.execute(ctx, Op{Kind: Swap, ID: entry.ID, Old: entry.value, Durable: true})
	if err == nil && !op.Swapped && op.Current != nil {
		return ErrChanged
	}
	return err
}

// MarkExecuted finishes an unknown record without a response, if it still has the value of entry.
// Unlike Resolve, it needs neither the record's key nor a secret.
func (s *Store) MarkExecuted(ctx context.Context, entry Entry, settlement Settlement) error {
	if entry.State != Unknown {
		return ErrNotUnknown
	}
	// The summary is not authenticated here, so its retention must not shorten the record's life.
	ttl := max(entry.retention, entry.Remaining)
	return s.replace(ctx, entry, encodeExecutedMark(entry.value, settlement), ttl)
}

// IsResolvable reports whether Resolve accepts the record.
func (e *Entry) IsResolvable() bool { return e.State == Unknown || e.IsMarkedExecuted() }

// Resolve stores the response that retries should get, in a record that is unknown or marked as executed.
func (s *Store) Resolve(ctx context.Context, identity Identity, response httpmsg.Response, settlement Settlement) error {
	record, err := s.Show(ctx, identity)
	if err != nil {
		return err
	}
	if !record.IsResolvable() {
		return ErrNotUnknown
	}
	summary := record.Summary
	// Another claim id makes a late write of the original claim fail.
	summary.claimID++
	summary.Settlement = settlement
	if summary.Format == format1 {
		// The unkeyed hash must not outlive the format that it belongs to.
		summary.KeyHash = s.Secret().HashKey(identity.key)
	}
	summary.setState(Finished, response.Status)
	plaintext, summarySize := encodeRecord(&summary, &record.Intent, &response)
	return s.replace(ctx, record.Entry, encrypt(s.newWriteCipher(&identity), plaintext, summarySize), summary.ttl)
}

func (s *Store) replace(ctx context.Context, entry Entry, value []byte, ttl time.Duration) error {
	op, err := s.execute(ctx, Op{Kind: Swap, ID: entry.ID, Old: entry.value, New: value, TTL: ttl, Durable: true})
	if err == nil && !op.Swapped {
		return ErrChanged
	}
	return err
}

func (s *Store) execute(ctx context.Context, op Op) (*Op, error) {
	finished := make(chan struct{})
	op.Done = func(*Op) { close(finished) }
	sentAt := s.sinceEpoch()
	s.submit(&op)
	select {
	case <-finished:
		s.options.OnCall(string(opAdmin), s.sinceEpoch()-sentAt, op.Err)
		return &op, op.Err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
