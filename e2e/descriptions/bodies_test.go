package descriptions_test

import (
	"encoding/base64"
	"net/http"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

const descriptionsPolicy = `
apiVersion: idemgate/v1
name: descriptions
defaults: {scope: [path], key: required}
routes:
  text: {match: POST /text, bodyFormat: json, keyFrom: {body: /id}}
  jwt: {match: POST /jwt, bodyFormat: jwt, fingerprint: {include: [/data]}}
  webhook: {match: POST /webhook, keyFrom: fingerprint, fingerprint: {exclude: [/createdAt]}}
  headers: {match: POST /headers, keyFrom: [{header: X-Idempotency-Key}, {header: Idempotency-Key}, {query: key}]}
`

// encodeJWT returns a token with the given claims. idemgate does not verify the signature.
func encodeJWT(claims, signature string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	return encode(`{"alg":"PS256"}`) + "." + encode(claims) + "." + encode(signature)
}

func newKeyHeader(values ...string) http.Header { return http.Header{"Idempotency-Key": values} }

var exchangesByPath = map[string][]exchange{
	"/text": {
		{contentType: "text/plain", body: `{"id": "K", "amount": 1}`, expected: executed},
		{contentType: "text/plain;charset=UTF-8", body: "\uFEFF{\"amount\": 1.0,\r\n\"id\": \"K\"}\r\n", expected: replayed},
		{body: `{"id": "K", "amount": 1}`, expected: replayed},
		{contentType: "text/plain", body: `{"id": "K", "amount": 2}`, expected: "FingerprintMismatch", changed: []string{"/amount"}},
		{contentType: "text/plain", body: `id=K`, expected: "BodyInvalid"},
	},
	"/jwt": {
		{contentType: "application/jwt", header: newKeyHeader("K"), body: "not a token", expected: "BodyInvalid"},
		{contentType: "application/jwt", header: newKeyHeader("K"), body: encodeJWT(`{"jti":"1","data":{"amount":1}}`, "first"), expected: executed},
		{contentType: "application/jwt", header: newKeyHeader("K"), body: encodeJWT(`{"data":{"amount":1},"jti":"2"}`, "second") + "\n", expected: replayed},
		{
			contentType: "application/jwt", header: newKeyHeader("K"), body: encodeJWT(`{"jti":"1","data":{"amount":2}}`, "first"),
			expected: "FingerprintMismatch", changed: []string{"/data/amount"},
		},
	},
	"/webhook": {
		{body: `{"event": "paid", "order": 1, "createdAt": "2027-01-01T10:00:00Z"}`, expected: executed},
		{body: `{"event": "paid", "order": 1, "createdAt": "2027-01-01T10:05:00Z"}`, expected: replayed},
		{body: `{"event": "paid", "order": 2, "createdAt": "2027-01-01T10:05:00Z"}`, expected: executed},
	},
	"/headers": {
		{header: http.Header{"X-Idempotency-Key": {"K"}}, expected: executed},
		{header: newKeyHeader("K"), expected: replayed},
		{query: "?key=K", expected: replayed},
		{header: newKeyHeader("K", "K"), expected: replayed},
		{header: newKeyHeader(`"K", K`), expected: replayed},
		{header: newKeyHeader("K,K"), expected: replayed},
		{header: newKeyHeader("K", "L"), expected: "KeyInvalid"},
		{header: http.Header{"X-Idempotency-Key": {"K"}, "Idempotency-Key": {"L"}}, expected: "KeyInvalid"},
		{expected: "KeyMissing"},
	},
}

func TestKeySourcesAndBodyFormats(t *testing.T) {
	runOnEachHost(t, descriptionsPolicy, func(t *testing.T) (string, func(*harness.Gateway)) {
		service := harness.NewService(t)
		return service.Addr, func(gateway *harness.Gateway) {
			for path, exchanges := range exchangesByPath {
				checkExchanges(t, gateway, service, path, exchanges)
			}
		}
	})
}
