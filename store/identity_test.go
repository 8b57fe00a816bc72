package store_test

import (
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// Changing any of these hashes orphans live records, or breaks the correlation of spans with records.
func TestHashesArePinned(t *testing.T) {
	credentials := httpmsg.Headers{{Name: "authorization", Value: "Bearer t"}}
	for expected, got := range map[string]store.Hash{
		"e50b57efe15207f6a0de47c4e8cbd29405ba92e21a123c7b4c2c09ed60fd1009": identifyKey("key-1").ID,
		"9969fa1c564c0be28fc76a60be7d621871ed7d9c2e6ebaef5360d288ccfcd28e": store.Identify("edge", "payments", nil, "key-1").ID,
		"be2974546978e3739e6d6da85c4be9f334ce32df2b9fd4b6ff1b55c0d57e9d44": store.Format1KeyHash("key-1"),
		"104c9ab3c53acd428cc019dc85a916c8cd85519bc4a3b266770aadc574eebdd8": testSecret.HashKey("key-1"),
		"2433f59f4b3829fa1d9f111b01208a896efa01a66f5a9304e4c2386e2252e861": testSecret.HashFingerprint(plainIntent.Fingerprint),
		"68bb105781280795e89c7a574791c5d1fce47c06bd644f9bff0946af4fca6f07": testSecret.HashScope(scope),
		"99277fcbdc8a593336bc57bdb3ba5926fbe8b0d95a70c4f24db81a91e99626ce": identifyKey("key-1").HashCredentials(credentials),
	} {
		if parsed, err := store.ParseHash(expected); got.String() != expected || parsed != got {
			t.Errorf("got %s, expected %s (%v)", got, expected, err)
		}
	}
}

func TestNoTwoTuplesShareAnID(t *testing.T) {
	// The parts resemble length prefixes, and the longest exceeds any fixed buffer.
	parts := []string{"", "a", "aa", "\x01a", "\x00", strings.Repeat("a", 600)}
	scopes := []httpmsg.Headers{nil}
	for _, name := range parts {
		for _, value := range parts {
			field := httpmsg.Field{Name: name, Value: value}
			scopes = append(scopes, httpmsg.Headers{field}, httpmsg.Headers{field, {}})
		}
	}
	seen := map[store.ID]bool{}
	for _, namespace := range parts {
		for _, policy := range parts {
			for _, scope := range scopes {
				for _, key := range parts {
					id := store.Identify(namespace, policy, scope, key).ID
					if seen[id] {
						t.Fatalf("%q %q %q %q has another tuple's id", namespace, policy, scope, key)
					}
					seen[id] = true
				}
			}
		}
	}
}

func TestParseHashRejectsInvalidText(t *testing.T) {
	for _, text := range []string{"", "ab", strings.Repeat("a", 63), strings.Repeat("a", 66), strings.Repeat("g", 64)} {
		if _, err := store.ParseHash(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
