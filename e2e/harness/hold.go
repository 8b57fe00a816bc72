package harness

import (
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

// Hold stops a run at a known point until the test lets it go on, so that tests need no sleeps.
type Hold struct {
	arrived, released chan struct{}
	arrive, release   func()
}

// NewHold returns a hold for a script to Block on. The end of the test releases it.
func NewHold(t testing.TB) *Hold {
	h := &Hold{arrived: make(chan struct{}), released: make(chan struct{})}
	h.arrive = sync.OnceFunc(func() { close(h.arrived) })
	h.release = sync.OnceFunc(func() { close(h.released) })
	t.Cleanup(h.release)
	return h
}

// Hold stops the next run of key once its request is whole, before its script. Like a real
// service, the run goes on after Release even if its connection has closed.
func (s *Service) Hold(t testing.TB, key string) *Hold {
	hold := NewHold(t)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state(key).hold = hold
	return hold
}

// Block waits for Release.
func (h *Hold) Block() {
	h.arrive()
	<-h.released
}

// Arrived waits until a run is blocked.
func (h *Hold) Arrived(t testing.TB) {
	t.Helper()
	select {
	case <-h.arrived:
	case <-time.After(testutil.WaitTimeout):
		t.Fatalf("no request reached the service within %v", testutil.WaitTimeout)
	}
}

// Release lets the run go on.
func (h *Hold) Release() { h.release() }
