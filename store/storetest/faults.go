package storetest

import (
	"errors"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
)

// TestFaults checks that a backend recovers from a frozen server, a crash, and a server that starts late.
func TestFaults(t *testing.T, server *testserver.Store) {
	testFrozenServer(t, server)

	c := OpenReady(t, server.Settings())
	before := Claims(100)
	c.MustSwap(before...)
	server.Kill()
	c.WaitForHealthError("")
	c.MustReject(Claim(NewID(), []byte("value")), "")
	late := Open(t, server.Settings())
	late.MustReject(Get(NewID()), "")
	if late.Health() == nil {
		t.Error("a backend that never reached its store is healthy")
	}

	server.Start()
	for _, c := range []*Client{c, late} {
		c.WaitUntilWritable()
		c.MustRetain(before)
	}
}

// testFrozenServer checks that each op completes although the server never replies, and that none
// that failed with ErrNotApplied is applied after the server resumes.
func testFrozenServer(t *testing.T, server *testserver.Store) {
	shortTimeout := server.Settings()
	shortTimeout.Timeout = 400 * time.Millisecond
	c, longTimeout := OpenReady(t, shortTimeout), OpenReady(t, server.Settings())
	server.Freeze()
	ops := Claims(5000)
	for range 20 {
		ops = append(ops, Claim(NewID(), make([]byte, 1<<20)))
	}
	// Execute returns only when all are done, and the server stays frozen until then.
	if c.Execute(ops...) == nil {
		t.Fatal("a frozen server replied")
	}
	server.Thaw()
	c.WaitUntilWritable()
	longTimeout.WaitUntilWritable()

	var reads []*store.Op
	for _, op := range ops {
		if op.Err == nil || op.Swapped {
			t.Fatal("a frozen server replied")
		}
		if errors.Is(op.Err, store.ErrNotApplied) {
			reads = append(reads, Get(op.ID))
		}
	}
	if len(reads) < len(ops)/2 {
		t.Errorf("only %d of %d ops were not sent to a frozen server", len(reads), len(ops))
	}
	testutil.WaitUntilSuccess(t, "the reads", func() error { return longTimeout.Execute(reads...) })
	for _, read := range reads {
		if read.Current != nil {
			t.Fatal("an op that was not applied is in the store")
		}
	}
}

// TestFailover checks that a backend follows a failover, and that no acknowledged claim is lost in it.
func TestFailover(t *testing.T, server *testserver.Store) {
	s := server.Settings()
	s.Timeout = time.Second
	c := OpenReady(t, s)
	stop, acknowledged := make(chan struct{}), make(chan []*store.Op, 1)
	go func() {
		var swapped []*store.Op
		defer func() { acknowledged <- swapped }()
		for {
			ops := Claims(8)
			_ = c.Execute(ops...) // Only successful claims are checked.
			for _, op := range ops {
				if op.Swapped {
					swapped = append(swapped, op)
				}
			}
			select {
			case <-stop:
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	func() {
		defer close(stop)
		c.WaitUntilWritable()
		server.Failover().Start()
	}()
	swapped := <-acknowledged
	server.WaitUntilConverged()
	c.WaitUntilWritable()
	if len(swapped) == 0 {
		t.Fatal("no claim was acknowledged")
	}
	s.Timeout = time.Minute
	OpenReady(t, s).MustRetain(swapped)
}
