// Package memory is a backend for one process. Its records are lost when the process exits.
package memory

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/batch"
	"github.com/idemgate/idemgate/store/internal/connection"
)

// DefaultSize is the capacity in bytes when the URL has no size.
const DefaultSize = 256 << 20

const (
	// entryOverhead is the map's memory per entry, measured just after the map grows.
	entryOverhead = 160
	sweepInterval = time.Second
)

var errFull = batch.NoCapacity(errors.New("memory:// has reached its size"))

// Backend stores values in memory, up to a capacity, and never evicts one before it expires.
type Backend struct {
	size    int64
	used    atomic.Int64
	started time.Time
	shards  [256]shard
	loops   []*batch.Loop
	group   *connection.Group
	log     *slog.Logger
	fullLog rate.Sometimes
}

type shard struct {
	mu     sync.Mutex
	values map[store.ID]value
	// No value expires before nextExpiry.
	nextExpiry time.Duration
}

type value struct {
	bytes   []byte
	expires time.Duration
}

func (v value) memorySize() int64 {
	if v.bytes == nil {
		return 0
	}
	return int64(cap(v.bytes)) + entryOverhead
}

// Open returns a backend that rejects new keys once it stores size bytes.
func Open(size int64, timeout time.Duration, log *slog.Logger) *Backend {
	b := &Backend{size: size, started: time.Now(), group: connection.NewGroup(context.Background(), log), log: log}
	b.fullLog.Interval = connection.LogInterval
	for i := range b.shards {
		b.shards[i].values = map[store.ID]value{}
	}
	for range (runtime.GOMAXPROCS(0) + 3) / 4 {
		b.loops = append(b.loops, batch.Start(timeout, 2, func() batch.Sender { return sender{b} }, log))
	}
	b.group.Go(func() {
		for connection.Sleep(b.group.Context, sweepInterval, nil) {
			b.deleteExpired()
		}
	})
	return b
}

// Submit implements store.Backend.
func (b *Backend) Submit(op *store.Op) error { return b.loops[int(op.ID[0])%len(b.loops)].Submit(op) }

// Health implements store.Backend.
func (b *Backend) Health() error { return nil }

// Capacity implements store.Backend.
func (b *Backend) Capacity(*store.ID) store.Capacity {
	return store.Capacity{Limit: b.size, Free: b.size - b.used.Load()}
}

// Close implements store.Backend.
func (b *Backend) Close() error {
	b.group.Stop()
	for _, loop := range b.loops {
		loop.Close()
	}
	return nil
}

func (b *Backend) now() time.Duration { return time.Since(b.started) }

type sender struct{ *Backend }

func (s sender) Send(b *batch.Batch) {
	for index, op := range b.Ops {
		err := s.apply(op)
		if err != nil {
			s.fullLog.Do(func() {
				s.log.Error("memory:// is full: raise its size or shorten retention", "size", s.size)
			})
		}
		// The caller may modify Current. Stored bytes are immutable, so the copy needs no lock.
		op.Current = bytes.Clone(op.Current)
		b.Complete(index, err)
	}
}

func (b *Backend) apply(op *store.Op) error {
	s := &b.shards[op.ID[0]]
	s.mu.Lock()
	defer s.mu.Unlock()
	now := b.now()
	stored := s.values[op.ID]
	current := stored.bytes
	if stored.expires <= now {
		current = nil
	}
	if op.Kind == store.Get || !bytes.Equal(current, op.Old) {
		if current != nil {
			op.Current, op.Remaining = current, stored.expires-now
		}
		return nil
	}
	// The copy omits op.New's unused capacity.
	next := value{bytes.Clone(op.New), now + op.TTL}
	growth := next.memorySize() - stored.memorySize()
	free := b.size - b.used.Add(growth)
	if op.Old == nil && free < 0 || op.Grows() && float64(free) < op.FreeFloor()*float64(b.size) {
		b.used.Add(-growth)
		return errFull
	}
	op.Swapped = true
	if op.New == nil {
		delete(s.values, op.ID)
		return nil
	}
	s.values[op.ID] = next
	s.nextExpiry = min(s.nextExpiry, next.expires)
	return nil
}

func (b *Backend) deleteExpired() {
	for i := range b.shards {
		s := &b.shards[i]
		s.mu.Lock()
		if now := b.now(); s.nextExpiry <= now {
			s.nextExpiry = now + time.Hour
			for id, v := range s.values {
				if v.expires > now {
					s.nextExpiry = min(s.nextExpiry, v.expires)
					continue
				}
				delete(s.values, id)
				b.used.Add(-v.memorySize())
			}
		}
		s.mu.Unlock()
	}
}

// Scan implements store.Backend.
func (b *Backend) Scan(ctx context.Context, visit func(store.ID, []byte, time.Duration) error) error {
	for i := range b.shards {
		if err := ctx.Err(); err != nil {
			return err
		}
		s := &b.shards[i]
		s.mu.Lock()
		values, now := maps.Clone(s.values), b.now()
		s.mu.Unlock()
		for id, v := range values {
			if v.expires <= now {
				continue
			}
			if err := visit(id, v.bytes, v.expires-now); err != nil {
				return err
			}
		}
	}
	return nil
}
