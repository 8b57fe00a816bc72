package filter_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const panicText = "a request's data"

func (fx *fixture) panicOnce(point string) {
	var fired atomic.Bool
	hook := func(entered string) {
		if entered == point && !fired.Swap(true) {
			panic(panicText)
		}
	}
	fx.hook.Store(&hook)
}

func TestPanicFailsOneRequestClosed(t *testing.T) {
	for _, c := range []struct {
		point string
		relay bool
		// first is the request's expected result, and retry that of a retry after the lease has expired.
		first, retry string
	}{
		{point: "Begin", first: "InternalError", retry: "first"},
		{point: "End", first: "first", retry: "replay"},
		{point: "Wake", first: "first", retry: "replay"},
		{point: "Submit first", first: "StoreUnavailable", retry: "first"},
		{point: "Submit later", first: "first", retry: "replay"},
		{point: "Submit later", relay: true, first: "first", retry: "replay"},
		{point: "OnCall claim", first: "StoreUnavailable", retry: "OutcomeUnknown"},
		{point: "OnCall finish", first: "first", retry: "replay"},
		{point: "Inject", relay: true, first: "InternalError", retry: "first"},
		{point: "Send", relay: true, first: "InternalError", retry: "OutcomeUnknown"},
	} {
		for _, body := range []string{payment, largePayment} {
			runWithFakeClock(t, fmt.Sprintf("%s, relay %t, %d bytes", c.point, c.relay, len(body)), func(t *testing.T) {
				fx := newFixture(t, fixtureOptions{relay: c.relay, route: "lease: 2s"})
				fx.panicOnce(c.point)
				fx.expectResult("k", body, c.first)
				if reports := fx.waitUntilIdle(); len(reports) != 1 {
					t.Errorf("the exchange was reported %d times", len(reports))
				}
				fx.expectResult("k", body, c.retry)
				if fx.executionCount.Load() > 1 {
					t.Errorf("the upstream executed %d times", fx.executionCount.Load())
				}
				fx.expectResult("another", body, "first")
				fx.waitUntilIdle()
				if log := fx.readLog(); !strings.Contains(log, "recovered from a panic") || strings.Contains(log, panicText) {
					t.Errorf("the log is:\n%s", log)
				}
			})
		}
	}
}

func TestPanicDoesNotAffectObservedRequest(t *testing.T) {
	for _, point := range []string{"Begin", "End", "Submit first", "Submit later", "OnCall claim", "OnCall finish", "OnCall mark"} {
		runWithFakeClock(t, point, func(t *testing.T) {
			fx := newFixture(t, fixtureOptions{route: "mode: observe, lease: 2s, duplicateWindow: 1s"})
			fx.panicOnce(point)
			h := fx.openStream()
			expectPassThrough(t, h.sendHeaders("k"))
			expectPassThrough(t, h.RequestBody([]byte(payment), true))
			synctest.Wait()
			expectPassThrough(t, h.sendResponse(created))
			h.Close()
			if fx.waitUntilIdle(); !strings.Contains(fx.readLog(), "recovered from a panic") {
				t.Error("no panic was logged")
			}
		})
	}
}

// The first Wake of a replay coincides with the end of its claim.
func TestPanicInWakeLeaksNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{})
		fx.expectResult("k", payment, "first")
		synctest.Wait()
		fx.panicOnce("Wake")
		fx.expectResult("k", payment, "replay")
		fx.waitUntilIdle()
	})
}

func TestPanicDuringRenewalKeepsClaim(t *testing.T) {
	for _, point := range []string{"Submit later", "OnCall renew"} {
		runWithFakeClock(t, point, func(t *testing.T) {
			fx := newFixture(t, fixtureOptions{route: "lease: 2s"})
			fx.panicOnce(point)
			h := fx.openStream()
			step := h.waitForStep(h.sendRequest("k", payment))
			time.Sleep(time.Second)
			fx.expectResult("k", payment, "RequestInProgress")
			h.finishExchange(step, created)
			fx.waitUntilIdle()
			fx.expectResult("k", payment, "replay")
		})
	}
}

// No exchange exists yet, so the host must recover from this panic.
func TestPanicInPoliciesOpensNoExchange(t *testing.T) {
	fx := newFixture(t, fixtureOptions{})
	fx.panicOnce("Policies")
	defer func() {
		if recover() == nil {
			t.Error("the request was forwarded unguarded")
		}
		fx.expectIdle()
	}()
	fx.openStream()
}
