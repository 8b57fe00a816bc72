package budget

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/testutil"
)

// testScheduler is its own clock, so that a started job runs only in runAll.
type testScheduler struct {
	Scheduler
	t       *testing.T
	started []func()
	order   []string
	now     time.Time
	// durations holds the time that each job of a caller takes.
	durations map[byte]time.Duration
}

func (s *testScheduler) Now() time.Time { return s.now }

func newScheduler(t *testing.T, foregroundSlots int) *testScheduler {
	s := &testScheduler{t: t}
	s.Init(foregroundSlots, s)
	return s
}

func (s *testScheduler) AfterFunc(_ time.Duration, work func()) clock.Timer {
	s.started = append(s.started, work)
	return nil
}

// submit queues a job. The first letter of name is its caller.
func (s *testScheduler) submit(priority Priority, name string) *Job {
	job, err := s.Submit(priority, newCaller(int(name[0])), func() { s.order, s.now = append(s.order, name), s.now.Add(s.durations[name[0]]) })
	testutil.Must(s.t, err)
	return job
}

func (s *testScheduler) runAll() string {
	for ; len(s.started) > 0; s.started = s.started[1:] {
		s.started[0]()
	}
	return strings.Join(s.order, " ")
}

func TestCallersGetEqualTime(t *testing.T) {
	s := newScheduler(t, 1)
	s.durations = map[byte]time.Duration{'a': 3 * time.Millisecond, 'b': time.Millisecond}
	for _, name := range strings.Fields("a a a a b b b b b b b") {
		s.submit(Foreground, name)
	}
	if order, expected := s.runAll(), "a b b b a b b b a b a"; order != expected {
		t.Errorf("the order is %s, expected %s", order, expected)
	}
}

func TestCallersWithEqualUsageAreServedRoundRobin(t *testing.T) {
	for seed := range uint64(100) {
		random, s := rand.New(rand.NewPCG(seed, 0)), newScheduler(t, 1)
		s.submit(Foreground, "x")
		expected, queuedCounts, rotation := []string{"x"}, map[string]int{}, []string(nil)
		for range 30 {
			name := string("aaaabbcd"[random.IntN(8)])
			if s.submit(Foreground, name); queuedCounts[name] == 0 {
				rotation = append(rotation, name)
			}
			queuedCounts[name]++
		}
		for round := range 30 {
			for _, name := range rotation {
				if queuedCounts[name] > round {
					expected = append(expected, name)
				}
			}
		}
		if s.runAll(); !slices.Equal(s.order, expected) {
			t.Fatalf("seed %d: the order is %v, expected %v", seed, s.order, expected)
		}
	}
}

func TestBackgroundJobsYieldToForeground(t *testing.T) {
	s := newScheduler(t, 2)
	s.submit(Background, "b1")
	s.submit(Background, "b2")
	for _, name := range []string{"f1", "f2", "f3", "f4"} {
		s.submit(Foreground, name)
	}
	if startedCount, order := len(s.started), s.runAll(); startedCount != 3 || order != "b1 f1 f2 f3 f4 b2" {
		t.Errorf("%d jobs started at once, and the order is %s", startedCount, order)
	}
}

func TestStoppedJobLeavesQueue(t *testing.T) {
	s := newScheduler(t, 1)
	started, queued := s.submit(Foreground, "a1"), s.submit(Foreground, "b1")
	s.submit(Foreground, "a2")
	if started.Stop() || !queued.Stop() || queued.Stop() {
		t.Error("expected Stop to succeed once, and only for a queued job")
	}
	if order, queue := s.runAll(), &s.queues[Foreground]; order != "a1 a2" || queue.length.Used() != 0 || len(queue.callers) != 0 {
		t.Errorf("the order is %s, and %d jobs of %d callers remain", order, queue.length.Used(), len(queue.callers))
	}
}

func TestFullQueueRejectsLargestCaller(t *testing.T) {
	s := newScheduler(t, 1)
	var err error
	for i := 0; err == nil && i <= maxQueuedJobs; i++ {
		_, err = s.Submit(Foreground, newCaller('a'), func() {})
	}
	if !errors.Is(err, ErrCallerLimit) {
		t.Errorf("Submit returned %v", err)
	}
	s.submit(Foreground, "b")
	s.submit(Background, "a")
}
