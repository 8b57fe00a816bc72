package storetest

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/store"
)

// RunBenchmarks times a first attempt (a claim and its finish) and a replay (a conflicting claim),
// at a concurrency of 1 and of 64.
func RunBenchmarks(b *testing.B, s settings.Store) {
	c := OpenReady(b, s)
	claim, response := RandomBytes(350), RandomBytes(900)
	finished := make([]*store.Op, 1024)
	for i := range finished {
		finished[i] = Claim(NewID(), response)
	}
	c.MustSwap(finished...)
	for _, concurrency := range []int{1, 64} {
		b.Run(fmt.Sprint("first/", concurrency), func(b *testing.B) {
			base := NewID()
			runJobs(b, c, concurrency, func(op *store.Op, n int64) {
				op.ID, op.Old, op.New, op.Durable = base, nil, claim, true
				binary.LittleEndian.PutUint64(op.ID[:], uint64(n)*0x9e3779b97f4a7c15)
			}, func(op *store.Op) bool {
				wasClaim := op.Old == nil
				op.Old, op.New, op.Durable = claim, response, false
				return wasClaim
			})
		})
		b.Run(fmt.Sprint("replay/", concurrency), func(b *testing.B) {
			runJobs(b, c, concurrency, func(op *store.Op, n int64) {
				op.ID, op.New, op.Durable = finished[n%int64(len(finished))].ID, claim, true
			}, func(*store.Op) bool { return false })
		})
	}
}

// runJobs runs b.N jobs. start prepares a job's first op, and next its following one, if it has one.
func runJobs(b *testing.B, c *Client, concurrency int, start func(*store.Op, int64), next func(*store.Op) bool) {
	b.ReportAllocs()
	var started atomic.Int64
	var running sync.WaitGroup
	advance := func(op *store.Op, more bool) {
		if !more {
			n := started.Add(1)
			more = n <= int64(b.N)
			start(op, n)
		}
		if !more {
			running.Done()
		} else if err := c.Submit(op); err != nil {
			b.Error(err)
			running.Done()
		}
	}
	running.Add(concurrency)
	for range concurrency {
		advance(&store.Op{Kind: store.Swap, TTL: time.Hour, Done: func(op *store.Op) {
			if op.Err != nil {
				b.Error(op.Err)
			}
			advance(op, next(op))
		}}, false)
	}
	running.Wait()
}
