// Package store keeps records: their format, their encryption, every transition between their
// states, and the LRU in front of them. A Backend below it only swaps bytes.
package store

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/guard"
)

// Options configure a Store.
type Options struct {
	// Holder is this process's host name, for operators.
	Holder string
	// SecretsFile is reloaded when it changes. Without it, only this process can decrypt the records.
	SecretsFile string
	// CacheSize is in bytes. Zero turns the LRU off.
	CacheSize   int64
	CacheMaxAge time.Duration
	// OnCall, if set, is called after each backend operation. It must not block.
	OnCall func(operation string, duration time.Duration, err error)
	// Jitter returns a random duration below its argument. A simulation sets it to be deterministic.
	Jitter func(time.Duration) time.Duration
	Clock  clock.Clock
	Log    *slog.Logger
}

// Store implements records on a Backend. It is safe for concurrent use.
type Store struct {
	backend     Backend
	options     Options
	secretsFile secretsFile
	cache       cache
	pollers     pollers
	shares      shares
	// rollbackCount counts the claims that are being rolled back.
	rollbackCount atomic.Int64
	epoch         time.Time

	closeOnce sync.Once
	closed    chan struct{}
}

// New returns a store on backend, which Close will close.
func New(backend Backend, options Options) (*Store, error) {
	secrets, err := ReadSecrets(options.SecretsFile)
	if err != nil {
		return nil, err
	}
	if options.OnCall == nil {
		options.OnCall = func(string, time.Duration, error) {}
	}
	if options.Jitter == nil {
		options.Jitter = randomJitter
	}
	s := &Store{
		pollers: pollers{byClaim: map[claimKey]*poller{}},
		backend: backend,
		options: options,
		cache:   newCache(options.CacheSize, options.CacheMaxAge),
		epoch:   options.Clock.Now(),
		closed:  make(chan struct{}),
	}
	s.shares.discardLog.Interval = discardLogInterval
	s.secretsFile.secrets.Store(&secrets)
	if options.SecretsFile != "" {
		guard.Go(options.Log, func() { s.secretsFile.watch(options.SecretsFile, options.Log, s.closed) })
	}
	return s, nil
}

// Health returns nil if the backend's last health check succeeded.
func (s *Store) Health() error { return s.backend.Health() }

// RollbackCount returns how many claims that got no reply are still being released.
func (s *Store) RollbackCount() int64 { return s.rollbackCount.Load() }

// Close stops background renewals and retries, and closes the backend.
func (s *Store) Close() error {
	s.closeOnce.Do(func() { close(s.closed) })
	return s.backend.Close()
}

func (s *Store) isClosed() bool {
	select {
	case <-s.closed:
		return true
	default:
		return false
	}
}

func (s *Store) sinceEpoch() time.Duration { return s.options.Clock.Now().Sub(s.epoch) }

// submit starts op. Even a rejection arrives through Done, so callers may hold their locks.
func (s *Store) submit(op *Op) {
	defer guard.Recover(s.options.Log, func() { s.fail(op, errors.New("panic in the store's backend")) })
	if err := s.backend.Submit(op); err != nil {
		s.fail(op, notAppliedError{err})
	}
}

func (s *Store) fail(op *Op, err error) {
	op.Err = err
	s.afterFunc(0, func() { op.Done(op) })
}

func (s *Store) afterFunc(delay time.Duration, work func()) clock.Timer {
	return s.options.Clock.AfterFunc(delay, func() {
		defer guard.Recover(s.options.Log, nil)
		work()
	})
}

// notAppliedError wraps an error of Backend.Submit.
type notAppliedError struct{ error }

func (e notAppliedError) Unwrap() []error { return []error{e.error, ErrNotApplied} }
