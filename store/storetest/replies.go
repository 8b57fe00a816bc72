package storetest

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// TestReplyMemory checks that 256 retries of a 1 MiB record, after small traffic, do not accumulate in the backend,
// and that Done may modify Op.Current. It measures the heap, so it must not run in parallel with other tests.
func TestReplyMemory(t *testing.T, s settings.Store) {
	const retryCount, maxHeapGrowth = 256, 24 << 20
	s.Timeout = time.Minute
	c, record := OpenReady(t, s), Claim(NewID(), RandomBytes(1<<20))
	c.MustSwap(record)
	c.MustSwap(Claims(2000)...)

	var mu sync.Mutex
	var pending sync.WaitGroup
	baseline, peak, doneCount := measureHeap(), int64(0), 0
	onDone := func(op *store.Op) {
		defer pending.Done()
		mu.Lock()
		defer mu.Unlock()
		if err := checkCurrent(op, record.New); err != nil {
			t.Error(op.Err, err)
		}
		clear(op.Current)
		if doneCount++; doneCount%16 == 1 {
			peak = max(peak, measureHeap())
		}
	}
	pending.Add(retryCount)
	for range retryCount {
		retry := Claim(record.ID, []byte("retry"))
		retry.Done = onDone
		testutil.Must(t, c.Submit(retry))
	}
	pending.Wait()
	t.Logf("the live heap grew by %d KiB", (peak-baseline)>>10)
	if peak-baseline > maxHeapGrowth {
		t.Errorf("expected a growth of at most %d KiB", maxHeapGrowth>>10)
	}
}

func measureHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
