package store_test

import (
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/store"
)

// timeoutBackend fails each op without proving that it was not applied.
type timeoutBackend struct{ backend }

func (timeoutBackend) Capacity(*store.ID) store.Capacity { return store.Capacity{} }

func (timeoutBackend) Submit(op *store.Op) error {
	op.Err = errors.New("timed out")
	go op.Done(op)
	return nil
}

func TestRollbackEndsAfterOneLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sendTimes []time.Time
		f := newReplica(t, timeoutBackend{}, store.Options{OnCall: func(string, time.Duration, error) { sendTimes = append(sendTimes, time.Now()) }})
		start := time.Now()
		if <-f.tryClaim("key", plainIntent).done; time.Since(start) != 0 || f.RollbackCount() != 1 {
			t.Errorf("OnDone came after %s, with %d rollbacks", time.Since(start), f.RollbackCount())
		}
		time.Sleep(24 * time.Hour)
		synctest.Wait()
		last := len(sendTimes) - 1
		if duration := sendTimes[last].Sub(start); duration < claimOptions.Lease || duration > claimOptions.Lease+time.Second || last > 70 || f.RollbackCount() != 0 {
			t.Errorf("%d releases in %s, and %d rollbacks remain", last, duration, f.RollbackCount())
		}
		if sendTimes[last].Sub(sendTimes[last-1]) == sendTimes[last-1].Sub(sendTimes[last-2]) {
			t.Error("the retries have no jitter")
		}
	})
}

func TestRollbacksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const maxRollbacks = 4096
		f := newReplica(t, timeoutBackend{}, store.Options{})
		for i := range maxRollbacks + 10 {
			<-f.tryClaim(strconv.Itoa(i), plainIntent).done
		}
		if f.RollbackCount() != maxRollbacks {
			t.Errorf("RollbackCount is %d, expected %d", f.RollbackCount(), maxRollbacks)
		}
		f.Close()
		if time.Sleep(time.Second); f.RollbackCount() != 0 {
			t.Errorf("%d rollbacks remain after Close", f.RollbackCount())
		}
	})
}
