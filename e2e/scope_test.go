package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

var callerCases = []testCase{
	{name: "two tenants with the same key get separate responses", draft: "5", run: func(sc *scenario) {
		sc.expectSeparateRecords(withAccount("alice"), withAccount("bob"))
	}},
	{name: "scope and key are unambiguously delimited", draft: "5", run: func(sc *scenario) {
		sc.expectSeparateRecords(combineOptions(withAccount("a"), withKey("b"+sc.key)), combineOptions(withAccount("ab"), withKey(sc.key)))
	}},
	{name: "keys are case-sensitive", draft: "2.2", run: func(sc *scenario) {
		sc.expectSeparateRecords(withKey("a"+sc.key), withKey("A"+sc.key))
	}},
	{name: "a quoted and an unquoted key are equal", draft: "2.1", run: func(sc *scenario) {
		first := sc.sendFirstAttempt(sc.a, withKey(`"a\\`+sc.key+`"`))
		sc.expectReplayOnBoth(first, withKey(`a\`+sc.key))
		sc.expectExecutionCount(1)
	}},
	{name: "a key may have 255 characters", draft: "2.1", run: func(sc *scenario) {
		long := withKey(strings.Repeat("k", 255))
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a, long), long)
	}},
	{name: "scope shared", route: "scope: shared", run: func(sc *scenario) {
		sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a, withAccount("alice")), withAccount(""))
		sc.expectExecutionCount(1)
	}},
	{name: "scope host", route: "scope: [host]", run: func(sc *scenario) {
		first := sc.expectSeparateRecords(withHost("a.example.com"), withHost("b.example.com"))
		sc.expectReplay(sc.sendRequest(sc.b, withHost("A.Example.com:443")), first)
	}},
	{name: "scope path", route: "scope: [path]", run: func(sc *scenario) {
		first := sc.expectSeparateRecords(withTarget("shop"), withTarget("bank"))
		sc.expectReplay(sc.sendRequest(sc.b, withTarget("sh%6Fp")), first)
	}},
	{name: "scope from the body", route: "scope: [{body: /merchant/id}]", run: func(sc *scenario) {
		for _, text := range []string{`{}`, `{"merchant":{"id":null}}`, `{"merchant":{"id":""}}`, `{"merchant":{"id":"a","ID":"b"}}`} {
			sc.expectRejection(sc.sendRequest(sc.a, withBody(text)), "ScopeMissing")
		}
		sc.expectSeparateRecords(withBody(`{"merchant":{"id":"a"}}`), withForm("merchant[id]=b"))
	}},
	{name: "scope peer", route: "scope: [peer]", run: testPeerScope},
	{name: "a different credential cannot read the record", draft: "5", route: "scope: [{header: x-account-id}, {credential: authorization}]", run: testCredentialCheck},
	{name: "a key from another header", route: "keyFrom: {header: X-Request-Key}", run: func(sc *scenario) {
		sc.expectRejection(sc.sendRequest(sc.a), "KeyMissing")
		first := sc.sendFirstAttempt(sc.a, withHeader("X-Request-Key", "one"))
		sc.expectReplayOnBoth(first, withHeader("X-Request-Key", "one"), withKey("ignored"))
		sc.expectExecutionCount(1)
	}},
	{name: "a key from the body", route: "keyFrom: {body: /ref}", run: func(sc *scenario) {
		sc.expectRejection(sc.sendRequest(sc.a), "KeyMissing")
		for _, ref := range []string{`""`, `{}`, `true`, `"a\nb"`, `"a","REF":"b"`} {
			sc.expectRejection(sc.sendRequest(sc.a, withBody(`{"ref":`+ref+`}`)), "KeyInvalid")
		}
		first := sc.sendFirstAttempt(sc.a, withBody(`{"ref":1000,"amount":1}`))
		sc.expectHeader(sc.upstream.Last(sc.key).Header, "Idempotency-Fingerprint", sc.computeFingerprint(`{"amount":1}`))
		sc.expectReplayOnBoth(first, withBody(`{"amount":1,"ref":1e3}`))
		sc.expectReplayOnBoth(first, withGzipBody(`{"amount":1,"ref":"1000"}`, 1))
		sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"ref":1000,"amount":2}`)), "/amount")
		sc.expectExecutionCount(1)
	}},
	{name: "an unparsable body is not treated as having no key", route: "keyFrom: {body: /ref}, key: optional", run: func(sc *scenario) {
		sc.expectRejection(sc.sendRequest(sc.a, withBody(`{"ref":"a",`)), "BodyInvalid")
		sc.expectRejection(sc.sendRequest(sc.a, withTypedBody("text/plain", `{"ref":"a"}`)), "BodyInvalid")
		sc.expectRejection(sc.sendRequest(sc.a, withBody(buildPaddedBody(1<<20+1))), "BodyTooLarge")
		sc.expectExecutionCount(0)
		sc.sendFirstAttempt(sc.a)
		sc.sendFirstAttempt(sc.a)
		sc.expectUpstreamBody(payment)
	}},
	{name: "the store and the logs contain no plaintext", draft: "5", route: "scope: [{header: x-account-id}, {credential: authorization}]", run: testNoPlaintext},
}

