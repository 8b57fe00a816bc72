package budget

import (
	"container/list"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/clock"
)

// maxQueuedJobs bounds the jobs of one priority that are waiting to run.
const maxQueuedJobs = 1024

// Priority orders jobs.
type Priority uint8

const (
	// Foreground is for a request that is waiting for the result.
	Foreground Priority = iota
	// Background jobs run one at a time, in a slot of their own, and start only while no foreground job is queued.
	Background
)

// Scheduler runs CPU-bound jobs on a bounded number of goroutines. It divides time equally between the callers
// with queued jobs, so that one caller's expensive jobs do not delay another's cheap ones by one job each.
type Scheduler struct {
	clock  clock.Clock
	mu     sync.Mutex
	queues [Background + 1]fairQueue
}

// fairQueue holds the jobs of one priority.
type fairQueue struct {
	freeSlots int
	// length limits the queued jobs, in total and for each caller.
	length Pool
	// rotation holds the *callerQueue values, least recently served first.
	rotation list.List
	callers  map[Caller]*callerQueue
	// virtualTime is the usage of the caller that was served last. A caller that starts to queue begins with it.
	virtualTime time.Duration
}

type callerQueue struct {
	jobs    list.List
	element *list.Element
	// usage grows by the duration of each of the caller's jobs.
	usage time.Duration
}

// Job is a submitted computation.
type Job struct {
	scheduler *Scheduler
	queue     *fairQueue
	caller    Caller
	run       func()
	element   *list.Element
}

// Init prepares an idle scheduler to run up to foregroundSlots foreground jobs at a time.
func (s *Scheduler) Init(foregroundSlots int, clock clock.Clock) {
	s.clock = clock
	s.queues[Foreground].freeSlots, s.queues[Background].freeSlots = foregroundSlots, 1
	for i := range s.queues {
		s.queues[i].length.SetLimit(maxQueuedJobs)
		s.queues[i].callers = map[Caller]*callerQueue{}
	}
}

// Submit queues run, which must recover from its own panics. It returns ErrCallerLimit or ErrExhausted if the queue is full.
func (s *Scheduler) Submit(priority Priority, caller Caller, run func()) (*Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	job := &Job{scheduler: s, queue: &s.queues[priority], caller: caller, run: run}
	if err := job.queue.push(job); err != nil {
		return nil, err
	}
	s.startJobs()
	return job, nil
}

// Stop removes the job from its queue, and reports whether it did so before the job started.
func (j *Job) Stop() bool {
	j.scheduler.mu.Lock()
	defer j.scheduler.mu.Unlock()
	if j.element == nil {
		return false
	}
	j.queue.remove(j)
	return true
}

func (s *Scheduler) startJobs() {
	for i := range s.queues {
		queue := &s.queues[i]
		for queue.freeSlots > 0 && queue.rotation.Len() > 0 {
			queue.freeSlots--
			job := queue.pop()
			s.clock.AfterFunc(0, func() { s.runJob(job) })
		}
		if queue.rotation.Len() > 0 {
			return
		}
	}
}

func (s *Scheduler) runJob(job *Job) {
	start := s.clock.Now()
	job.run()
	duration := s.clock.Now().Sub(start)
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := job.queue.callers[job.caller]; own != nil {
		own.usage += duration
	}
	job.queue.freeSlots++
	s.startJobs()
}

func (q *fairQueue) push(job *Job) error {
	if err := q.length.tryAdd(job.caller, 1); err != nil {
		return err
	}
	own := q.callers[job.caller]
	if own == nil {
		own = &callerQueue{usage: q.virtualTime}
		own.element, q.callers[job.caller] = q.rotation.PushBack(own), own
	}
	job.element = own.jobs.PushBack(job)
	return nil
}

// pop returns the oldest job of the caller with the least usage.
func (q *fairQueue) pop() *Job {
	own := q.rotation.Front().Value.(*callerQueue)
	for element := own.element.Next(); element != nil; element = element.Next() {
		if other := element.Value.(*callerQueue); other.usage < own.usage {
			own = other
		}
	}
	q.virtualTime = own.usage
	q.rotation.MoveToBack(own.element)
	job := own.jobs.Front().Value.(*Job)
	q.remove(job)
	return job
}

func (q *fairQueue) remove(job *Job) {
	own := q.callers[job.caller]
	own.jobs.Remove(job.element)
	job.element = nil
	q.length.add(job.caller, -1)
	if own.jobs.Len() == 0 {
		q.rotation.Remove(own.element)
		delete(q.callers, job.caller)
	}
}
