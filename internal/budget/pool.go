package budget

import (
	"container/list"
	"errors"
	"sync"
	"sync/atomic"
)

// The reasons for which a pool rejects a reservation.
var (
	ErrCallerLimit = errors.New("the caller has reached its share of the pool")
	ErrExhausted   = errors.New("the pool is exhausted")
)

const (
	// shareFactor limits a caller's usage to this multiple of what remains free. One caller can
	// thus use 7/8 of an idle pool, and always leaves capacity for the next.
	shareFactor = 7
	sketchWidth = 1 << 12
	// maxBacklog lets a burst of ordinary size wait in full.
	maxBacklog = 256
)

// Pool is a quantity that callers share. The zero value has a limit of zero.
type Pool struct {
	limit, used atomic.Int64
	// usage is a count-min sketch of each caller's usage. Unlike a map it has a fixed size and needs no lock.
	usage [2][sketchWidth]atomic.Int64

	waiterCount atomic.Int64
	mu          sync.Mutex
	waiters     list.List
	// overdraft is the one reservation that may exceed the limit. It guarantees progress when
	// every reservation is waiting for more.
	overdraft *Reservation
	// overdraftSize extends the limit, so that an overdraft does not take what is free for other callers.
	overdraftSize atomic.Int64
}

// SetLimit changes the pool's size.
func (p *Pool) SetLimit(limit int64) {
	p.limit.Store(limit)
	p.grantWaiters()
}

// Used returns the sum of all reservations.
func (p *Pool) Used() int64 { return p.used.Load() }

// IsBacklogged reports whether many reservations are waiting, and caller is among the pool's heaviest users.
// Its new work would only lengthen the queue.
func (p *Pool) IsBacklogged(caller Caller) bool {
	if p.waiterCount.Load() < maxBacklog {
		return false
	}
	used, callerUsed := p.add(caller, 0)
	return callerUsed*(shareFactor+1) >= used
}

// add returns the new usage of the pool and of the caller.
func (p *Pool) add(caller Caller, size int64) (used, callerUsed int64) {
	first, second := &p.usage[0][caller%sketchWidth], &p.usage[1][caller>>32%sketchWidth]
	return p.used.Add(size), min(first.Add(size), second.Add(size))
}

func (p *Pool) tryAdd(caller Caller, size int64) error {
	used, callerUsed := p.add(caller, size)
	free := p.limit.Load() + p.overdraftSize.Load() - used
	if free >= 0 && (callerUsed <= shareFactor*free || callerUsed == size) {
		return nil
	}
	p.add(caller, -size)
	if previous := callerUsed - size; previous > 0 && previous*(shareFactor+1) >= used-size {
		return ErrCallerLimit
	}
	return ErrExhausted
}

// grantWaiters serves, in order of arrival, each waiter that now fits.
func (p *Pool) grantWaiters() {
	if p.waiterCount.Load() == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for element := p.waiters.Front(); element != nil; {
		w := element.Value.(*Waiter)
		element = element.Next()
		r := w.reservation
		if p.tryAdd(r.caller, w.size) != nil {
			if p.overdraft != nil && p.overdraft != r {
				continue
			}
			p.overdraft = r
			p.add(r.caller, w.size)
			p.overdraftSize.Add(w.size)
		}
		w.dequeue()
		w.onGranted()
	}
}
