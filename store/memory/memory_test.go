package memory_test

import (
	"errors"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

func TestMain(m *testing.M) { storetest.Main(m) }

func newSettings(url string) settings.Store { return settings.Store{URL: url, Timeout: time.Minute} }

func TestContract(t *testing.T) { storetest.TestContract(t, newSettings("memory://")) }

func TestFullStoreRejectsNewKeysAndEvictsNothing(t *testing.T) {
	c := storetest.Open(t, newSettings("memory://?size=64Ki"))
	var stored []*store.Op
	for {
		op := storetest.Claim(storetest.NewID(), storetest.RandomBytes(1000))
		if err := c.Execute(op); errors.Is(err, store.ErrFull) && errors.Is(err, store.ErrNotApplied) {
			break
		} else if err != nil || len(stored) > 65 {
			t.Fatalf("after %d values: %v", len(stored), err)
		}
		stored = append(stored, op)
	}
	if len(stored) < 50 {
		t.Errorf("64 KiB stored only %d values of 1,000 bytes", len(stored))
	}
	c.MustRetain(stored)

	// A running attempt may still finish, and expired values release capacity without being accessed.
	finish := storetest.Swap(stored[0].ID, stored[0].New, storetest.RandomBytes(5000))
	finish.TTL = time.Millisecond
	c.MustSwap(finish)
	testutil.WaitUntilSuccess(t, "the sweep to release capacity", func() error {
		return c.Execute(storetest.Claim(storetest.NewID(), storetest.RandomBytes(1000)))
	})
	c.MustRetain(stored[1:])
}

func TestReplyMemory(t *testing.T) { storetest.TestReplyMemory(t, newSettings("memory://")) }

func BenchmarkMemory(b *testing.B) { storetest.RunBenchmarks(b, newSettings("memory://?size=8Gi")) }
