// Package batch queues a backend's operations and sends the queued ones together.
package batch

import (
	"log/slog"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/store"
)

// Limits of one Loop, counting both queued and in-flight operations.
const (
	MaxOps   = 32 << 10
	MaxBytes = 64 << 20
)

const (
	maxBatchOps   = 256
	maxBatchBytes = 4 << 20
	// stallThreshold is how long a batch may be in flight before a second worker starts the next one.
	// Below it one worker sends everything, because larger batches cost less per operation.
	stallThreshold = 2 * time.Millisecond
)

// IsLarge reports whether op needs a separate Loop, so that it does not delay small operations.
func IsLarge(op *store.Op) bool { return len(op.Old)+len(op.New) > 32<<10 }

// Loop distributes submitted operations to its workers in batches.
type Loop struct {
	timeout time.Duration
	log     *slog.Logger
	workers sync.WaitGroup

	mu sync.Mutex
	// queue is a window of backingArray, and moves back to its start whenever it becomes empty.
	queue, backingArray []entry
	opCount, byteCount  int
	batchLimit          int
	idleWorkers         []*worker
	// latestWorker is the busy worker that started last, or nil.
	latestWorker  *worker
	latestStart   time.Time
	stallTimer    *time.Timer
	stallTimerSet bool
	closed        bool
}

type entry struct {
	op       *store.Op
	deadline time.Time
}

type worker struct {
	sender Sender
	wake   chan struct{}
	// rejected holds the operations that fail with rejection and are never sent.
	batch, rejected Batch
	rejection       error
	requestBytes    int
}

// Start runs a Loop with workerCount workers, each with its own Sender.
func Start(timeout time.Duration, workerCount int, newSender func() Sender, log *slog.Logger) *Loop {
	l := &Loop{timeout: timeout, log: log, batchLimit: maxBatchOps / 4}
	// The timer may fire before Stop.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stallTimer = time.AfterFunc(stallThreshold, l.onStallTimer)
	l.stallTimer.Stop()
	for range workerCount {
		w := &worker{sender: newSender(), wake: make(chan struct{}, 1), batch: Batch{log: log}, rejected: Batch{log: log}}
		l.idleWorkers = append(l.idleWorkers, w)
		l.workers.Add(1)
		guard.Go(log, func() { l.runWorker(w) })
	}
	return l
}

// Submit queues op, with the semantics of store.Backend.Submit.
func (l *Loop) Submit(op *store.Op) error {
	size := len(op.Old) + len(op.New)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return ErrClosed
	}
	if l.opCount >= MaxOps || (l.opCount > 0 && l.byteCount+size > MaxBytes) {
		return errQueueFull
	}
	// Reading the clock under the lock keeps the queue sorted by deadline.
	now := time.Now()
	l.opCount++
	l.byteCount += size
	l.enqueue(entry{op, now.Add(l.timeout)})
	l.dispatch(now)
	return nil
}

func (l *Loop) enqueue(e entry) {
	if len(l.queue) == cap(l.queue) {
		l.backingArray = make([]entry, 0, 2*len(l.queue)+maxBatchOps)
		l.queue = append(l.backingArray, l.queue...)
	}
	l.queue = append(l.queue, e)
}

// dispatch wakes an idle worker for the queued operations, now or when the active worker reaches stallThreshold.
func (l *Loop) dispatch(now time.Time) {
	last := len(l.idleWorkers) - 1
	switch {
	case last < 0 || len(l.queue) == 0:
	case !l.hasActiveWorker(now):
		w := l.idleWorkers[last]
		l.idleWorkers, l.latestWorker, l.latestStart = l.idleWorkers[:last], w, now
		w.wake <- struct{}{}
	case !l.stallTimerSet:
		l.stallTimerSet = true
		l.stallTimer.Reset(stallThreshold - now.Sub(l.latestStart))
	}
}

