package budget

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/testutil"
)

// newCaller returns callers that share no counter of the sketch.
func newCaller(index int) Caller { return Caller(index)<<32 | Caller(index) }

type testPool struct {
	Pool
	gauge atomic.Int64
}

func newPool(limit int64) *testPool {
	p := &testPool{}
	p.SetLimit(limit)
	return p
}

func (p *testPool) newReservation(callerIndex int) *Reservation {
	r := &Reservation{}
	r.Init(&p.Pool, newCaller(callerIndex), &p.gauge)
	return r
}

// fill grows r until no more fits, and returns the last error.
func fill(r *Reservation) (err error) {
	for err == nil {
		err = r.Grow(1)
	}
	return err
}

func TestPoolsSumToMemoryLimit(t *testing.T) {
	b := New(800, clock.System{})
	if got := []int64{b.Requests.limit.Load(), b.Responses.limit.Load(), b.Observed.limit.Load()}; !slices.Equal(got, []int64{400, 300, 100}) {
		t.Errorf("the limits are %v", got)
	}
}

func TestCallerDependsOnPartsAndOrder(t *testing.T) {
	caller := Caller(0).With("a").With("b")
	if caller != Caller(0).With("a").With("b") || caller == Caller(0).With("b").With("a") || caller == Caller(0).With("ab").With("") {
		t.Error("With is not a function of the sequence of parts")
	}
}

func TestAccountingUnderRandomOperations(t *testing.T) {
	const limit = 10_000
	for seed := range uint64(100) {
		random, p := rand.New(rand.NewPCG(seed, 0)), newPool(limit)
		reservations, sizes, waiters := make([]*Reservation, 12), make([]int, 12), make([]*Waiter, 12)
		for i := range reservations {
			reservations[i] = p.newReservation(i % 4)
		}
		for range 300 {
			i, size := random.IntN(len(reservations)), random.IntN(limit/3)
			switch r, operation := reservations[i], random.IntN(4); {
			case waiters[i] != nil:
				if !waiters[i].Stop() {
					t.Fatalf("seed %d: a pending waiter could not be stopped", seed)
				}
				waiters[i] = nil
			case operation == 0:
				sizes[i] = 0
				r.Release()
			case operation == 1:
				isGranted := false
				w := r.Wait(size, func() { sizes[i], waiters[i], isGranted = sizes[i]+size, nil, true })
				if !isGranted {
					waiters[i] = w
				}
			case r.Grow(size) == nil:
				sizes[i] += size
			}
			total, overdraftSize := 0, 0
			for i, r := range reservations {
				if total += sizes[i]; r.Size() != sizes[i] {
					t.Fatalf("seed %d: Size is %d, expected %d", seed, r.Size(), sizes[i])
				}
			}
			if p.overdraft != nil {
				overdraftSize = p.overdraft.Size()
			} else if p.waiters.Len() > 0 {
				t.Fatalf("seed %d: a waiter is pending without an overdraft", seed)
			}
			if p.Used() != int64(total) || p.gauge.Load() != int64(total) || total > limit+overdraftSize {
				t.Fatalf("seed %d: Used is %d, the gauge %d, the sum %d, and the overdraft %d", seed, p.Used(), p.gauge.Load(), total, overdraftSize)
			}
		}
	}
}

func TestLargestCallerIsRejectedFirst(t *testing.T) {
	for seed := range uint64(50) {
		const limit = 8000
		random, p := rand.New(rand.NewPCG(seed, 0)), newPool(limit)
		large := p.newReservation(1)
		for range 100 {
			_ = large.Grow(random.IntN(limit / 10))
		}
		if err := fill(large); !errors.Is(err, ErrCallerLimit) || large.Size() != limit*7/8 {
			t.Fatalf("seed %d: one caller reserved %d, and then got %v", seed, large.Size(), err)
		}
		for caller := 2; caller < 10; caller++ {
			testutil.Must(t, p.newReservation(caller).Grow(1+random.IntN(limit/64)))
		}
		if err := p.newReservation(2).Grow(limit); !errors.Is(err, ErrExhausted) {
			t.Fatalf("seed %d: a small caller got %v", seed, err)
		}
	}
}

func TestOverdraftLeavesCapacityForOtherCallers(t *testing.T) {
	p, isGranted := newPool(800), false
	large := p.newReservation(1)
	_ = fill(large)
	large.Wait(500, func() { isGranted = true })
	if err := p.newReservation(1).Grow(1); !isGranted || !errors.Is(err, ErrCallerLimit) {
		t.Errorf("the overdraft was granted: %t; its caller then got %v", isGranted, err)
	}
	testutil.Must(t, p.newReservation(2).Grow(100))
	large.Release()
	if err := p.newReservation(3).Grow(701); !errors.Is(err, ErrExhausted) {
		t.Errorf("the limit is still extended: %v", err)
	}
}

func TestWaitersAreGrantedInOrder(t *testing.T) {
	p := newPool(100)
	var order []int
	reservations, waiters := make([]*Reservation, 5), make([]*Waiter, 5)
	for i := range reservations {
		reservations[i] = p.newReservation(i)
		waiters[i] = reservations[i].Wait(200, func() { order = append(order, i) })
	}
	if waiters[0].Stop() || !waiters[2].Stop() || waiters[2].Stop() {
		t.Error("expected Stop to succeed once, and only for a pending waiter")
	}
	reservations[0].Release()
	reservations[1].Release()
	if !slices.Equal(order, []int{0, 1, 3}) {
		t.Errorf("the order is %v", order)
	}
	if p.SetLimit(1000); !slices.Equal(order, []int{0, 1, 3, 4}) {
		t.Errorf("after SetLimit, the order is %v", order)
	}
}

// Each goroutine keeps what it has while it waits for more, which would deadlock without the overdraft.
func TestConcurrentWaitersMakeProgress(t *testing.T) {
	p := newPool(1000)
	var workers sync.WaitGroup
	for seed := range 8 {
		workers.Go(func() {
			random, r, granted := rand.New(rand.NewPCG(uint64(seed), 0)), p.newReservation(seed%3), make(chan struct{}, 1)
			for range 500 {
				for range 3 {
					if size := random.IntN(600); r.Grow(size) != nil {
						r.Wait(size, func() { granted <- struct{}{} })
						<-granted
					}
				}
				r.Release()
			}
		})
	}
	if workers.Wait(); p.Used() != 0 || p.overdraft != nil {
		t.Errorf("Used is %d, and the overdraft is %v", p.Used(), p.overdraft)
	}
}

func TestFailedGrowGrantsWaiterThatItDisplaced(t *testing.T) {
	p, isGranted := newPool(100), false
	holder := p.newReservation(1)
	testutil.Must(t, holder.Grow(100))
	p.newReservation(2).Wait(200, func() {})
	p.newReservation(3).Wait(50, func() { isGranted = true })
	// The release runs while a concurrent tryAdd has added its size and not yet removed it.
	p.add(newCaller(4), 1000)
	holder.Release()
	p.add(newCaller(4), -1000)
	if err := p.newReservation(4).Grow(1000); err == nil || !isGranted {
		t.Errorf("Grow returned %v, and the waiter was granted: %t", err, isGranted)
	}
}
