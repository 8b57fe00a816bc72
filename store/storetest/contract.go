package storetest

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// TestContract checks the store.Backend contract, on a store that stays up.
func TestContract(t *testing.T, s settings.Store) {
	s.Timeout = time.Minute
	for _, test := range []struct {
		name string
		run  func(*testing.T, *Client)
	}{
		{"value lifecycle", testValueLifecycle},
		{"stale swaps", testStaleSwaps},
		{"expiry", testExpiry},
		{"large values", testLargeValues},
		{"conflict among successful claims", testConflictAmongSuccessfulClaims},
		{"scan", testScan},
		{"panic in Done", testPanicInDone},
		{"Submit from Done", testSubmitFromDone},
		{"close", testClose},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, OpenReady(t, s)) })
	}
	for name, run := range concurrencyTests {
		t.Run(name, func(t *testing.T) {
			clients := []*Client{OpenReady(t, s)}
			for range 3 {
				if app.IsMemoryStore(s) {
					clients = append(clients, clients[0])
				} else {
					clients = append(clients, OpenReady(t, s))
				}
			}
			run(t, clients)
		})
	}
}

func testValueLifecycle(t *testing.T, c *Client) {
	id, claim, response := NewID(), []byte("claim\x00\r\n\xff"), RandomBytes(700)
	c.MustReturn(Get(id), nil)
	started := time.Now()
	c.MustSwap(Claim(id, claim))
	for _, op := range []*store.Op{Get(id), Claim(id, response), Swap(id, response, response)} {
		c.MustReturn(op, claim)
		checkRemaining(t, op, time.Hour, started)
	}
	finish := Swap(id, claim, response)
	finish.TTL = 3650 * 24 * time.Hour
	c.MustSwap(finish)
	read := Get(id)
	c.MustReturn(read, response)
	checkRemaining(t, read, finish.TTL, started)
	c.MustSwap(Swap(id, response, nil))
	c.MustReturn(Get(id), nil)
	c.MustSwap(Claim(id, claim))
}

func checkRemaining(t *testing.T, op *store.Op, ttl time.Duration, writtenAfter time.Time) {
	t.Helper()
	const tolerance = time.Second
	if minRemaining := ttl - time.Since(writtenAfter) - tolerance; op.Remaining < minRemaining || op.Remaining > ttl+tolerance {
		t.Errorf("remaining = %v, expected %v to %v", op.Remaining, minRemaining, ttl)
	}
}

func testStaleSwaps(_ *testing.T, c *Client) {
	id, value := NewID(), []byte("value")
	c.MustReturn(Swap(id, value, value), nil)
	c.MustReturn(Swap(id, value, nil), nil)
	c.MustReturn(Get(id), nil)
	c.MustSwap(Claim(id, value))
	for _, stale := range []string{"valu", "value\x00", "Value"} {
		c.MustReturn(Swap(id, []byte(stale), []byte("new")), value)
		c.MustReturn(Swap(id, []byte(stale), nil), value)
	}
	c.MustReturn(Get(id), value)
}

func testExpiry(t *testing.T, c *Client) {
	shortLived, shortened := Claim(NewID(), []byte("shortLived")), Claim(NewID(), []byte("long"))
	shortLived.TTL = time.Millisecond
	c.MustSwap(shortLived, shortened)
	shortened = Swap(shortened.ID, shortened.New, []byte("shortened"))
	shortened.TTL = 50 * time.Millisecond
	c.MustSwap(shortened)
	for _, op := range []*store.Op{shortLived, shortened} {
		testutil.WaitUntilSuccess(t, "a value to expire", func() error {
			read := Get(op.ID)
			return errors.Join(c.Execute(read), checkCurrent(read, nil))
		})
		if _, listed := scanAll(t, c)[op.ID]; listed {
			t.Error("the scan has an expired value")
		}
		c.MustReturn(Swap(op.ID, op.New, []byte("late")), nil)
		c.MustSwap(Claim(op.ID, []byte("again")))
		c.MustReturn(Get(op.ID), []byte("again"))
	}
}

