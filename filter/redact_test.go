package filter

import (
	"slices"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/store"
)

func TestRedactChanges(t *testing.T) {
	fingerprintMap, err := canon.Compile(canon.Options{Include: []string{"/amount", "/payee/iban", "/splits/*/share", "/metadata"}})
	if err != nil {
		t.Fatal(err)
	}
	secret := store.NewSecret([]byte("secret"))
	hash := func(pointer string) string { return "/#" + secret.HashField(pointer).String()[:16] }
	for name, expected := range map[string]string{
		"host": "host", "body": "body", "header:x-region": "header:x-region", "/amount": "/amount", "/payee": "/payee",
		"/splits/alice@example.com/share": "/splits/*/share",
		"/splits/4111111111111111":        "/splits/*",
		"/metadata/alice@example.com":     "/metadata" + hash("/metadata/alice@example.com"),
		"/alice@example.com/amount":       hash("/alice@example.com/amount"),
		"/amounts":                        hash("/amounts"),
		"/":                               hash("/"),
	} {
		if got := redactChanges([]string{name, name}, fingerprintMap, secret); !slices.Equal(got, []string{expected}) {
			t.Errorf("%s becomes %q, expected %q", name, got, expected)
		}
	}
}
