package filter_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

func expectPassThrough(t *testing.T, step filter.Step) {
	t.Helper()
	if step.Action != filter.Continue || step.Set != nil || step.Remove != nil {
		t.Errorf("got %+v, expected a plain Continue", step)
	}
}

func TestObservedAttemptEndsBeforeClaim(t *testing.T) {
	for name, c := range map[string]struct {
		endAttempt func(*stream) filter.Step
		result     filter.AttemptResult
		retry      string
	}{
		"responded":      {func(h *stream) filter.Step { return h.sendResponse(created) }, filter.ResultStored, "replay"},
		"release status": {func(h *stream) filter.Step { return h.sendResponse(httpmsg.Response{Status: 429}) }, filter.ResultReleased, "first"},
		"disconnected":   {func(*stream) filter.Step { return filter.Step{} }, filter.ResultUnknown, "OutcomeUnknown"},
		"truncated": {func(h *stream) filter.Step {
			return h.ResponseHeaders(filter.ResponseHead{Status: 201, Attempts: 1}, false)
		}, filter.ResultNotStored, "ResponseNotStored"},
	} {
		for size, body := range map[string]string{"small": payment, "large": largePayment} {
			runWithFakeClock(t, name+" "+size, func(t *testing.T) {
				backend := newBackend(t)
				fx := newFixture(t, fixtureOptions{route: "mode: observe", backend: slowBackend{backend}})
				h := fx.openStream()
				expectPassThrough(t, h.sendHeaders("k"))
				expectPassThrough(t, h.RequestBody([]byte(body), true))
				expectPassThrough(t, c.endAttempt(h))
				h.Close()
				if reports := fx.waitUntilIdle(); len(reports) != 1 || reports[0].Outcome != filter.Miss || reports[0].Result != c.result {
					t.Errorf("the reports are %+v", reports)
				}
				newFixture(t, fixtureOptions{backend: backend}).expectResult("k", payment, c.retry)
			})
		}
	}
}

func TestResponsePrecedesEndOfObservedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := newBackend(t)
		fx := newFixture(t, fixtureOptions{route: "mode: observe", backend: backend})
		for key, ends := range map[string]bool{"ended": true, "unfinished": false} {
			h := fx.openStream()
			expectPassThrough(t, h.sendHeaders(key))
			expectPassThrough(t, h.sendResponse(created))
			expectPassThrough(t, h.RequestBody([]byte(payment), ends))
			h.Close()
		}
		fx.waitUntilIdle()
		enforcing := newFixture(t, fixtureOptions{backend: backend})
		enforcing.expectResult("ended", payment, "replay")
		enforcing.expectResult("unfinished", payment, "first")
	})
}

// With the key in the body, a request is paused until its record ID shows that it is only observed. The store can
// respond before the host has called Resume for the step that forwards it.
func TestObservedRequestWaitsForResume(t *testing.T) {
	const route = "keyFrom: {body: /currency}, enforcePercent: "
	for name, c := range map[string]struct {
		duplicate, resume bool
		retry             string
	}{
		"first":        {resume: true, retry: "replay"},
		"duplicate":    {duplicate: true, resume: true, retry: "replay"},
		"disconnected": {retry: "first"},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			backend := newBackend(t)
			fx, enforcing := newFixture(t, fixtureOptions{route: route + "1", backend: backend}), newFixture(t, fixtureOptions{route: route + "100", backend: backend})
			if c.duplicate {
				enforcing.expectResult("", payment, "first")
			}
			h := fx.openStream()
			if step := h.sendRequest("", largePayment); step.Action != filter.Pending {
				t.Fatalf("got %+v", step)
			}
			synctest.Wait()
			if c.resume {
				expectPassThrough(t, h.Resume())
				expectPassThrough(t, h.sendResponse(created))
			}
			h.Close()
			fx.waitUntilIdle()
			enforcing.expectResult("", payment, c.retry)
		})
	}
}

func TestObservedRetryTakesOverUnknownRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := newBackend(t)
		enforcing, observing := newFixture(t, fixtureOptions{backend: backend}), newFixture(t, fixtureOptions{route: "mode: observe", backend: backend})
		h := enforcing.openStream()
		h.waitForStep(h.sendRequest("k", payment))
		h.Close()
		enforcing.waitUntilIdle()
		enforcing.expectResult("k", payment, "OutcomeUnknown")
		observing.expectResult("k", payment, "first")
		observing.waitUntilIdle()
		enforcing.expectResult("k", payment, "replay")
	})
}

// A store reply can arrive between the step that forwards a held request and the host's call of TakeRequestBody.
func TestObservedBodyIsKeptUntilHostTakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{route: "keyFrom: {body: /currency}, enforcePercent: 1", backend: slowBackend{newBackend(t)}})
		for _, name := range []string{"first attempt", "retry"} {
			h := fx.openStream()
			expectPassThrough(t, h.waitForStep(h.sendRequest("", largePayment)))
			time.Sleep(2 * time.Second)
			h.TakeRequestBody(func(body []byte) {
				if string(body) != largePayment {
					t.Errorf("the %s has %d of %d bytes", name, len(body), len(largePayment))
				}
			})
			h.sendResponse(created)
			h.Close()
			fx.waitUntilIdle()
		}
	})
}
