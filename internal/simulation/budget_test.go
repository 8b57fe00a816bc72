package simulation

import (
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
)

// emptyBudgets reuses budgets between schedules, because their sketches are large.
var emptyBudgets = sync.Pool{New: func() any { return &budget.Budget{} }}

// The most that one reservation can wait for: a window and a part with the host's copy, and a gzip decoder with its output.
const (
	maxResponseOverdraft = 2 * (relayWindow + 2*maxPartSize)
	maxReplayOverdraft   = 128<<10 + hostBufferLimit
)

func (r *replica) checkBudget() {
	sim, b, eighth := r.sim, r.budget, r.memory/8
	if b.Requests.Used() > 4*eighth+maxReplayOverdraft || b.Responses.Used() > 3*eighth+maxResponseOverdraft || b.Observed.Used() > eighth {
		sim.assertf(false, memoryBounded, "the pools of r%d hold %d, %d and %d bytes", r.number, b.Requests.Used(), b.Responses.Used(), b.Observed.Used())
	}
	if b.Responses.Used() > 3*eighth {
		sim.coverage["a pool was overdrawn"]++
	}
}

// TestMain restarts the process if its random hash seed makes callers collide in a pool's sketch. Without a
// collision each caller's usage is exact, so the hash seed cannot affect a schedule.
func TestMain(m *testing.M) {
	if hasCallerCollision() {
		panic(syscall.Exec("/proc/self/exe", os.Args, os.Environ()))
	}
	m.Run()
}

func hasCallerCollision() bool {
	var callers []budget.Caller
	for _, account := range append([]string{""}, accounts...) {
		caller := budget.Caller(0).With(namespace).With(policyName).With(account)
		callers = append(callers, caller, caller.With(credentials[0]), caller.With(credentials[1]))
	}
	const limit = 1000
	pool, reservations := &budget.New(0, clock.System{}).Requests, make([]budget.Reservation, len(callers))
	pool.SetLimit(limit)
	for i := range reservations {
		reservations[i].Init(pool, callers[i], new(atomic.Int64))
		_ = reservations[i].Grow(1) // The pool is almost empty.
	}
	for i := range reservations {
		// Only a caller whose usage is zero may take all that is free.
		r, free := &reservations[i], limit-len(callers)+1
		if r.Shrink(1); r.Grow(free) != nil {
			return true
		}
		r.Shrink(free - 1)
	}
	return false
}
