package storetest

import (
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// attempt stores its response as soon as the claim succeeds.
type attempt struct {
	t        testing.TB
	response *httpmsg.Response
	settled  func()
}

func (a attempt) OnFirstWriteAttempt() {}
func (a attempt) OnDone()              { a.settled() }

func (a attempt) OnClaimResult(v store.ClaimResult) {
	if v.Claim == nil {
		a.t.Errorf("the claim failed: %v", v.Err)
		return
	}
	v.Claim.Finish(a.response)
}

// InsertRecords stores finished records of a payment with eight fields, in the namespace "default".
func InsertRecords(t testing.TB, backend store.Backend, count, bodySize int) {
	front, err := store.New(backend, store.Options{Holder: "gateway-7f9c6d5b8-x2x4k", Clock: clock.System{}, Log: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	intent := paymentIntent(t)
	response := &httpmsg.Response{Status: 201, Body: make([]byte, bodySize), Headers: httpmsg.Headers{
		{Name: "content-type", Value: "application/json"}, {Name: "location", Value: "/v1/payments/pay_3Nq8Zx2eZvKYlo2C"},
	}}
	var running sync.WaitGroup
	slots := make(chan struct{}, 64)
	for i := range count {
		key := strconv.Itoa(i)
		identity := store.Identify("default", "payments", nil, key)
		terms := store.ClaimOptions{Namespace: "default", Policy: "payments", Route: "create-payment", KeyHash: store.NewSecret([]byte(testutil.Secret)).HashKey(key), Lease: time.Minute, Retention: time.Hour}
		slots <- struct{}{}
		running.Add(1)
		front.Claim(&identity, terms, intent, attempt{t, response, func() { <-slots; running.Done() }})
	}
	running.Wait()
}

func paymentIntent(t testing.TB) *store.Intent {
	defaultMap, err := canon.Compile(canon.Options{})
	if err != nil {
		t.Fatal(err)
	}
	form, err := defaultMap.Canonicalize(canon.Request{
		Method: "POST", Target: "/v1/payments", Limit: 1 << 20, Headers: httpmsg.Headers{{Name: "content-type", Value: "application/json"}},
		Body: []byte(`{"amount":1200,"currency":"usd","customer":"cus_1","method":"pm_1","capture":true,"description":"Order 7","order":7,"email":"a@example.com"}`),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer form.Release()
	return &store.Intent{
		Fingerprint: form.Fingerprint(), Checksum: form.Checksum(), Fields: form.AppendFields(nil),
		Map: defaultMap.Encoded(), Version: defaultMap.ID().String()[:8], Span: store.Span{Flags: 1},
	}
}
