package filter_test

import (
	"bytes"
	"encoding/hex"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

var addSamples = flag.Bool("add-samples", false, "write the sample record if testdata lacks it")

func applyOp(t *testing.T, backend store.Backend, op store.Op) store.Op {
	t.Helper()
	done := make(chan struct{})
	op.ID, op.TTL, op.Done = identifyKey("k").ID, time.Hour, func(*store.Op) { close(done) }
	if err := backend.Submit(&op); err != nil {
		t.Fatal(err)
	}
	<-done
	return op
}

// finishingListener finishes a claim as soon as it is acquired.
type finishingListener chan struct{}

func (finishingListener) OnClaimResult(result store.ClaimResult) { result.Claim.Finish(&created) }
func (finishingListener) OnFirstWriteAttempt()                   {}
func (f finishingListener) OnDone()                              { close(f) }

// newFixtureWithRecord returns a fixture in which key k has the record of payment, with modify applied to its intent.
func newFixtureWithRecord(t *testing.T, opts fixtureOptions, modify func(*store.Intent)) *fixture {
	fx := newFixture(t, opts)
	fx.expectResult("model", payment, "first")
	template, err := fx.recordStore.Show(t.Context(), identifyKey("model"))
	if err != nil {
		t.Fatal(err)
	}
	modify(&template.Intent)
	id, done := identifyKey("k"), make(finishingListener)
	fx.recordStore.Claim(&id, store.ClaimOptions{Lease: time.Minute, Retention: time.Hour}, &template.Intent, done)
	<-done
	return fx
}

func TestCollisionIsNotReplayed(t *testing.T) {
	for name, cache := range map[string]bool{"from the store": false, "from the LRU": true} {
		runWithFakeClock(t, name, func(t *testing.T) {
			newFixtureWithRecord(t, fixtureOptions{cache: cache}, func(*store.Intent) {}).expectResult("k", payment, "replay")

			fx := newFixtureWithRecord(t, fixtureOptions{cache: cache}, func(intent *store.Intent) { intent.Checksum++ })
			got := fx.expectResult("k", payment, "FingerprintCollision")
			if report := fx.waitUntilIdle()[1]; got.Status != 409 || report.Outcome != filter.Collision || !strings.Contains(fx.readLog(), "level=ERROR") {
				t.Errorf("got %d, outcome %s, and the log %q", got.Status, report.Outcome, fx.readLog())
			}
		})
	}
}

func TestUnreadableRecordNeverFailsOpen(t *testing.T) {
	const route = "failurePolicy: Ignore"
	runWithFakeClock(t, "a map of a later release", func(t *testing.T) {
		newFixtureWithRecord(t, fixtureOptions{route: route}, func(intent *store.Intent) { intent.Map = []byte{0xff} }).expectResult("k", payment, "StoreUnavailable")
	})
	runWithFakeClock(t, "a corrupt value", func(t *testing.T) {
		backend := newBackend(t)
		applyOp(t, backend, store.Op{Kind: store.Swap, New: []byte("damaged")})
		newFixture(t, fixtureOptions{route: route, backend: backend}).expectResult("k", payment, "StoreUnavailable")
	})
}

// The samples in package store pin the record layout. This one pins the filter's content: the map and its digests.
func TestReleasedRecordFormatMatchesRetries(t *testing.T) {
	const (
		path = "testdata/format1.hex"
		body = `{"amount":"19.90","customer":{"id":"cus_1","name":"A"},"items":[{"sku":"a","at":1}],"trace":1}`
	)
	region := httpmsg.Field{Name: "x-region", Value: "eu"}
	if _, err := os.Stat(path); err != nil && *addSamples {
		backend := newBackend(t)
		newFixture(t, fixtureOptions{backend: backend, route: "fingerprint: {version: 7, include: [/amount, /customer/id, /items], exclude: [/items/*/at], " +
			"headers: [x-region], ignoreQuery: [t], normalize: {/amount: decimal}}"}).runExchange("k", body, region)
		var text []byte
		for line := range slices.Chunk(applyOp(t, backend, store.Op{Kind: store.Get}).Current, 48) {
			text = append(hex.AppendEncode(text, line), '\n')
		}
		if err := os.WriteFile(path, text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	value, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	backend := newBackend(t)
	applyOp(t, backend, store.Op{Kind: store.Swap, New: value})
	fx := newFixture(t, fixtureOptions{backend: backend})

	retry := strings.NewReplacer(`"19.90"`, `19.9`, `"A"`, `"B"`, `:1`, `:2`).Replace(body)
	if got := fx.runExchange("k", retry, region); got.Kind != "replay" || !bytes.Equal(got.Body, created.Body) {
		t.Errorf("a retry got %s", got.Body)
	}
	got := fx.runExchange("k", strings.Replace(body, "cus_1", "cus_2", 1))
	if slices.Sort(got.Changed); !slices.Equal(got.Changed, []string{"/customer/id", "header:x-region"}) || !bytes.Contains(got.Body, []byte(`"version":"7"`)) {
		t.Errorf("another request got %s", got.Body)
	}
}

func newScopedPolicy(source string) string {
	return "{apiVersion: idemgate/v1, name: payments, routes: {pay: {match: /pay, scope: [" + source + "]}}}\n"
}

func identifyPath(path, key string) store.Identity {
	return store.Identify("edge", "payments", httpmsg.Headers{{Name: "path", Value: path}}, key)
}

// recordIntent returns the intent of payment, sent to target on a route with scope: [path].
func (fx *fixture) recordIntent(t *testing.T, target string) *store.Intent {
	h := fx.openStreamTo("api.example.com", target)
	h.finishExchange(h.sendRequest("model", payment), created)
	record, err := fx.recordStore.Show(t.Context(), identifyPath("/pay", "model"))
	testutil.Must(t, err)
	return &record.Intent
}

func TestFormat1RecordWithUncleanPathIsFound(t *testing.T) {
	const target = "//pay/"
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{policy: newScopedPolicy("path")})
		send := func(key, body string) clientResponse {
			h := fx.openStreamTo("api.example.com", target)
			return h.finishExchange(h.sendRequest(key, body), created)
		}
		identity, done := identifyPath(canon.Form1Path(target), "k"), make(finishingListener)
		if identity.ID == identifyPath("/pay", "k").ID {
			t.Fatalf("the format 1 identity of %q equals the current one", target)
		}
		fx.recordStore.Claim(&identity, store.ClaimOptions{Lease: time.Minute, Retention: time.Hour}, fx.recordIntent(t, target), done)
		<-done
		if retry, other := send("k", payment), send("k", `{"amount":1}`); retry.Kind != "replay" || other.Kind != "FingerprintMismatch" {
			t.Errorf("a retry got %s, and another request %s", retry.Kind, other.Kind)
		}
		fx.waitUntilIdle()
	})
}

