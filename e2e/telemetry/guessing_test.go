package telemetry_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
)

// TestGuessesCannotBeConfirmedWithoutSecret sends low-entropy values, and searches a store dump, the spans
// and the logs for the hashes of guesses. The same search must succeed with the secret.
func TestGuessesCannotBeConfirmedWithoutSecret(t *testing.T) {
	const key, account, bodyFormat = "order-1042", "acct_7", `{"amount":1200,"card":{"cvc":"%03d"}}`
	onBothHosts(t, func(t *testing.T, host harness.Host) {
		r, valkey := newFixture(t), testserver.StartValkey(t)
		g := r.start(r.withEnvoyTracing(100, harness.Config{Host: host, Store: valkey.URL, AccessLog: true, Policy: newPolicy("duplicateWindow: 10m")}))
		request := harness.Request{Key: key, Account: account, Body: fmt.Sprintf(bodyFormat, 737)}
		r.send(g, request, 201)
		r.send(g, request, 201)
		r.ingressOf(host, r.span(key, "miss"))
		r.ingressOf(host, r.span(key, "hit"))
		testutil.WaitUntil(t, "the record and the marker", func() bool { return valkey.Count() == 2 })
		testutil.WaitUntil(t, "the access log", func() bool { return strings.Contains(g.Envoy.Output(), "outcome=hit") })
		outputs := map[string][]byte{
			"store": valkey.Dump(), "spans": fmt.Append(nil, r.collector.Spans()), "logs": []byte(g.Envoy.Output() + g.Filter().Output()),
		}
		contains := func(name string, hash store.Hash) bool {
			return bytes.Contains(outputs[name], hash[:]) || bytes.Contains(outputs[name], hex.AppendEncode(nil, hash[:]))
		}
		// A guess of both key and caller can be confirmed by the record id, so the two are guessed separately.
		guess := func(secret *store.Secret, index int) (keyHash, scopeHash, fingerprintHash store.Hash) {
			return secret.HashKey(fmt.Sprint("order-", 1000+index)),
				secret.HashScope(httpmsg.Headers{{Name: "header:x-account-id", Value: fmt.Sprint("acct_", index)}}),
				secret.HashFingerprint(computeFingerprint(fmt.Sprintf(bodyFormat, index)))
		}

		emptySecret := store.NewSecret(nil)
		for index := range 1000 {
			keyHash, scopeHash, fingerprintHash := guess(emptySecret, index)
			plainFingerprint := store.Hash(computeFingerprint(fmt.Sprintf(bodyFormat, index)))
			for _, hash := range []store.Hash{store.Format1KeyHash(fmt.Sprint("order-", 1000+index)), plainFingerprint, keyHash, scopeHash, fingerprintHash} {
				for name := range outputs {
					if contains(name, hash) {
						t.Errorf("guess %d is confirmed by %s in the %s", index, hash, name)
					}
				}
			}
		}

		keyHash, _, _ := guess(testSecret, 42)
		_, scopeHash, _ := guess(testSecret, 7)
		_, _, fingerprintHash := guess(testSecret, 737)
		if !contains("store", keyHash) || !contains("spans", keyHash) || !contains("spans", scopeHash) || !contains("spans", fingerprintHash) || !contains("logs", fingerprintHash) {
			t.Error("the search does not find the correct guesses with the secret")
		}
	})
}

// TestStoredValuesDependOnSecret runs the same request under two secrets, with one store.
func TestStoredValuesDependOnSecret(t *testing.T) {
	t.Parallel()
	r, valkey := newFixture(t), testserver.StartValkey(t)
	r.service.Otherwise(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "receipt") })
	config := harness.Config{Store: valkey.URL, Policy: newPolicy("duplicateWindow: 10m")}
	owner := r.start(config)
	otherSecretFile := harness.WriteFile(t, t.TempDir()+"/seal", "another-secret-0123456789abcdef\n")
	config.Settings = fmt.Sprintf("store: {secretsFile: %q}", otherSecretFile)
	other := r.start(config)

	// Equal marker ids would be computable without the secret, and would confirm a guess of the body.
	for i, g := range []*harness.Gateway{owner, other} {
		r.send(g, newPayment("", 1200), 200)
		waitForMetric(t, g.Admin, 1, "idemgate_store_duration_seconds", "op=mark")
		if count := valkey.Count(); count != i+1 {
			t.Fatalf("the store has %d markers, expected %d", count, i+1)
		}
	}

	// The correct key and caller do not decrypt the record.
	r.send(owner, newPayment("order-1042", 1200), 200)
	waitForMetric(t, owner.Admin, 1, "idemgate_attempts_total", "ending=stored")
	r.send(other, newPayment("order-1042", 1200), 503)
	if runs := r.service.Runs("order-1042"); runs != 1 || bytes.Contains(valkey.Dump(), []byte("receipt")) {
		t.Errorf("%d runs, or the response is stored in plaintext", runs)
	}
}

// computeFingerprint hashes the canonical form of a POST to /v1/payments whose body is already canonical.
func computeFingerprint(body string) canon.Fingerprint {
	return sha256.Sum256([]byte("POST|/v1/payments|" + body))
}
