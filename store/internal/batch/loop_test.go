package batch

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/store"
)

const timeout = time.Second

// testLoop is a Loop on synctest's clock, whose senders call send.
type testLoop struct {
	*Loop
	t    *testing.T
	send func(ops []*store.Op, deadline time.Time)

	mu         sync.Mutex
	batchSizes []int
	sent       map[*store.Op]bool
	latency    map[*store.Op]time.Duration
}

type testSender struct{ *testLoop }

func (s testSender) Send(b *Batch) {
	ops := b.Ops
	s.mu.Lock()
	s.batchSizes = append(s.batchSizes, len(ops))
	for _, op := range ops {
		s.sent[op] = true
	}
	s.mu.Unlock()
	s.send(ops, b.Deadline)
	for index, op := range ops {
		b.Complete(index, op.Err)
	}
}

func runWithTestLoop(t *testing.T, senders int, send func([]*store.Op, time.Time), test func(*testing.T, *testLoop)) {
	synctest.Test(t, func(t *testing.T) {
		r := &testLoop{t: t, send: send, sent: map[*store.Op]bool{}, latency: map[*store.Op]time.Duration{}}
		r.Loop = Start(timeout, senders, func() Sender { return testSender{r} }, slog.New(slog.DiscardHandler))
		defer r.Close()
		test(t, r)
	})
}

func (r *testLoop) submit(value []byte) (*store.Op, error) {
	started := time.Now()
	op := &store.Op{Kind: store.Swap, New: value, Done: func(op *store.Op) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if _, alreadyDone := r.latency[op]; alreadyDone {
			r.t.Error("Done was called alreadyDone")
		}
		r.latency[op] = time.Since(started)
	}}
	return op, r.Submit(op)
}

// submitMany submits count operations, and waits until the loop is blocked.
func (r *testLoop) submitMany(count int) []*store.Op {
	ops := make([]*store.Op, count)
	for i := range ops {
		var err error
		if ops[i], err = r.submit([]byte("value")); err != nil {
			r.t.Fatal(err)
		}
	}
	synctest.Wait()
	return ops
}

func advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func blockUntilDeadline(ops []*store.Op, deadline time.Time) {
	time.Sleep(time.Until(deadline))
	for _, op := range ops {
		op.Err = errors.New("no reply")
	}
}

func TestQueuedOpsAreSentAsOneBatch(t *testing.T) {
	runWithTestLoop(t, 4, func([]*store.Op, time.Time) { time.Sleep(stallThreshold / 2) }, func(t *testing.T, r *testLoop) {
		r.submitMany(1)
		r.submitMany(50)
		advanceClock(timeout)
		if !slices.Equal(r.batchSizes, []int{1, 50}) {
			t.Errorf("batchSizes = %v", r.batchSizes)
		}
	})
}

func TestStalledBatchDoesNotBlockLaterOps(t *testing.T) {
	blockIfLarge := func(ops []*store.Op, deadline time.Time) {
		if IsLarge(ops[0]) {
			blockUntilDeadline(ops, deadline)
		}
	}
	runWithTestLoop(t, 2, blockIfLarge, func(t *testing.T, r *testLoop) {
		if _, err := r.submit(make([]byte, 1<<20)); err != nil {
			t.Fatal(err)
		}
		advanceClock(stallThreshold)
		r.submitMany(1)
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.latency) != 1 {
			t.Error("the operation is queued behind the stalled batch")
		}
	})
}

func TestOperationQueuedBehindStalledBatchIsSentWithoutAnotherSubmit(t *testing.T) {
	runWithTestLoop(t, 4, blockUntilDeadline, func(t *testing.T, r *testLoop) {
		r.submitMany(1)
		advanceClock(stallThreshold / 2)
		// More than one batch, so that each worker that starts must also schedule the next.
		ops := r.submitMany(maxBatchOps / 2)
		advanceClock(2 * stallThreshold)
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.sent) != 1+len(ops) {
			t.Errorf("%d operations were sent, expected %d", len(r.sent), 1+len(ops))
		}
	})
}

func TestEveryOpCompletesInTimeAndReportsWhetherItWasSent(t *testing.T) {
	for senders := 1; senders <= 4; senders++ {
		runWithTestLoop(t, senders, blockUntilDeadline, func(t *testing.T, r *testLoop) {
			var ops []*store.Op
			for i := range 500 {
				ops = append(ops, r.submitMany(i%40)...)
				advanceClock(time.Duration(i%13) * time.Millisecond)
			}
			advanceClock(timeout)
			for _, op := range ops {
				if latency, done := r.latency[op]; !done || latency > timeout || op.Err == nil || r.sent[op] == errors.Is(op.Err, store.ErrNotApplied) {
					t.Fatalf("done = %v after %v, sent = %v, error = %v", done, latency, r.sent[op], op.Err)
				}
			}
		})
	}
}

func TestLimits(t *testing.T) {
	for size, capacity := range map[int]int{1: MaxOps, 1 << 20: MaxBytes >> 20, MaxBytes + 1: 1} {
		value := make([]byte, size)
		runWithTestLoop(t, 1, blockUntilDeadline, func(t *testing.T, r *testLoop) {
			for range 2 {
				for range capacity {
					if _, err := r.submit(value); err != nil {
						t.Fatal(err)
					}
				}
				if _, err := r.submit(value); !errors.Is(err, store.ErrFull) || !errors.Is(err, store.ErrNotApplied) {
					t.Errorf("op %d of %d bytes returned %v", capacity+1, size, err)
				}
				advanceClock(timeout)
			}
		})
	}
}

func TestLargeRepliesShrinkBatches(t *testing.T) {
	large := make([]byte, 1<<20)
	runWithTestLoop(t, 1, func(ops []*store.Op, _ time.Time) {
		time.Sleep(time.Millisecond)
		for _, op := range ops {
			op.Current = large
		}
	}, func(t *testing.T, r *testLoop) {
		r.submitMany(1)
		r.submitMany(100)
		advanceClock(timeout)
		if maxSize := slices.Max(r.batchSizes); maxSize*len(large) > maxBatchBytes || len(r.latency) != 101 {
			t.Errorf("%d ops were done, in batches of up to %d", len(r.latency), maxSize)
		}
	})
}

func TestSenderPanicLeavesOutcomeUnknown(t *testing.T) {
	var once sync.Once
	runWithTestLoop(t, 1, func(ops []*store.Op, _ time.Time) {
		ops[0].Swapped = true
		once.Do(func() { panic("in Send") })
	}, func(t *testing.T, r *testLoop) {
		if op := r.submitMany(1)[0]; op.Swapped || op.Err == nil || errors.Is(op.Err, store.ErrNotApplied) {
			t.Errorf("swapped = %v, error = %v", op.Swapped, op.Err)
		}
		if op := r.submitMany(1)[0]; !op.Swapped {
			t.Errorf("the next op returned %v", op.Err)
		}
	})
}

func TestCloseSendsNothingMore(t *testing.T) {
	runWithTestLoop(t, 1, func([]*store.Op, time.Time) { time.Sleep(time.Millisecond) }, func(t *testing.T, r *testLoop) {
		r.submitMany(1)
		queued := r.submitMany(1000)
		r.Close()
		for _, op := range queued {
			if r.sent[op] || !errors.Is(op.Err, ErrClosed) {
				t.Fatalf("sent = %v, error = %v", r.sent[op], op.Err)
			}
		}
	})
}
