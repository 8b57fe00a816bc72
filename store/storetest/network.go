package storetest

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

const defaultTimeout = 500 * time.Millisecond

// TestNetwork checks a backend with the default timeout on a slow and on an interrupted network. server must have one node.
func TestNetwork(t *testing.T, server *testserver.Store) {
	connect := func(t *testing.T, roundTrip time.Duration) (*Client, *proxy) {
		p, s := startProxy(t, server.Nodes[0].Addr, roundTrip), server.Settings()
		s.URL, s.Timeout = strings.Replace(s.URL, p.target, p.addr, 1), defaultTimeout
		c := Open(t, s)
		testutil.WaitUntilSuccess(t, "the backend to become healthy", c.Health)
		return c, p
	}
	t.Run("200 ms round trip", func(t *testing.T) {
		c, p := connect(t, 200*time.Millisecond)
		// A scheduling delay on a loaded machine can exceed the timeout, so a run may be repeated.
		runCount := 0
		testutil.WaitUntilSuccess(t, "a run with no error and no new connection", func() error {
			runCount++
			acceptedBefore := p.acceptedCount.Load()
			errs := make([]error, 10)
			var clients sync.WaitGroup
			for i := range errs {
				clients.Go(func() { errs[i] = runRequestSequence(c, time.Duration(i)*17*time.Millisecond) })
			}
			clients.Wait()
			if count := p.acceptedCount.Load() - acceptedBefore; count > 0 {
				errs = append(errs, fmt.Errorf("%d connections were opened", count))
			}
			return errors.Join(errs...)
		})
		t.Logf("run %d succeeded", runCount)
	})
	t.Run("black hole", func(t *testing.T) {
		c, p := connect(t, 0)
		c.WaitUntilWritable()
		p.startBlackHole()
		c.WaitForHealthError("timed out connecting")
		c.MustReject(Claims(1)[0], "")
		p.stopBlackHole()
		start := time.Now()
		c.WaitUntilWritable()
		t.Logf("recovered after %v", time.Since(start))
	})
}

// runRequestSequence performs the store operations of two requests and their retries, after an initial delay.
func runRequestSequence(c *Client, delay time.Duration) error {
	time.Sleep(delay)
	for _, claim := range Claims(2) {
		response := RandomBytes(500)
		retry := Claim(claim.ID, []byte("retry"))
		if err := errors.Join(c.Execute(claim), c.Execute(Swap(claim.ID, claim.New, response)), c.Execute(retry), checkCurrent(retry, response)); err != nil {
			return err
		}
	}
	return nil
}