func testLargeValues(_ *testing.T, c *Client) {
	id, value := NewID(), []byte("claim")
	c.MustSwap(Claim(id, value))
	for _, size := range []int{40 << 10, 17 << 20} {
		next := RandomBytes(size)
		c.MustSwap(append(Claims(5), Swap(id, value, next))...)
		value = next
		c.MustReturn(Claim(id, []byte("retry")), value)
	}
	c.MustSwap(Swap(id, value, nil))
}

// testConflictAmongSuccessfulClaims covers the fallback from any fast path that assumes that claims succeed.
func testConflictAmongSuccessfulClaims(t *testing.T, c *Client) {
	started := time.Now()
	for range 5 {
		claims := Claims(300)
		c.MustSwap(claims...)
		conflicting := Claim(claims[0].ID, []byte("retry"))
		c.MustExecute(append(Claims(100), conflicting)...)
		if err := checkCurrent(conflicting, claims[0].New); err != nil {
			t.Fatal(err)
		}
		checkRemaining(t, conflicting, time.Hour, started)
	}
}

func scanAll(t *testing.T, c *Client) map[store.ID]*store.Op {
	t.Helper()
	seen := map[store.ID]*store.Op{}
	err := c.Scan(t.Context(), func(id store.ID, value []byte, remaining time.Duration) error {
		seen[id] = &store.Op{Current: bytes.Clone(value), Remaining: remaining}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return seen
}

func testScan(t *testing.T, c *Client) {
	started := time.Now()
	ops := append(Claims(2500), Claim(store.ID{}, RandomBytes(1)), Claim(store.ID(bytes.Repeat([]byte{0xff}, 32)), RandomBytes(1)))
	for range 3 {
		ops = append(ops, Claim(NewID(), RandomBytes(2<<20)))
	}
	c.MustSwap(ops...)
	c.MustSwap(Swap(ops[0].ID, ops[0].New, nil))
	seen := scanAll(t, c)
	if seen[ops[0].ID] != nil {
		t.Error("the scan has a deleted value")
	}
	for _, op := range ops[1:] {
		if seen[op.ID] == nil || checkCurrent(seen[op.ID], op.New) != nil {
			t.Fatalf("the scan lacks the value of %v", op.ID)
		}
		checkRemaining(t, seen[op.ID], time.Hour, started)
	}

	errStop, visits := errors.New("stop"), 0
	err := c.Scan(t.Context(), func(store.ID, []byte, time.Duration) error { visits++; return errStop })
	if !errors.Is(err, errStop) || visits != 1 {
		t.Errorf("a stopped scan returned %v after %d visits", err, visits)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err = c.Scan(ctx, func(store.ID, []byte, time.Duration) error { cancel(); return nil })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled scan returned %v", err)
	}
}

func testPanicInDone(t *testing.T, c *Client) {
	const count = 100
	called := make(chan bool, count)
	for _, op := range Claims(count) {
		op.Done = func(op *store.Op) {
			called <- op.Swapped
			panic("in Done")
		}
		if err := c.Submit(op); err != nil {
			t.Fatal(err)
		}
	}
	for range count {
		if !<-called {
			t.Error("a claim did not write")
		}
	}
	c.MustSwap(Claims(10)...)
}

// testSubmitFromDone reuses one Op, whose previous result must be cleared.
func testSubmitFromDone(t *testing.T, c *Client) {
	op, finished := Claim(NewID(), []byte("value")), make(chan error)
	op.Done = func(op *store.Op) {
		op.Done = func(op *store.Op) { finished <- checkCurrent(op, op.New) }
		if err := c.Submit(op); err != nil {
			finished <- err
		}
	}
	if err := c.Submit(op); err != nil {
		t.Fatal(err)
	}
	if err := <-finished; err != nil {
		t.Error(err)
	}
}

func testClose(t *testing.T, c *Client) {
	const count = 2000
	done := make(chan struct{}, 2*count)
	for _, op := range Claims(count) {
		op.Done = func(*store.Op) { done <- struct{}{} }
		if err := c.Submit(op); err != nil {
			t.Fatal(err)
		}
	}
	c.Close()
	if len(done) != count {
		t.Errorf("%d of %d ops were done when Close returned", len(done), count)
	}
	c.MustReject(Get(NewID()), "closed")
}
