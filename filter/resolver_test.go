package filter_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// newResolverFixture leaves key unknown, with its first lookup due.
func newResolverFixture(t *testing.T, key string) *fixture {
	fx := newRelayFixture(t, fixtureOptions{route: `resolver: {path: "/by-key/{key}", after: 1s}`})
	h, step := fx.startRelayed(key, httpmsg.Response{Status: 503})
	h.finishExchange(step, created)
	fx.waitUntilIdle()
	return fx
}

var storeOutcome = httpmsg.Headers{{Name: httpmsg.HeaderOutcome, Value: "store"}}

func TestLookupBypassesCaches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newResolverFixture(t, "k")
		h := fx.openStream()
		step := h.sendRequest("k", payment, httpmsg.Field{Name: "cache-control", Value: "max-stale"})
		lookup := <-fx.relayed
		if value, count := lookup.request.Headers.Find("cache-control"); count != 1 || value != "no-cache, no-store" {
			t.Errorf("the lookup has the headers %v", lookup.request.Headers)
		}
		lookup.respond(httpmsg.Response{Status: 404})
		h.finishExchange(step, created)
		fx.waitUntilIdle()
	})
}

func TestRetryAfterFollowsTheLookupBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newResolverFixture(t, "k")
		for _, expected := range []string{"1", "2", "4"} {
			h, step := fx.startRelayed("k", httpmsg.Response{Status: 404})
			if got := h.finishExchange(step, created); got.Kind != "OutcomeUnknown" || got.Headers.Get("retry-after") != expected {
				t.Errorf("got %s with %v, expected Retry-After: %s", got.Kind, got.Headers, expected)
			}
			fx.waitUntilIdle()
		}
	})
}

func TestKeyWithDotSegmentGetsNoLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newResolverFixture(t, "a/../b")
		if got := fx.expectResult("a/../b", payment, "OutcomeUnknown"); got.Headers.Get("retry-after") != "" {
			t.Errorf("no retry can settle the key, but the response has %v", got.Headers)
		}
		fx.waitUntilIdle()
	})
}

func TestTruncatedLookupIsRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newResolverFixture(t, "k")
		h := fx.openStream()
		step := h.sendRequest("k", payment)
		lookup := <-fx.relayed
		lookup.listener.OnResponse(&filter.RelayPart{Status: 201, Headers: storeOutcome, Data: []byte("fou")})
		lookup.listener.OnFailure(filter.RelayTruncated, errors.New("connection reset"))
		h.finishExchange(step, created)
		fx.waitUntilIdle()

		h, step = fx.startRelayed("k", httpmsg.Response{Status: 201, Headers: storeOutcome, Body: []byte("found")})
		if got := h.finishExchange(step, created); got.Kind != "replay" || string(got.Body) != "found" {
			t.Errorf("got %s: %s", got.Kind, got.Body)
		}
		fx.waitUntilIdle()
	})
}

func TestRequestIsNotForwardedAfterItsLeaseExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{route: `lease: 10s, resolver: {path: "/{key}"}`})
		h := fx.openStream()
		step := h.sendRequest("k", payment)
		synctest.Wait()
		// A closed store renews no lease.
		fx.recordStore.Close()
		time.Sleep(11 * time.Second)
		if got := h.finishExchange(step, created); got.Kind != "StoreUnavailable" {
			t.Errorf("got %s", got.Kind)
		}
		fx.waitUntilIdle()
	})
}
