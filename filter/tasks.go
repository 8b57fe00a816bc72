package filter

import (
	"time"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/guard"
)

// cancelable is a task that can be stopped. Stop reports whether it prevented the task's completion.
type cancelable interface{ Stop() bool }

// tasks tracks an exchange's asynchronous work.
type tasks struct {
	// count is the number of completions that the report waits for.
	count int
	// claimCount is the number of claims that may still use the exchange's memory.
	claimCount int
	stage      stage

	// Each of these is nil or one of the counted tasks.
	timer, watcher, computation, replayMemory, responseMemory cancelable
}

// stage is how far a closed exchange has been finished.
type stage uint8

const (
	stageActive stage = iota
	stageReported
	stageReleased
)

func (t *tasks) add(slot *cancelable, task cancelable) {
	*slot = task
	t.count++
}

// cancel reports whether it prevented the completion of the task in slot.
func (t *tasks) cancel(slot *cancelable) bool {
	stopped := *slot != nil && (*slot).Stop()
	if *slot = nil; stopped {
		t.count--
	}
	return stopped
}

// beginCompletion locks the exchange for a task's completion. The caller defers endCallback.
func (x *Exchange) beginCompletion() {
	x.mu.Lock()
	x.tasks.count--
}

// endCallback unlocks, and wakes the host if there is something for it to collect. It must be deferred.
func (x *Exchange) endCallback() {
	if cause := recover(); cause != nil {
		x.abortAfterPanic(cause)
	}
	x.finishIfIdle()
	wake := x.queuedEvent != noEvent || x.delivery.hostIsWaiting
	x.delivery.hostIsWaiting = false
	x.mu.Unlock()
	if wake {
		defer guard.Recover(x.gate.config.Log, nil)
		x.host.Wake()
	}
}

// newCompletion returns a function that runs handler as the completion of a task.
func (x *Exchange) newCompletion(handler func(*Exchange)) func() {
	return func() {
		defer guard.Recover(x.gate.config.Log, nil)
		x.beginCompletion()
		defer x.endCallback()
		handler(x)
	}
}

func (x *Exchange) startTimer(delay time.Duration, handler func(*Exchange)) {
	x.tasks.add(&x.tasks.timer, x.gate.config.Clock.AfterFunc(delay, x.newCompletion(handler)))
}

// waitForMemory grows reservation by size as soon as that fits, and then runs handler.
func (x *Exchange) waitForMemory(slot *cancelable, reservation *budget.Reservation, size int, handler func(*Exchange)) {
	x.tasks.add(slot, reservation.Wait(size, func() { x.gate.config.Clock.AfterFunc(0, x.newCompletion(handler)) }))
}

// compute runs work and then onComplete: inline if isCheap, and otherwise in the compute pool, since
// the caller may be an Envoy worker. There, work runs without the lock, and may write only to
// state that nothing else uses until onComplete.
func (x *Exchange) compute(isCheap bool, work, onComplete func(*Exchange)) {
	if isCheap {
		work(x)
		onComplete(x)
		return
	}
	priority := budget.Foreground
	if x.isObserved() || x.attempt.transport == forwarded || x.queuedEvent == eventWatch {
		priority = budget.Background
	}
	inputSize := len(x.request.body.Bytes())
	job, err := x.gate.config.Budget.Compute.Submit(priority, x.request.budgetCaller, func() {
		handler := (*Exchange).abort
		defer func() { x.newCompletion(handler)() }()
		defer guard.Recover(x.gate.config.Log, nil)
		budget.BoundScratchMemory(inputSize, func() { work(x) })
		handler = onComplete
	})
	if err != nil {
		x.rejectIncomplete(newOverloadProblem(err, "the filter's computation queue"))
		return
	}
	x.tasks.add(&x.tasks.computation, job)
}

// finishIfIdle reports a closed exchange once its tasks have completed, and releases its memory once its claims are done.
func (x *Exchange) finishIfIdle() {
	t := &x.tasks
	if x.phase != phaseClosed || t.count > 0 {
		return
	}
	if t.stage == stageActive {
		t.stage = stageReported
		x.sendReport()
		x.releaseRequestBody()
		x.delivery.release()
		x.lookup.pin.release()
	}
	if t.stage == stageReported && t.claimCount == 0 {
		t.stage = stageReleased
		x.attempt.recorder.release()
		x.memory.Release()
		x.gate.openCount.Add(-1)
	}
}

func (x *Exchange) sendReport() {
	defer guard.Recover(x.gate.config.Log, nil)
	if x.report.Outcome == Undecided {
		x.report.Outcome = Abandoned
	}
	x.report.End = x.gate.config.Clock.Now()
	x.gate.config.Observer.End(&x.report)
}
