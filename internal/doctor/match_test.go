package doctor

import (
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy"
)

func TestComputeCoverage(t *testing.T) {
	for _, c := range []struct {
		pattern, match string
		expected       coverage
	}{
		{"POST /v1/payments", "prefix: /", matchesAll},
		{"POST /v1/payments", `prefix: ""`, matchesAll},
		{"POST /v1/payments", "prefix: /v1/", matchesAll},
		{"POST /v1/payments", "prefix: /v1/pay", matchesAll},
		{"POST /v1/payments", "prefix: /V1", matchesSome},
		{"POST /v1/payments", "prefix: /v1/payments/", matchesSome},
		{"POST /v1/payments", "prefix: /v1/payments/x", matchesNone},
		{"POST /v1/payments", "prefix: /v2", matchesNone},
		{"POST /v1/payments", "path_separated_prefix: /v1/pay", matchesNone},
		{"POST /v1/payments", "path_separated_prefix: /v1", matchesAll},
		{"POST /v1/payments", "path: /v1/payments", matchesAll},
		{"POST /v1/payments", "path: /v1", matchesNone},
		{"POST /v1/payments", "path: /", matchesNone},
		{"POST /v1/payments", "safe_regex: {regex: /v./.*}", matchesAll},
		{"POST /v1/payments", "safe_regex: {regex: ^/static/.*}", matchesNone},
		{"POST /v1/payments", "path_match_policy: {}", matchesSome},
		{"POST /v1/payments", `prefix: /, headers: [{name: ":method", string_match: {exact: GET}}]`, matchesNone},
		{"POST /v1/payments", `prefix: /, headers: [{name: ":method", string_match: {exact: POST}}]`, matchesAll},
		{"POST /v1/payments", `prefix: /, headers: [{name: ":method", exact_match: GET, invert_match: true}]`, matchesSome},
		{"POST /v1/payments", "prefix: /, query_parameters: [{name: a}]", matchesSome},
		{"POST /hooks/{name}", "prefix: /hooks/", matchesAll},
		{"POST /hooks/{name}", "prefix: /hooks/a", matchesSome},
		{"POST /hooks/{name}", "path: /hooks/a", matchesSome},
		{"POST /hooks/{name}", "path: /hooks/a/b", matchesNone},
		{"POST /hooks/{rest...}", "path: /hooks/a/b", matchesSome},
		{"POST /hooks/{rest...}", "prefix: /hooks/", matchesAll},
	} {
		pattern, err := policy.ParsePattern(c.pattern)
		testutil.Must(t, err)
		match, err := parseDocument([]byte("{" + c.match + "}"))
		testutil.Must(t, err)
		if actual := computeCoverage(match, pattern); actual != c.expected {
			t.Errorf("%s against {%s}: got %d, expected %d", c.pattern, c.match, actual, c.expected)
		}
	}
}

func TestServesAnyHost(t *testing.T) {
	virtualHost, err := parseDocument([]byte(`domains: ["api.example.com:443", "*.shop.test"]`))
	testutil.Must(t, err)
	for host, expected := range map[string]bool{"API.example.com": true, "a.shop.test": true, "*": true, "example.com": false, "own.shop.test": false} {
		if actual := servesAnyHost(virtualHost, []string{host}, map[string]bool{"own.shop.test": true}); actual != expected {
			t.Errorf("%s: got %v, expected %v", host, actual, expected)
		}
	}
}