func (l *Loop) onStallTimer() {
	defer guard.Recover(l.log, nil)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stallTimerSet = false
	l.dispatch(time.Now())
}

// hasActiveWorker reports whether a worker started its batch less than stallThreshold ago.
func (l *Loop) hasActiveWorker(now time.Time) bool {
	return l.latestWorker != nil && now.Sub(l.latestStart) < stallThreshold
}

// Close fails the queued operations, and returns after every Done has been called.
func (l *Loop) Close() {
	l.mu.Lock()
	l.closed = true
	l.stallTimer.Stop()
	for _, w := range l.idleWorkers {
		w.wake <- struct{}{}
	}
	l.idleWorkers = nil
	l.mu.Unlock()
	l.workers.Wait()
}

func (l *Loop) runWorker(w *worker) {
	defer l.workers.Done()
	for closed := false; !closed; {
		<-w.wake
		var assigned bool
		for assigned, closed = l.assignBatch(w); assigned; assigned, closed = l.assignBatch(w) {
			w.rejected.failRemaining(w.rejection)
			if len(w.batch.Ops) > 0 {
				l.sendBatch(w)
			}
		}
	}
}

// assignBatch releases the worker's previous batch, then fills its next one or marks it idle.
func (l *Loop) assignBatch(w *worker) (assigned, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.releaseBatch(w)
	now := time.Now()
	defer l.dispatch(now)
	if len(l.queue) == 0 || (!l.closed && l.latestWorker != w && l.hasActiveWorker(now)) {
		if l.latestWorker == w {
			l.latestWorker = nil
		}
		if !l.closed {
			l.idleWorkers = append(l.idleWorkers, w)
		}
		return false, l.closed
	}
	l.latestWorker, l.latestStart = w, now
	l.fillBatch(w, now)
	return true, false
}

func (l *Loop) releaseBatch(w *worker) {
	l.opCount -= len(w.batch.Ops) + len(w.rejected.Ops)
	l.byteCount -= w.requestBytes
	if sentCount := len(w.batch.Ops); sentCount > 0 {
		// The previous reply sizes estimate the next ones. This keeps a batch's transfer short; memory does not depend on it.
		l.batchLimit = max(1, min(2*l.batchLimit, maxBatchOps, maxBatchBytes/(1+w.batch.replyBytes/sentCount)))
	}
	w.batch.reset()
	w.rejected.reset()
	w.requestBytes = 0
}

func (l *Loop) fillBatch(w *worker, now time.Time) {
	w.rejection = ErrExpired
	if l.closed {
		w.rejection = ErrClosed
	}
	// A batch has the deadline of its oldest operation. A nearly expired one would make the whole batch time out in flight.
	minDeadline := now.Add(l.timeout / 8)
	for _, e := range l.queue {
		target := &w.batch
		if sentCount := len(w.batch.Ops); sentCount == 0 && (l.closed || e.deadline.Before(minDeadline)) {
			target = &w.rejected
		} else if sentCount == 0 {
			w.batch.Deadline = e.deadline
		} else if sentCount >= l.batchLimit || w.requestBytes >= maxBatchBytes || e.deadline.Sub(w.batch.Deadline) > l.timeout/2 {
			break
		}
		target.Ops = append(target.Ops, e.op)
		w.requestBytes += len(e.op.Old) + len(e.op.New)
	}
	dequeuedCount := len(w.batch.Ops) + len(w.rejected.Ops)
	clear(l.queue[:dequeuedCount])
	if l.queue = l.queue[dequeuedCount:]; len(l.queue) == 0 {
		l.queue = l.backingArray
	}
}

func (l *Loop) sendBatch(w *worker) {
	defer w.batch.failRemaining(errNoResult)
	defer guard.Recover(l.log, nil)
	for _, op := range w.batch.Ops {
		op.Swapped, op.Current, op.Remaining, op.Err = false, nil, 0, nil
	}
	w.sender.Send(&w.batch)
}
