package filter_test

import (
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store/memory"
)

func TestOneCallerCannotFillTheStore(t *testing.T) {
	backend := memory.Open(1<<20, time.Minute, slog.New(slog.DiscardHandler))
	defer backend.Close()
	fx := newFixture(t, fixtureOptions{
		backend: backend,
		policy:  "{apiVersion: idemgate/v1, name: payments, routes: {pay: {match: /pay, scope: [{header: x-account-id}]}}}",
	})
	send := func(account string, index int) clientResponse {
		h := fx.openStream()
		step := h.sendRequest(strconv.Itoa(index), payment, httpmsg.Field{Name: "x-account-id", Value: account})
		return h.finishExchange(step, httpmsg.Response{Status: 201, Body: make([]byte, 30<<10)})
	}
	index, got := 0, send("heavy", 0)
	for ; got.Kind == "first"; got = send("heavy", index) {
		index++
	}
	if got.Status != 429 || got.Kind != "TooManyRequests" || got.Headers.Get("retry-after") == "" {
		t.Fatalf("key %d got %d %s %v", index, got.Status, got.Kind, got.Headers)
	}
	if got := send("heavy", index-1); got.Kind != "replay" {
		t.Errorf("a retry got %s", got.Kind)
	}
	if got := send("light", 0); got.Kind != "first" {
		t.Errorf("another caller got %s", got.Kind)
	}
}
