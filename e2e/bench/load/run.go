package load

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// idleTimeout is how long a run waits without any response before it fails.
	idleTimeout = 30 * time.Second
	// timerEvent identifies the timer in an epoll event. Connections use their index.
	timerEvent = -1
)

type runner struct {
	plan      Plan
	heads     [][]byte
	epoll     int
	timer     int
	conns     []*conn
	idle      []*conn
	startTime time.Time
	sent      int
	result    Result
}

// Run executes p, and fails at the first unexpected response.
func Run(p Plan) (Result, error) {
	if err := p.validate(); err != nil {
		return Result{}, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r := &runner{plan: p, heads: p.buildHeaderPrefixes(), epoll: -1, timer: -1}
	defer r.close()
	if err := r.open(); err != nil {
		return Result{}, err
	}
	if err := r.loop(); err != nil {
		return Result{}, fmt.Errorf("after %d responses: %w", r.result.Requests, err)
	}
	r.result.Keys = p.countKeys(r.sent)
	return r.result, nil
}

func (r *runner) open() (err error) {
	if r.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return err
	}
	for i := range r.plan.Connections {
		c, err := dial(r.plan.Addr)
		if err != nil {
			return err
		}
		r.conns, r.idle = append(r.conns, c), append(r.idle, c)
		if err := r.watch(c.fd, i, unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLET); err != nil {
			return err
		}
	}
	r.startTime = time.Now()
	if r.plan.Rate == 0 {
		return nil
	}
	r.result.Latencies = make([]time.Duration, 0, max(r.plan.Count, int(r.plan.Duration/r.interval())+1))
	if r.timer, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK); err != nil {
		return err
	}
	tick := unix.NsecToTimespec(int64(r.interval()))
	r.startTime = time.Now()
	return errors.Join(
		unix.TimerfdSettime(r.timer, 0, &unix.ItimerSpec{Interval: tick, Value: tick}, nil),
		r.watch(r.timer, timerEvent, unix.EPOLLIN))
}

func (r *runner) watch(fd, index int, events uint32) error {
	return unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: int32(index)})
}

func (r *runner) close() {
	for _, c := range r.conns {
		_ = unix.Close(c.fd)
	}
	_ = unix.Close(r.timer)
	_ = unix.Close(r.epoll)
}

func (r *runner) interval() time.Duration { return time.Second / time.Duration(r.plan.Rate) }

func (r *runner) loop() error {
	events := make([]unix.EpollEvent, len(r.conns)+1)
	for {
		more, err := r.send()
		if err != nil || !more && r.result.Requests == r.sent {
			return err
		}
		if time.Since(r.startTime)-r.result.Elapsed > idleTimeout {
			return fmt.Errorf("no response for %v", idleTimeout)
		}
		n, err := unix.EpollWait(r.epoll, events, 1000)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		for _, event := range events[:n] {
			if err := r.handle(event); err != nil {
				return err
			}
		}
	}
}

// send starts the requests that are due and have a connection, and reports whether more will follow.
func (r *runner) send() (more bool, err error) {
	now := time.Since(r.startTime)
	for {
		due := now
		if r.plan.Rate > 0 {
			due = time.Duration(r.sent) * r.interval()
		}
		if r.plan.Count > 0 && r.sent >= r.plan.Count || r.plan.Duration > 0 && due >= r.plan.Duration {
			return false, nil
		}
		if due > now || len(r.idle) == 0 {
			return true, nil
		}
		c := r.idle[len(r.idle)-1]
		r.idle = r.idle[:len(r.idle)-1]
		number := r.plan.keyNumber(r.sent)
		r.sent++
		c.due = due
		writeKey(&c.key, r.plan.Series, number)
		requestIndex := number % len(r.heads)
		if err := c.startRequest(r.heads[requestIndex], r.plan.Requests[requestIndex].Body); err != nil {
			return false, err
		}
	}
}

func (r *runner) handle(event unix.EpollEvent) error {
	if event.Fd == timerEvent {
		var ticks [8]byte
		_, err := unix.Read(r.timer, ticks[:])
		return err
	}
	c := r.conns[event.Fd]
	if err := c.flush(); err != nil || event.Events == unix.EPOLLOUT {
		return err
	}
	if complete, err := c.receive(); err != nil || !complete {
		return err
	}
	if c.response.status != r.plan.Status || !r.plan.Accept(c.key[:], c.response.body) {
		return fmt.Errorf("key %s got an unexpected response: status %d, %.300q", c.key[:], c.response.status, c.response.body)
	}
	c.busy, r.idle = false, append(r.idle, c)
	r.result.Requests++
	r.result.Elapsed = time.Since(r.startTime)
	if r.plan.Rate > 0 {
		r.result.Latencies = append(r.result.Latencies, r.result.Elapsed-c.due)
	}
	return nil
}
