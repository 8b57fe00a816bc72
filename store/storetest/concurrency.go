package storetest

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/store"
)

// concurrencyTests run on several clients of one store.
var concurrencyTests = map[string]func(*testing.T, []*Client){
	"concurrent claims":                testConcurrentClaims,
	"no lost update":                   testNoLostUpdate,
	"remaining time matches the value": testRemainingMatchesValue,
}

func runConcurrently(t *testing.T, clients []*Client, work func(i int, c *Client) error) {
	t.Helper()
	var all sync.WaitGroup
	for i, c := range clients {
		all.Go(func() {
			if err := work(i, c); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if t.Failed() {
		t.FailNow()
	}
}

// testConcurrentClaims has each client claim every id twice, in its own random order.
// Some of the ids have had a value before.
func testConcurrentClaims(t *testing.T, clients []*Client) {
	ids := Claims(200)
	clients[0].MustSwap(ids[:100]...)
	for _, op := range ids[:100] {
		op.Old, op.New = op.New, nil
	}
	clients[0].MustSwap(ids[:100]...)
	claims := make([][]*store.Op, len(clients))
	runConcurrently(t, clients, func(i int, c *Client) error {
		for _, n := range rand.New(rand.NewPCG(1, uint64(i))).Perm(2 * len(ids)) {
			claims[i] = append(claims[i], Claim(ids[n/2].ID, RandomBytes(16)))
		}
		return c.Execute(claims[i]...)
	})
	winners := map[store.ID][]byte{}
	for _, op := range slices.Concat(claims...) {
		if op.Swapped && winners[op.ID] != nil {
			t.Fatalf("two claims of %v won", op.ID)
		} else if op.Swapped {
			winners[op.ID] = op.New
		}
	}
	if len(winners) != len(ids) {
		t.Fatalf("%d of %d ids have a winner", len(winners), len(ids))
	}
	for _, op := range slices.Concat(claims...) {
		if err := checkCurrent(op, winners[op.ID]); err != nil && !op.Swapped {
			t.Fatal(err)
		}
	}
}

// testNoLostUpdate has all clients add to the same counters, in overlapping batches.
func testNoLostUpdate(t *testing.T, clients []*Client) {
	const additions = 10
	counters := Claims(20)
	number := func(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
	for _, op := range counters {
		op.New = number(0)
	}
	clients[0].MustSwap(counters...)
	runConcurrently(t, clients, func(i int, c *Client) error {
		var ops []*store.Op
		for _, n := range rand.New(rand.NewPCG(2, uint64(i))).Perm(len(counters)) {
			ops = append(ops, Swap(counters[n].ID, number(0), number(1)))
		}
		for added := map[store.ID]int{}; len(ops) > 0; {
			if err := c.Execute(append(Claims(2), ops...)...); err != nil {
				return err
			}
			for _, op := range ops {
				if op.Old = op.Current; op.Swapped {
					op.Old = op.New
					added[op.ID]++
				}
				op.New = number(binary.BigEndian.Uint64(op.Old) + 1)
			}
			ops = slices.DeleteFunc(ops, func(op *store.Op) bool { return added[op.ID] == additions })
		}
		return nil
	})
	for _, op := range counters {
		clients[0].MustReturn(Get(op.ID), number(uint64(additions*len(clients))))
	}
}

// testRemainingMatchesValue alternates a value between two TTLs while other clients read it.
func testRemainingMatchesValue(t *testing.T, clients []*Client) {
	id, values := NewID(), [][]byte{[]byte("short"), []byte("long")}
	clients[0].MustSwap(Claim(id, values[0]))
	stop := make(chan struct{})
	runConcurrently(t, clients, func(i int, c *Client) error {
		if i == 0 {
			defer close(stop)
			for n := range 60 {
				flip := Swap(id, values[n%2], values[1-n%2])
				flip.TTL = time.Duration(100-99*(n%2)) * time.Hour
				if err := c.Execute(flip); err != nil {
					return err
				}
			}
			return nil
		}
		for {
			// The padding makes a server read the batch in pieces, and serve others in between.
			var ops []*store.Op
			for range 10 {
				ops = append(ops, Get(id), Claim(id, make([]byte, 4<<10)), Swap(id, []byte("stale"), []byte("new")))
			}
			if err := c.Execute(ops...); err != nil {
				return err
			}
			for _, op := range ops {
				if (string(op.Current) == "long") != (op.Remaining > 50*time.Hour) {
					t.Errorf("the value %q came with %v remaining", op.Current, op.Remaining)
				}
			}
			select {
			case <-stop:
				return nil
			default:
			}
		}
	})
}
