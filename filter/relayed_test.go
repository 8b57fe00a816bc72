package filter_test

import (
	"bytes"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

func newRelayFixture(t *testing.T, opts fixtureOptions) *fixture {
	opts.relay = true
	fx := newFixture(t, opts)
	fx.relayed = make(chan *relayCall, 1)
	return fx
}

// startRelayed sends a first attempt, and starts its response.
func (fx *fixture) startRelayed(key string, response httpmsg.Response) (*stream, filter.Step) {
	h := fx.openStream()
	step := h.sendRequest(key, payment)
	go (<-fx.relayed).respond(response)
	return h, step
}

func newNumberedResponse(size int) httpmsg.Response {
	var body []byte
	for i := 0; len(body) < size; i++ {
		body = fmt.Appendf(body, "%d ", i)
	}
	return httpmsg.Response{Status: 200, Body: body[:size]}
}

func TestRelayedResponseOfAnySizeIsDelivered(t *testing.T) {
	for size, retry := range map[int]string{0: "replay", 100 << 10: "replay", 1 << 20: "replay", 1<<20 + 1: "ResponseNotStored", 5 << 20: "ResponseNotStored"} {
		for _, isDeclared := range []bool{false, true} {
			runWithFakeClock(t, fmt.Sprint(size, isDeclared), func(t *testing.T) {
				fx, response := newRelayFixture(t, fixtureOptions{route: "maxResponseBytes: 1Mi"}), newNumberedResponse(size)
				if isDeclared {
					response.Headers = httpmsg.Headers{{Name: "content-length", Value: strconv.Itoa(size)}}
				}
				h, step := fx.startRelayed("k", response)
				if got := h.finishExchange(step, created); got.WasReset || !bytes.Equal(got.Body, response.Body) {
					t.Errorf("got %s with %d bytes", got.Kind, len(got.Body))
				}
				fx.waitUntilIdle()
				fx.expectResult("k", payment, retry)
			})
		}
	}
}

func TestRelayedResponsesPauseForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const attemptCount = 20
		fx, response := newRelayFixture(t, fixtureOptions{memory: memoryLimit}), newNumberedResponse(300<<10)
		var readers sync.WaitGroup
		start := make(chan struct{})
		for i := range attemptCount {
			h, step := fx.startRelayed(strconv.Itoa(i), response)
			readers.Go(func() {
				<-start
				if got := h.finishExchange(step, created); !bytes.Equal(got.Body, response.Body) {
					t.Errorf("got %s with %d bytes", got.Kind, len(got.Body))
				}
			})
		}
		// The one overdraft is for maxResponseBytes and its encrypted copy.
		if synctest.Wait(); fx.MemoryInUse() > memoryLimit+2<<20 {
			t.Errorf("%d bytes are reserved", fx.MemoryInUse())
		}
		close(start)
		readers.Wait()
		for _, report := range fx.waitUntilIdle() {
			if report.Result != filter.ResultStored {
				t.Errorf("an attempt ended as %s", report.Result)
			}
		}
	})
}

// A small response is held with its headers, under Step.Hold, so it must not wait for another client to read.
func TestSmallRelayedResponseNeverWaitsForMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx, small := newRelayFixture(t, fixtureOptions{memory: memoryLimit}), newNumberedResponse(12<<10)
		small.Headers = httpmsg.Headers{{Name: "content-length", Value: strconv.Itoa(len(small.Body))}}
		stalled, _ := fx.startRelayed("stalled", newNumberedResponse(500<<10))
		synctest.Wait()
		h, _ := fx.startRelayed("k", small)
		synctest.Wait()
		if step := h.Resume(); step.Action != filter.Reply || !bytes.Equal(step.Response.Body, small.Body) {
			t.Errorf("got %+v", step)
		}
		h.Close()
		stalled.Close()
		fx.waitUntilIdle()
	})
}

func TestRelayedBodyOutlivesClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The body is large enough to be in a mapping.
		fx, body := newRelayFixture(t, fixtureOptions{}), payment+string(bytes.Repeat([]byte(" "), 200<<10))
		h := fx.openStream()
		h.sendRequest("k", body)
		call := <-fx.relayed
		h.Close()
		if synctest.Wait(); string(call.request.Body) != body {
			t.Error("the request's body changed after the disconnect")
		}
		call.respond(newNumberedResponse(100 << 10))
		fx.waitUntilIdle()
		fx.expectResult("k", body, "replay")
	})
}
