package storetest

import (
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// Two callers that share no cell of the usage sketch.
const heavyCaller, lightCaller budget.Caller = 1<<32 | 1, 2<<32 | 2

// replica is one process's Store.
type replica struct {
	*store.Store
	t *testing.T
}

func newReplica(t *testing.T, c *Client) replica {
	records, err := store.New(c.Backend, store.Options{Clock: clock.System{}, Log: slog.New(slog.DiscardHandler)})
	testutil.Must(t, err)
	return replica{records, t}
}

// claimListener receives the callbacks of one claim.
type claimListener struct {
	store.ClaimResult
	claimed, done chan struct{}
}

func (a *claimListener) OnClaimResult(result store.ClaimResult) {
	a.ClaimResult = result
	close(a.claimed)
}
func (a *claimListener) OnFirstWriteAttempt() {}
func (a *claimListener) OnDone()              { close(a.done) }

func (r replica) claim(caller budget.Caller, index int) *claimListener {
	a := &claimListener{claimed: make(chan struct{}), done: make(chan struct{})}
	identity := store.Identify("edge", strconv.FormatUint(uint64(caller), 10), nil, strconv.Itoa(index))
	r.Claim(&identity, store.ClaimOptions{Caller: caller, Lease: 10 * time.Minute, Retention: time.Hour}, &store.Intent{}, a)
	<-a.claimed
	return a
}

func (a *claimListener) finish(size int) {
	a.Claim.Finish(&httpmsg.Response{Status: 201, Body: make([]byte, size)})
}

// mustSave stores a response under a new key, and replays it.
func (r replica) mustSave(caller budget.Caller, index, size int) {
	r.t.Helper()
	a := r.claim(caller, index)
	testutil.Must(r.t, a.Err)
	a.finish(size)
	<-a.done
	if !r.isReplayable(caller, index, size) {
		r.t.Fatalf("response %d of caller %x was not stored", index, caller)
	}
}

// isReplayable reports whether a key has its response. It fails the test unless the key is finished.
func (r replica) isReplayable(caller budget.Caller, index, size int) bool {
	r.t.Helper()
	retry := r.claim(caller, index)
	if retry.Record == nil || retry.Record.State != store.Finished || retry.Record.Status != 201 {
		r.t.Fatalf("the retry of key %d got %+v, expected a finished record", index, retry.ClaimResult)
	}
	return len(retry.Record.Response.Body) == size
}

// TestCallerShare fills an empty store with one caller's responses, through one process for each client.
func TestCallerShare(t *testing.T, responseSize int, clients ...*Client) {
	var replicas []replica
	for _, c := range clients {
		replicas = append(replicas, newReplica(t, c))
	}
	limit := clients[0].Capacity(new(NewID())).Limit
	savedCount := 0
	for rejectionCount, turn := 0, 0; rejectionCount < len(replicas); turn++ {
		r := replicas[turn%len(replicas)]
		waitForCapacityUpdate(t, clients, turn%len(clients))
		a := r.claim(heavyCaller, savedCount)
		if errors.Is(a.Err, budget.ErrCallerLimit) {
			rejectionCount++
			continue
		}
		testutil.Must(t, a.Err)
		a.finish(responseSize)
		<-a.done
		savedCount, rejectionCount = savedCount+1, 0
	}
	t.Logf("through %d processes, the caller stored %d responses, %d%% of the store", len(replicas), savedCount, int64(100*savedCount*responseSize)/limit)
	if int64(savedCount*responseSize) < limit/2 {
		t.Error("the caller was rejected before it had used half of the store")
	}
	for index := range savedCount {
		if !replicas[0].isReplayable(heavyCaller, index, responseSize) {
			t.Fatalf("response %d was not stored", index)
		}
	}
	for index := range 20 {
		replicas[index%len(replicas)].mustSave(lightCaller, index, 500)
	}
}

// waitForCapacityUpdate waits until clients[index] has seen most of the others' writes. At a reduced
// scale, the whole store would otherwise fill between two health checks.
func waitForCapacityUpdate(t *testing.T, clients []*Client, index int) {
	id := NewID()
	testutil.WaitUntil(t, "a health check", func() bool {
		own := clients[index].Capacity(&id)
		for _, c := range clients {
			if own.Free-c.Capacity(&id).Free > max(own.Free/4, own.Limit/64) {
				return false
			}
		}
		return true
	})
}

// TestSlowAttempts starts attempts whose responses total three times the size of an empty store, and then ends them all.
// They are from one caller, or else each from its own. It returns a function that checks that every key is finished.
func TestSlowAttempts(t *testing.T, c *Client, responseSize int, isOneCaller bool) (checkRecords func()) {
	r, limit := newReplica(t, c), c.Capacity(new(NewID())).Limit
	selectCaller := func(index int) budget.Caller {
		if isOneCaller {
			return heavyCaller
		}
		return budget.Caller(index+3) * heavyCaller
	}
	attempts := make([]*claimListener, 3*int(limit)/responseSize)
	for index := range attempts {
		attempts[index] = r.claim(selectCaller(index), index)
		testutil.Must(t, attempts[index].Err)
	}
	for index, a := range attempts {
		a.finish(responseSize)
		// The filter's memory budget limits concurrent saves in the same way.
		if maxConcurrent := int(limit) / responseSize / 2; index >= maxConcurrent {
			<-attempts[index-maxConcurrent].done
		}
	}
	for _, a := range attempts {
		<-a.done
	}
	checkRecords = func() {
		storedSize := int64(0)
		for index := range attempts {
			if r.isReplayable(selectCaller(index), index, responseSize) {
				storedSize += int64(responseSize)
			}
		}
		if storedSize < limit/2 || storedSize > limit*9/8 {
			t.Errorf("a store of %d bytes has %d bytes of responses", limit, storedSize)
		}
	}
	checkRecords()
	if isOneCaller {
		r.mustSave(lightCaller, 0, 500)
	}
	return checkRecords
}

// TestRunningAttemptsReserveCapacity checks that once a caller's response size is known, its claims are rejected before any response is lost.
func TestRunningAttemptsReserveCapacity(t *testing.T, c *Client, responseSize int) {
	r := newReplica(t, c)
	r.mustSave(heavyCaller, -1, responseSize)
	var attempts []*claimListener
	for {
		a := r.claim(heavyCaller, len(attempts))
		if errors.Is(a.Err, budget.ErrCallerLimit) {
			break
		}
		testutil.Must(t, a.Err)
		attempts = append(attempts, a)
	}
	r.mustSave(lightCaller, 0, 500)
	for _, a := range attempts[:2] {
		a.Claim.Release()
		<-a.done
	}
	// The released reservations admit the key that was rejected.
	r.mustSave(heavyCaller, len(attempts), responseSize)
	for index := 2; index < len(attempts); index++ {
		attempts[index].finish(responseSize)
		<-attempts[index].done
		if !r.isReplayable(heavyCaller, index, responseSize) {
			t.Fatalf("response %d of %d was not stored", index, len(attempts))
		}
	}
}
