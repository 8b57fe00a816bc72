package store_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/store"
)

type watchResult struct {
	record *store.Record
	err    error
}

func (f replica) watchRecord(running *store.Record) (*store.Watcher, <-chan watchResult) {
	id, results := identifyKey("key"), make(chan watchResult, 1)
	return f.Watch(&id, running, func(record *store.Record, err error) { results <- watchResult{record, err} }), results
}

// countCalls returns options that count the backend operations with the given name.
func countCalls(name string) (store.Options, *atomic.Int64) {
	var count atomic.Int64
	return store.Options{OnCall: func(operation string, _ time.Duration, _ error) {
		if operation == name {
			count.Add(1)
		}
	}}, &count
}

func TestWatchersShareReadsUntilAttemptEnds(t *testing.T) {
	for name, test := range map[string]struct {
		end      func(*store.Claim)
		expected store.State
	}{
		"finished":  {func(c *store.Claim) { c.Finish(&created) }, store.Finished},
		"abandoned": {(*store.Claim).Abandon, store.Unknown},
		"released":  {(*store.Claim).Release, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options, readCount := countCalls("read")
				f := newReplica(t, newBackend(t), options)
				holder, running := f.acquireClaim("key", plainIntent), f.tryClaim("key", plainIntent).Record
				var pending []<-chan watchResult
				for range 100 {
					_, results := f.watchRecord(running)
					pending = append(pending, results)
				}
				// The holder renews its lease in this time, which must not end the watch.
				time.Sleep(claimOptions.Lease)
				if maxCount := int64(claimOptions.Lease/(100*time.Millisecond)) + 5; readCount.Load() > maxCount || len(pending[0]) > 0 {
					t.Errorf("%d reads, expected at most %d; %d early results", readCount.Load(), maxCount, len(pending[0]))
				}
				test.end(holder.Claim)
				first := <-pending[0]
				if first.err != nil || (first.record == nil) != (test.expected == 0) || first.record != nil && first.record.State != test.expected {
					t.Errorf("got %+v", first)
				}
				for _, results := range pending[1:] {
					if got := <-results; got != first {
						t.Errorf("a watcher got its own result %+v", got)
					}
				}
			})
		})
	}
}

func TestStoppedWatchEndsPolling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, readCount := countCalls("read")
		connection := &partitionableBackend{backend: newBackend(t)}
		f := newReplica(t, connection, options)
		f.acquireClaim("key", plainIntent)
		running := f.tryClaim("key", plainIntent).Record
		stopped, results := f.watchRecord(running)
		if !stopped.Stop() || stopped.Stop() {
			t.Error("expected only the first Stop to return true")
		}
		if time.Sleep(time.Second); readCount.Load() > 1 || len(results) > 0 {
			t.Errorf("%d reads and %d results after Stop", readCount.Load(), len(results))
		}
		connection.partitioned.Store(true)
		failed, results := f.watchRecord(running)
		if got := <-results; got.err == nil || failed.Stop() {
			t.Errorf("a failed read gave %+v, or Stop returned true after it", got)
		}
	})
}

// delayedReadBackend delays the reply to each read by one second.
type delayedReadBackend struct{ backend }

func (b delayedReadBackend) Submit(op *store.Op) error {
	if done := op.Done; op.Kind == store.Get {
		op.Done = func(op *store.Op) { time.AfterFunc(time.Second, func() { done(op) }) }
	}
	return b.backend.Submit(op)
}

func TestWatcherIgnoresReadOfEarlierClaim(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newReplica(t, delayedReadBackend{newBackend(t)}, store.Options{})
		first := f.acquireClaim("key", plainIntent)
		_, earlier := f.watchRecord(f.tryClaim("key", plainIntent).Record)
		first.Claim.Abandon()
		time.Sleep(time.Second / 2)
		// The reply that shows the unknown record is now in flight.
		second := f.takeOver(f.tryClaim("key", plainIntent).Record)
		_, later := f.watchRecord(f.tryClaim("key", plainIntent).Record)
		<-earlier
		second.finishAndWait(created)
		if got := <-later; got.record.State != store.Finished {
			t.Errorf("the watcher of the takeover got the state %s", got.record.State)
		}
	})
}
