package filter_test

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

const memoryLimit = 1 << 20

// exhaustBudget opens unfinished uploads of one caller until none is accepted. closeUploads closes them all.
func (fx *fixture) exhaustBudget(headers ...httpmsg.Field) (closeUploads func()) {
	fx.t.Helper()
	var uploads []*stream
	for size := 64 << 10; size > 0; {
		h := fx.openStream()
		step := h.sendHeaders("upload", headers...)
		if step.Action != filter.Reply {
			step = h.RequestBody(make([]byte, size), false)
		}
		if fx.MemoryInUse() > memoryLimit {
			fx.t.Fatalf("%d bytes are in use", fx.MemoryInUse())
		}
		if step.Action == filter.NeedBody {
			uploads = append(uploads, h)
		} else if size /= 2; h.finishExchange(step, created).Kind != "TooManyRequests" {
			fx.t.Fatalf("an upload got %s", step.Response.Body)
		}
	}
	return func() {
		for _, h := range uploads {
			h.Close()
		}
	}
}

func TestExhaustedBudgetRejectsWithoutClaiming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{memory: memoryLimit})
		closeUploads := fx.exhaustBudget()
		if got := fx.expectResult("k", payment, "TooManyRequests"); got.Status != 429 || got.Headers.Get("retry-after") == "" {
			t.Errorf("got %d %v", got.Status, got.Headers)
		}
		fx.expectResult("", payment, "first")
		closeUploads()
		fx.waitUntilIdle()
		fx.expectResult("k", payment, "first")
	})
}

func TestUploadsLeaveCapacityForResponses(t *testing.T) {
	for _, size := range []int{memoryLimit / 8, memoryLimit / 2} {
		runWithFakeClock(t, strconv.Itoa(size), func(t *testing.T) {
			backend := newBackend(t)
			fx := newFixture(t, fixtureOptions{memory: memoryLimit, backend: backend})
			h := fx.openStream()
			step := h.waitForStep(h.sendRequest("k", payment))
			closeUploads := fx.exhaustBudget()
			h.finishExchange(step, httpmsg.Response{Status: 200, Body: make([]byte, size)})
			closeUploads()
			fx.waitUntilIdle()
			newFixture(t, fixtureOptions{backend: backend}).expectResult("k", payment, "replay")
		})
	}
}

func TestContentLengthIsNotReserved(t *testing.T) {
	fx := newFixture(t, fixtureOptions{})
	h := fx.openStream()
	defer h.Close()
	h.sendHeaders("k", httpmsg.Field{Name: "content-length", Value: strconv.Itoa(1 << 20)})
	if h.RequestBody([]byte("{"), false); fx.MemoryInUse() > 32<<10 {
		t.Errorf("a one-byte body reserves %d bytes", fx.MemoryInUse())
	}
}

func TestWaitersAndPendingSavesAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 100 << 10
		fx := newFixture(t, fixtureOptions{route: "wait: 10s", backend: slowBackend{newBackend(t)}})
		first, waiter := fx.openStream(), fx.openStream()
		first.waitForStep(first.sendRequest("k", payment))
		first.sendResponse(httpmsg.Response{Status: 200, Body: make([]byte, size)})
		first.Close()
		step := waiter.sendRequest("k", payment+strings.Repeat(" ", size))
		if synctest.Wait(); fx.MemoryInUse() < 2*size || fx.OpenExchanges() != 2 {
			t.Errorf("%d exchanges reserve %d bytes", fx.OpenExchanges(), fx.MemoryInUse())
		}
		if got := waiter.finishExchange(step, created); got.Kind != "replay" {
			t.Errorf("the waiter got %s", got.Kind)
		}
		fx.waitUntilIdle()
	})
}

func TestReplayReservesMemory(t *testing.T) {
	for name, stored := range map[string]httpmsg.Response{
		"as stored": {Status: 200, Body: make([]byte, memoryLimit)}, "with its decoder": encodeResponse(t, "zstd", make([]byte, memoryLimit)),
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			backend := newBackend(t)
			newFixture(t, fixtureOptions{backend: backend}).runFirstAttempt("k", stored, newAcceptEncoding("gzip"))
			fx := newFixture(t, fixtureOptions{backend: backend, memory: memoryLimit})
			if got := fx.runExchange("k", payment); got.Status != 429 {
				t.Errorf("got %d %s", got.Status, got.Kind)
			}
			fx.waitUntilIdle()
		})
	}
}

func TestOneCallerLeavesCapacityForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{memory: memoryLimit, policy: newScopedPolicy("{header: x-account}")})
		account := func(name string) httpmsg.Field { return httpmsg.Field{Name: "x-account", Value: name} }
		closeUploads := fx.exhaustBudget(account("a"))
		if first, second := fx.runExchange("k", payment, account("a")), fx.runExchange("k", payment, account("b")); first.Status != 429 || second.Status != 201 {
			t.Errorf("the uploader got %d, and another caller %d", first.Status, second.Status)
		}
		closeUploads()
		fx.waitUntilIdle()
	})
}

// Without an LRU, each retry fetches its own copy of the record, so keys can repeat.
const replayedKeyCount = 24

// startUnreadReplays sends count retries, and reads no response. It returns the streams that got a replay.
func (fx *fixture) startUnreadReplays(count int) (replays []*stream) {
	for i := range count {
		h := fx.openStream()
		switch step := h.waitForStep(h.sendRequest(strconv.Itoa(i%replayedKeyCount), payment)); step.Response.Status {
		case 200:
			replays = append(replays, h)
		case 429:
			h.Close()
		default:
			fx.t.Fatalf("a retry got %s", step.Response.Body)
		}
	}
	return replays
}

func TestUnreadReplaysStayWithinBudget(t *testing.T) {
	for name, test := range map[string]struct{ count, size, memory int }{
		"24 replays of 64 KiB": {24, 64 << 10, 1 << 20},
		"256 replays of 1 MiB": {256, 1 << 20, 16 << 20},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			backend, stored := newBackend(t), httpmsg.Response{Status: 200, Body: make([]byte, test.size)}
			writer := newFixture(t, fixtureOptions{backend: backend})
			for i := range replayedKeyCount {
				writer.runFirstAttempt(strconv.Itoa(i), stored)
			}
			fx := newFixture(t, fixtureOptions{backend: backend, memory: int64(test.memory)})
			running := fx.openStream()
			step := running.waitForStep(running.sendRequest("running", payment))
			replays := fx.startUnreadReplays(test.count)
			if heldSize := len(replays) * test.size; heldSize == 0 || int64(heldSize) > fx.MemoryInUse() || fx.MemoryInUse() > int64(test.memory/2) {
				t.Errorf("%d replays reserve %d bytes", len(replays), fx.MemoryInUse())
			}
			running.finishExchange(step, stored)
			writer.expectResult("running", payment, "replay")
			for _, h := range replays {
				h.Close()
			}
			fx.waitUntilIdle()
		})
	}
}

func TestWaitersShareOneResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const waiterCount = 100
		fx := newFixture(t, fixtureOptions{route: "wait: 5s", memory: 8 << 20})
		first, stored := fx.openStream(), httpmsg.Response{Status: 200, Body: bytes.Repeat([]byte("a"), 900<<10)}
		step, results := first.waitForStep(first.sendRequest("k", payment)), make(chan clientResponse)
		for range waiterCount {
			go func() { results <- fx.runExchange("k", payment) }()
		}
		synctest.Wait()
		first.finishExchange(step, stored)
		for range waiterCount {
			if got := <-results; got.Kind != "replay" || !bytes.Equal(got.Body, stored.Body) {
				t.Errorf("a waiter got %s with %d bytes", got.Kind, len(got.Body))
			}
		}
		fx.waitUntilIdle()
	})
}

// timeoutBackend fails each op without proving that it was not applied.
type timeoutBackend struct{ store.Backend }

func (timeoutBackend) Capacity(*store.ID) store.Capacity { return store.Capacity{} }

func (timeoutBackend) Submit(op *store.Op) error {
	op.Err = errors.New("timed out")
	time.AfterFunc(time.Millisecond, func() { op.Done(op) })
	return nil
}

func TestRollbacksAreOutsideBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requestCount = 200
		fx := newFixture(t, fixtureOptions{route: "failurePolicy: Ignore, lease: 30s", memory: memoryLimit, backend: timeoutBackend{}})
		for i := range requestCount {
			fx.expectResult(strconv.Itoa(i), payment, "first")
		}
		if fx.waitUntilIdle(); fx.recordStore.RollbackCount() != requestCount {
			t.Errorf("RollbackCount is %d, expected %d", fx.recordStore.RollbackCount(), requestCount)
		}
	})
}
