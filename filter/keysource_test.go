package filter_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// sourceRequest is a request with the expected kind of its response.
type sourceRequest struct {
	target, body string
	// headers holds names and values, alternating.
	headers  []string
	expected string
}

func runSourceRequests(t *testing.T, route string, requests []sourceRequest) (*fixture, []filter.Report) {
	t.Helper()
	fx := newFixture(t, fixtureOptions{relay: true, policy: "{apiVersion: idemgate/v1, name: payments, routes: {pay: {match: 'POST /pay/{id}', scope: shared, " + route + "}}}"})
	for _, r := range requests {
		var headers httpmsg.Headers
		for pair := range slices.Chunk(r.headers, 2) {
			headers = append(headers, httpmsg.Field{Name: pair[0], Value: pair[1]})
		}
		h := fx.openStreamTo("api.example.com", r.target)
		if got := h.finishExchange(h.sendRequest("", r.body, headers...), created); got.Kind != r.expected {
			t.Errorf("%s: %+v got %s %s", route, r, got.Kind, got.Body)
		}
		fx.waitUntilIdle()
	}
	return fx, fx.waitUntilIdle()
}

func TestKeySources(t *testing.T) {
	const header = "idempotency-key"
	for route, requests := range map[string][]sourceRequest{
		"key: required": {
			{"/pay/1", "{}", []string{header, "K"}, "first"},
			{"/pay/1", "{}", []string{header, "K", header, `"K"`}, "replay"},
			{"/pay/1", "{}", []string{header, `"K", K`}, "replay"},
			{"/pay/1", "{}", []string{header, "K,K"}, "replay"},
			{"/pay/1", "{}", []string{header, "K", header, "L"}, "KeyInvalid"},
			{"/pay/1", "{}", []string{header, "K", header, ""}, "KeyInvalid"},
			{"/pay/1", "{}", []string{header, "K, L"}, "KeyInvalid"},
		},
		"key: required, fingerprint: {headers: [x-key]}, keyFrom: [{header: x-key}, {query: key}, {body: /meta/key}]": {
			{"/pay/1", `{"a":1}`, []string{"x-key", "K/1"}, "first"},
			{"/pay/1?k%65y=K%2F1", `{"a":1}`, nil, "replay"},
			{"/pay/1", `{"a":1,"meta":{"key":"K/1"}}`, nil, "replay"},
			{"/pay/1?key=K/1&key=K/1", `{"a":1,"meta":{"key":"K/1"}}`, []string{"x-key", "K/1"}, "replay"},
			{"/pay/1", `{"a":1,"meta":{"key":"K/1","b":2}}`, nil, "FingerprintMismatch"},
			{"/pay/1?key=L", `{"a":1}`, []string{"x-key", "K/1"}, "KeyInvalid"},
			{"/pay/1", `{"a":1,"meta":{"key":"L"}}`, []string{"x-key", "K/1"}, "KeyInvalid"},
			{"/pay/1?key=", `{"a":1}`, nil, "KeyInvalid"},
			{"/pay/1", `{"a":1}`, nil, "KeyMissing"},
			// Two Content-Type headers make the body opaque.
			{"/pay/1", "file", []string{"x-key", "M", "content-type", "image/png"}, "first"},
			{"/pay/1", "file", []string{"content-type", "image/png"}, "BodyInvalid"},
		},
		"keyFrom: {path: id}": {
			{"/pay/K", "{}", nil, "first"},
			{"/PAY//%4B/", "{}", nil, "replay"},
			{"/pay/k", "{}", nil, "first"},
			{"/pay/a%20b", "{}", nil, "KeyInvalid"},
		},
		"keyFrom: [{header: x-key}, fingerprint], fingerprint: {exclude: [/createdAt]}": {
			{"/pay/1", `{"a":1,"createdAt":1}`, nil, "first"},
			{"/pay/1", `{"createdAt":2,"a":1}`, nil, "replay"},
			{"/pay/1", `{"a":2}`, nil, "first"},
			{"/pay/1", `{"a":2}`, []string{"x-key", "K"}, "first"},
			{"/pay/1", `{"a":3}`, []string{"x-key", "K"}, "FingerprintMismatch"},
			{"/pay/1", `{"a":`, nil, "BodyInvalid"},
		},
	} {
		synctest.Test(t, func(t *testing.T) { runSourceRequests(t, route, requests) })
	}
}

// Release 0.1.0 read a joined header as one key.
func TestFormat1RecordWithJoinedKeyIsFound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fx := newFixture(t, fixtureOptions{policy: newScopedPolicy("path")})
		identity, done := identifyPath("/pay", "k,k"), make(finishingListener)
		fx.recordStore.Claim(&identity, store.ClaimOptions{Lease: time.Minute, Retention: time.Hour}, fx.recordIntent(t, "/pay"), done)
		<-done
		fx.expectResult("k,k", payment, "replay")
		fx.waitUntilIdle()
	})
}

func TestReferencesAreReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const route = "correlate: {order: {body: /order}, account: {path: id}, cart: {query: cart}, user: {header: x-user}}"
		const order = "1234567890123456789012345"
		fx, reports := runSourceRequests(t, route, []sourceRequest{
			{"/pay/a%2Bb?cart=c", `{"order":` + order + `}`, []string{"idempotency-key", "K", "x-user", "u"}, "first"},
			{"/pay/a+b", `{"order":"` + order + `"}`, nil, "first"},
			{"/pay/a+b", `{"order":{}}`, []string{"idempotency-key", "K"}, "FingerprintMismatch"},
			{"/pay/a+b", `{}`, []string{"idempotency-key", "a b"}, "KeyInvalid"},
		})
		hash := func(name, value string) filter.Reference {
			return filter.Reference{Name: name, Hash: fx.recordStore.Secret().HashReference(name, value)}
		}
		account := hash("account", "a+b")
		for i, expected := range [][]filter.Reference{
			{account, hash("cart", "c"), hash("order", order), hash("user", "u")}, {account, hash("order", order)}, {account}, {account},
		} {
			if !slices.Equal(reports[i].References, expected) {
				t.Errorf("request %d: got %v, expected %v", i, reports[i].References, expected)
			}
		}
	})
}
