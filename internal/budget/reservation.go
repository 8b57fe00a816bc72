package budget

import (
	"container/list"
	"sync/atomic"
)

// Reservation is one owner's part of a pool. The owner serialises its calls, and does not copy it once used.
type Reservation struct {
	pool   *Pool
	caller Caller
	// gauge tracks the sum of a group of reservations.
	gauge *atomic.Int64
	size  atomic.Int64
	// hasWaited is set if the reservation may be the pool's overdraft.
	hasWaited bool
}

// Init binds an empty reservation to a pool and a caller.
func (r *Reservation) Init(pool *Pool, caller Caller, gauge *atomic.Int64) {
	r.pool, r.caller, r.gauge = pool, caller, gauge
}

// Size returns how much is reserved.
func (r *Reservation) Size() int { return int(r.size.Load()) }

// Grow reserves size more, or returns ErrCallerLimit or ErrExhausted.
func (r *Reservation) Grow(size int) error {
	if size <= 0 {
		return nil
	}
	err := r.pool.tryAdd(r.caller, int64(size))
	if err != nil {
		// tryAdd counted size briefly, which may have made a concurrent grant fail.
		r.pool.grantWaiters()
		return err
	}
	r.record(int64(size))
	return nil
}

func (r *Reservation) record(size int64) {
	r.size.Add(size)
	r.gauge.Add(size)
}

// Shrink returns size to the pool.
func (r *Reservation) Shrink(size int) {
	if size > 0 {
		r.subtract(int64(size))
		r.pool.grantWaiters()
	}
}

func (r *Reservation) subtract(size int64) {
	r.pool.add(r.caller, -size)
	r.record(-size)
}

// Release returns everything to the pool. No Waiter of the reservation may be pending.
func (r *Reservation) Release() {
	if !r.hasWaited {
		r.Shrink(r.Size())
		return
	}
	r.hasWaited = false
	r.pool.mu.Lock()
	if r.pool.overdraft == r {
		r.pool.overdraft = nil
		r.pool.overdraftSize.Store(0)
	}
	r.subtract(r.size.Load())
	r.pool.mu.Unlock()
	r.pool.grantWaiters()
}

// Waiter is a pending request for more of a pool.
type Waiter struct {
	reservation *Reservation
	size        int64
	element     *list.Element
	notify      func()
}

// Wait reserves size more as soon as that fits, and then calls notify. notify runs under the
// pool's lock, possibly before Wait returns, so it must only schedule work.
func (r *Reservation) Wait(size int, notify func()) *Waiter {
	w := &Waiter{reservation: r, size: int64(size), notify: notify}
	r.hasWaited = true
	r.pool.mu.Lock()
	w.element = r.pool.waiters.PushBack(w)
	r.pool.waiterCount.Add(1)
	r.pool.mu.Unlock()
	r.pool.grantWaiters()
	return w
}

// Stop cancels the request, and reports whether it did so before the request was granted.
func (w *Waiter) Stop() bool {
	pool := w.reservation.pool
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if w.element == nil {
		return false
	}
	w.dequeue()
	return true
}

func (w *Waiter) dequeue() {
	pool := w.reservation.pool
	pool.waiters.Remove(w.element)
	pool.waiterCount.Add(-1)
	w.element = nil
}

func (w *Waiter) onGranted() {
	w.reservation.record(w.size)
	w.notify()
}
