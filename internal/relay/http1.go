package relay

import (
	"slices"
	"sync"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

// maxIdleTime is half of the shortest keep-alive timeout among common servers (Gunicorn's).
const maxIdleTime = time.Second

// workerPool runs HTTP/1.1 attempts, each on a worker of its own.
type workerPool struct {
	options    *Options
	maxWorkers int

	mu          sync.Mutex
	workerCount int
	// idle is a stack, so that unneeded connections age and are closed.
	idle             []*worker
	sweeping, closed bool
}

func (p *workerPool) start(c *call) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var w *worker
	switch last := len(p.idle) - 1; {
	case last >= 0:
		w, p.idle[last], p.idle = p.idle[last], nil, p.idle[:last]
	case p.closed:
		return errClosed
	case p.workerCount >= p.maxWorkers:
		return errTooManyAttempts
	default:
		p.workerCount++
		w = &worker{pool: p, calls: make(chan *call, 1)}
		guard.Go(p.options.Log, w.run)
	}
	w.calls <- c
	return nil
}

func (p *workerPool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.stopIdleWorkers(len(p.idle))
}

// addIdle offers a worker for another attempt, and reports whether the pool is still open.
func (p *workerPool) addIdle(w *worker) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.workerCount--
		return false
	}
	p.idle = append(p.idle, w)
	if !p.sweeping {
		p.sweeping = true
		time.AfterFunc(maxIdleTime, p.sweepIdle)
	}
	return true
}

// sweepIdle only frees resources: a worker checks its connection's age before each use.
func (p *workerPool) sweepIdle() {
	defer guard.Recover(p.options.Log, nil)
	p.mu.Lock()
	defer p.mu.Unlock()
	expiredCount := 0
	for expiredCount < len(p.idle) && time.Since(p.idle[expiredCount].lastUsed) >= maxIdleTime {
		expiredCount++
	}
	p.stopIdleWorkers(expiredCount)
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(maxIdleTime/2, p.sweepIdle)
	}
}

// stopIdleWorkers stops the count workers that have been idle longest.
func (p *workerPool) stopIdleWorkers(count int) {
	for _, w := range p.idle[:count] {
		close(w.calls)
	}
	p.idle = slices.Delete(p.idle, 0, count)
	p.workerCount -= count
}

// worker is a goroutine with at most one connection. Its stack and buffers serve many attempts.
type worker struct {
	pool    *workerPool
	calls   chan *call
	encoder encoder
	body    http1Body

	conn *conn
	// lastUsed is when the connection's last response ended. It may be reused for keepAlive after that.
	lastUsed  time.Time
	keepAlive time.Duration
}

func (w *worker) run() {
	defer w.closeConnection()
	for c := range w.calls {
		w.serve(c)
		if !w.pool.addIdle(w) {
			return
		}
	}
}

func (w *worker) serve(c *call) {
	defer guard.Recover(w.pool.options.Log, nil)
	err := errPanic
	defer func() {
		w.lastUsed = time.Now()
		if err != nil || !w.body.reusable || w.keepAlive <= 0 {
			w.closeConnection()
		}
		if err != nil && !c.part.End {
			c.fail(err)
		}
	}()
	err = w.roundTrip(c)
}

func (w *worker) roundTrip(c *call) error {
	message, err := w.encoder.encode(c.request)
	if err != nil {
		return err
	}
	c.failure = filter.RelayReset
	if err := w.send(message, c.deadline, c.request.SendDeadline); err != nil {
		c.failure = filter.RelayNotSent
		return err
	}
	frame, err := w.conn.decoder.readHead(c.request.Method, &c.part)
	if err != nil {
		return err
	}
	w.keepAlive = frame.keepAlive
	w.body.reset(w.conn, frame)
	return c.streamResponse(&w.body)
}

// send starts the message on a live connection. An error proves that no byte of it was written.
func (w *worker) send(m message, deadline, sendDeadline time.Time) error {
	if w.conn != nil && time.Since(w.lastUsed) < w.keepAlive && w.conn.start(m, deadline, sendDeadline) == nil {
		return nil
	}
	w.closeConnection()
	socket, err := w.pool.options.dial(deadline)
	if err != nil {
		return err
	}
	if w.conn, err = newConn(socket, w.pool.options.Log); err != nil {
		return err
	}
	return w.conn.start(m, deadline, sendDeadline)
}

func (w *worker) closeConnection() {
	if w.conn != nil {
		w.conn.close()
		w.conn = nil
	}
}
