// Package connection dials and pools a backend's connections, and monitors the server's health.
package connection

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// DialTimeout bounds connecting and the handshake. It is independent of any operation's deadline.
	DialTimeout = 10 * time.Second

	// The intervals between failed dials, with no connection open and with some open.
	redialInterval, refillInterval = 50 * time.Millisecond, time.Second
)

var (
	errAcquireTimeout = errors.New("timed out connecting to the store")
	errPoolClosed     = errors.New("the connection pool is closed")
	errPanic          = errors.New("the store client panicked")
)

// Conn is a connection on which the server sends only replies.
type Conn interface {
	// Socket returns the result of Dial, or a TLS connection over it.
	Socket() net.Conn
	Close()
}

// Pool keeps a fixed number of connections open. It dials in the background, so that an
// operation normally waits for no handshake, and its timeout never interrupts one.
type Pool[C Conn] struct {
	size      int
	dial      func(context.Context) (C, error)
	dials     *Group
	roundTrip atomic.Int64

	mu   sync.Mutex
	idle []C
	// openCount includes the connections in use.
	openCount, dialCount int
	// dialErr is the result of the latest dial, which ended at dialEnd.
	dialErr error
	dialEnd time.Time
	// changed is non-nil while a caller waits, and is closed when a dial ends or a connection is released.
	changed chan struct{}
}

// NewPool starts dialing size connections. The pool stops dialing when ctx is canceled.
func NewPool[C Conn](ctx context.Context, size int, dial func(context.Context) (C, error), log *slog.Logger) *Pool[C] {
	p := &Pool[C]{size: size, dial: dial, dials: NewGroup(ctx, log)}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startDials()
	return p
}

// Use calls work with a connection, and closes that connection if work fails or panics.
// It waits until deadline for a connection, and returns an error without calling work if there is none.
func (p *Pool[C]) Use(deadline time.Time, work func(C) error) error {
	conn, err := p.acquire(deadline)
	if err != nil {
		return err
	}
	err = errPanic
	defer func() { p.release(conn, err) }()
	err = work(conn)
	return err
}

// Probe is Use for a health check. After a failure it also closes the idle connections,
// which lead to the same server and would each fail one batch.
func (p *Pool[C]) Probe(deadline time.Time, check func(C) error) error {
	err := p.Use(deadline, check)
	if err != nil {
		p.CloseIdle()
	}
	return err
}

// RecordRoundTrip sets the estimate that RoundTrip returns.
func (p *Pool[C]) RecordRoundTrip(duration time.Duration) { p.roundTrip.Store(int64(duration)) }

// RoundTrip returns the latest measured round-trip time, capped at half of timeout so that
// one slow measurement cannot reject every operation.
func (p *Pool[C]) RoundTrip(timeout time.Duration) time.Duration {
	return min(time.Duration(p.roundTrip.Load()), timeout/2)
}

func (p *Pool[C]) acquire(deadline time.Time) (conn C, err error) {
	start := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		conn, found := p.takeIdle()
		p.startDials()
		switch {
		case found:
			return conn, nil
		case p.dials.Context.Err() != nil:
			return conn, errPoolClosed
		case p.openCount == 0 && p.dialErr != nil && (p.dialCount == 0 || p.dialEnd.After(start)):
			return conn, p.dialErr
		case !time.Now().Before(deadline):
			return conn, errAcquireTimeout
		}
		if p.changed == nil {
			p.changed = make(chan struct{})
		}
		changed := p.changed
		p.mu.Unlock()
		Sleep(p.dials.Context, time.Until(deadline), changed)
		p.mu.Lock()
	}
}

// takeIdle returns the least recently used connection, so that health checks rotate through all of them.
func (p *Pool[C]) takeIdle() (conn C, found bool) {
	for len(p.idle) > 0 {
		candidate := p.idle[0]
		p.idle = slices.Delete(p.idle, 0, 1)
		// A write to a connection that the server has closed would have an unknown outcome.
		if !isStale(candidate.Socket()) {
			return candidate, true
		}
		p.openCount--
		candidate.Close()
	}
	return conn, false
}

func (p *Pool[C]) release(conn C, err error) {
	p.mu.Lock()
	reusable := err == nil && p.dials.Context.Err() == nil
	if reusable {
		p.idle = append(p.idle, conn)
	} else {
		p.openCount--
		p.startDials()
	}
	p.notifyWaiters()
	p.mu.Unlock()
	if !reusable {
		conn.Close()
	}
}

// startDials replaces the missing connections. After a failed dial it runs one at a time, with a backoff.
func (p *Pool[C]) startDials() {
	count := p.size - p.openCount - p.dialCount
	if count == 0 || p.dials.Context.Err() != nil {
		return
	}
	if p.dialErr != nil {
		interval := redialInterval
		if p.openCount > 0 {
			interval = refillInterval
		}
		if p.dialCount > 0 || time.Since(p.dialEnd) < interval {
			return
		}
		count = 1
	}
	p.dialCount += count
	for range count {
		p.dials.Go(p.runDial)
	}
}

func (p *Pool[C]) runDial() {
	ctx, cancel := context.WithTimeout(p.dials.Context, DialTimeout)
	defer cancel()
	var conn C
	err := errPanic
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dialCount--
		if p.dialErr, p.dialEnd = err, time.Now(); err == nil {
			p.openCount++
			p.idle = append(p.idle, conn)
			p.startDials()
		}
		p.notifyWaiters()
	}()
	conn, err = p.dial(ctx)
}

func (p *Pool[C]) notifyWaiters() {
	if p.changed != nil {
		close(p.changed)
		p.changed = nil
	}
}

// CloseIdle closes the connections that are not in use. The next Use replaces them.
func (p *Pool[C]) CloseIdle() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.openCount = nil, p.openCount-len(idle)
	p.mu.Unlock()
	for _, conn := range idle {
		conn.Close()
	}
}

// Close cancels the dials and closes the idle connections. A connection in use is closed on its release.
func (p *Pool[C]) Close() {
	p.mu.Lock()
	// Canceling under the lock keeps a dial from starting during Stop.
	p.dials.cancel()
	p.mu.Unlock()
	p.dials.Stop()
	p.CloseIdle()
}
