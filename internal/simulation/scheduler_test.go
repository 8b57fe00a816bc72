package simulation

import (
	"container/heap"
	"math"
	"math/rand/v2"
	"time"

	"github.com/idemgate/idemgate/internal/clock"
)

// scheduler runs events in order of simulated time.
type scheduler struct {
	random *rand.Rand
	now    time.Duration
	events eventQueue
	serial int
	// cause is the call that led to the current event. It propagates through the product's timers and callbacks, so that
	// each write and report is attributed to one request.
	cause *call
}

type event struct {
	at     time.Duration
	serial int
	// process is nil for events that no pause or crash affects.
	process *replica
	cause   *call
	run     func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].serial < q[j].serial
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(*event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (s *scheduler) scheduleAfter(delay time.Duration, process *replica, run func()) {
	s.serial++
	heap.Push(&s.events, &event{at: s.now + delay, serial: s.serial, process: process, cause: s.cause, run: run})
}

// runNextEvent runs the next event, and reports whether there was one.
func (s *scheduler) runNextEvent() bool {
	if len(s.events) == 0 {
		return false
	}
	e := heap.Pop(&s.events).(*event)
	s.now, s.cause = e.at, e.cause
	switch p := e.process; {
	case p != nil && p.crashed:
	case p != nil && s.now < p.pausedUntil:
		// Events that became due during a pause run in random order after it.
		s.scheduleAfter(p.pausedUntil-s.now+s.drawUniform(time.Millisecond), p, e.run)
	default:
		e.run()
	}
	return true
}

func (s *scheduler) drawBool(probability float64) bool { return s.random.Float64() < probability }

func (s *scheduler) drawUniform(maxDuration time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(maxDuration)))
}

// drawLogUniform returns a log-uniform duration, so that narrow race windows are hit as often as wide ones.
func (s *scheduler) drawLogUniform(minDuration, maxDuration time.Duration) time.Duration {
	return time.Duration(float64(minDuration) * math.Pow(float64(maxDuration)/float64(minDuration), s.random.Float64()))
}

func pickRandom[T any](s *scheduler, choices ...T) T { return choices[s.random.IntN(len(choices))] }

// processClock is one process's clock. Clocks have different offsets and the same rate.
type processClock struct {
	*scheduler
	process  *replica
	bootTime time.Time
}

func (c processClock) Now() time.Time { return c.bootTime.Add(c.now) }

func (c processClock) AfterFunc(delay time.Duration, work func()) clock.Timer {
	t := &timer{}
	c.scheduleAfter(delay, c.process, func() {
		if t.Stop() {
			// As with a real timer, Stop can fail although the work has not begun.
			c.scheduleAfter(c.drawLogUniform(time.Microsecond, 50*time.Millisecond), c.process, work)
		}
	})
	return t
}

type timer struct{ done bool }

func (t *timer) Stop() bool {
	stopped := !t.done
	t.done = true
	return stopped
}
