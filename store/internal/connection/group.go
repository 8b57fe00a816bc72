package connection

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
)

// Group runs background goroutines that share one context.
type Group struct {
	// Context is canceled by Stop.
	Context    context.Context
	cancel     func()
	goroutines sync.WaitGroup
	log        *slog.Logger
}

// NewGroup returns a group whose context is derived from parent.
func NewGroup(parent context.Context, log *slog.Logger) *Group {
	ctx, cancel := context.WithCancel(parent)
	return &Group{Context: ctx, cancel: cancel, log: log}
}

// Go runs work in a goroutine. work must return when g.Context is canceled.
func (g *Group) Go(work func()) {
	g.goroutines.Add(1)
	guard.Go(g.log, func() {
		defer g.goroutines.Done()
		work()
	})
}

// Stop cancels g.Context and waits for the goroutines.
func (g *Group) Stop() {
	g.cancel()
	g.goroutines.Wait()
}

// Sleep waits for duration or for a receive from interrupt. It returns false if ctx is canceled first.
func Sleep(ctx context.Context, duration time.Duration, interrupt <-chan struct{}) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
	case <-interrupt:
	}
	return true
}