func TestAnotherHostIsMismatchUnlessAlias(t *testing.T) {
	for hosts, expected := range map[string]string{"": "FingerprintMismatch", "hosts: [api.example.com, eu.example.com], ": "replay"} {
		fx := newFixture(t, fixtureOptions{policy: "{apiVersion: idemgate/v1, name: payments, " + hosts + "routes: {pay: {match: /pay, scope: shared}}}\n"})
		fx.expectResult("k", payment, "first")
		for authority, expected := range map[string]string{"eu.example.com": expected, "API.example.com:443": "replay"} {
			h := fx.openStreamTo(authority, "/pay")
			if got := h.finishExchange(h.sendRequest("k", payment), created); got.Kind != expected {
				t.Errorf("with %q, a retry to %s got %s, expected %s", hosts, authority, got.Kind, expected)
			}
		}
	}
}

// holdingListener receives a claim, which the test ends.
type holdingListener chan *store.Claim

func (l holdingListener) OnClaimResult(result store.ClaimResult) { l <- result.Claim }
func (holdingListener) OnFirstWriteAttempt()                     {}
func (holdingListener) OnDone()                                  {}

// Once a format 1 record is released, retries claim the current identity, so a waiter must do so too.
func TestWaiterOnReleasedFormat1RecordClaimsCurrentIdentity(t *testing.T) {
	const target = "//pay/"
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{policy: strings.Replace(newScopedPolicy("path"), "scope:", "wait: 5s, scope:", 1)})
		identity, claims := identifyPath(canon.Form1Path(target), "k"), make(holdingListener)
		fx.recordStore.Claim(&identity, store.ClaimOptions{Lease: time.Minute, Retention: time.Hour}, fx.recordIntent(t, target), claims)
		claim, waiter := <-claims, fx.openStreamTo("api.example.com", target)
		step := waiter.sendRequest("k", payment)
		synctest.Wait()
		claim.Release()
		if got := waiter.finishExchange(step, created); got.Kind != "first" {
			t.Errorf("the waiter got %s", got.Kind)
		}
		_, err := fx.recordStore.Show(t.Context(), identifyPath("/pay", "k"))
		testutil.Must(t, err)
		fx.waitUntilIdle()
	})
}