// expectSeparateRecords checks that both requests execute once and replay their own response. It returns the first
// response.
func (sc *scenario) expectSeparateRecords(one, other requestOption) *harness.Response {
	sc.Helper()
	first, second := sc.sendFirstAttempt(sc.a, one), sc.sendFirstAttempt(sc.a, other)
	sc.expectReplayOnBoth(first, one)
	sc.expectReplayOnBoth(second, other)
	sc.expectExecutionCount(2)
	return first
}

func testPeerScope(sc *scenario) {
	// Each request has a new certificate, as after a rotation.
	sendAsPeer := func(g *harness.Gateway, names ...string) *harness.Response {
		config := &tls.Config{RootCAs: sc.authority.Pool}
		if len(names) > 0 {
			config.Certificates = []tls.Certificate{sc.authority.Issue(sc, names...).TLS}
		}
		return harness.NewTLSClient(sc, sc.protocol, config).Send(sc, g.TLSAddr, sc.buildRequest())
	}
	sc.expectRejection(sendAsPeer(sc.a), "ScopeMissing")
	sc.expectRejection(sc.sendRequest(sc.a, withHeader("X-Forwarded-Client-Cert", "URI=spiffe://mesh/sa/cart")), "ScopeMissing")
	peers := [][]string{
		{"spiffe://mesh/sa/cart", "shared.internal"}, {"spiffe://mesh/sa/shop", "shared.internal"},
		{"cart.internal"}, {"shop.internal"},
		{"CN=cart"}, {"CN=shop"},
	}
	for _, names := range peers {
		first := sc.expectOriginal(sendAsPeer(sc.a, names...), created)
		sc.expectReplay(sendAsPeer(sc.b, names...), first)
	}
	sc.expectExecutionCount(len(peers))
}

func testCredentialCheck(sc *scenario) {
	originalCredential, other := withHeader("Authorization", "Bearer one"), withHeader("Authorization", "Bearer two")
	sc.expectRejection(sc.sendRequest(sc.a), "ScopeMissing")
	expectCallerChanged := func(g *harness.Gateway) {
		sc.Helper()
		for _, e := range []requestOption{other, combineOptions(other, withBody(`{"amount":1}`))} {
			if p := sc.expectRejection(sc.sendRequest(g, e), "CallerChanged"); p.Expected != "" || p.Changed != nil || p.OriginalStatus != 0 {
				sc.Errorf("the rejection discloses the record: %+v", p)
			}
		}
	}
	call, hold := sc.startBlockedAttempt(sc.a, originalCredential)
	expectCallerChanged(sc.b)
	hold.Release()
	first := sc.expectOriginal(call.Wait(sc), created)
	expectCallerChanged(sc.b)
	sc.expectReplayOnBoth(first, originalCredential)
	expectCallerChanged(sc.a)
	sc.expectExecutionCount(1)
}

func testNoPlaintext(sc *scenario) {
	secrets := []string{sc.key, "acct_classified", "credential_classified", "4242424242424242", "header_classified", "sk_live_classified"}
	sc.setHandlers(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Token", secrets[4])
		w.WriteHeader(created)
		fmt.Fprintf(w, `{"secret":%q}`, secrets[5])
	})
	request := combineOptions(withAccount(secrets[1]), withHeader("Authorization", secrets[2]), withBody(`{"card":"`+secrets[3]+`"}`))
	sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a, request), request)
	sc.expectRejection(sc.sendRequest(sc.a, request, withBody(`{"card":"`+secrets[3]+`",}`)), "BodyInvalid")
	sc.waitForAccessLog(sc.a, "400 ")

	record := sc.upstream.Last(sc.key).Header.Get("Idempotency-Record")
	stored := sc.store.Nodes[0].Do("GET", formatRecordKey(record))
	if !strings.Contains(stored, sc.policy) {
		sc.Fatalf("the store has no record %s that names its policy", record)
	}
	_, metrics, err := harness.Get("http://" + sc.a.Admin + "/metrics")
	testutil.Must(sc, err)
	for source, text := range map[string]string{"store": stored, "log": sc.a.Filter().Output(), "metrics page": metrics} {
		for _, secret := range secrets {
			if strings.Contains(text, secret) {
				sc.Errorf("the %s contains %s", source, secret)
			}
		}
	}
}

// formatRecordKey is the Valkey key of a record.
func formatRecordKey(id string) string { return "idemgate:" + id }
