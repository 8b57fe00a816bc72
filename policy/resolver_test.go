package policy

import "testing"

func TestResolverTarget(t *testing.T) {
	for _, c := range []struct{ path, key, expected string }{
		{"/by-key/{key}", "a/b?c#d%2F;e+f", "/by-key/a%2Fb%3Fc%23d%252F%3Be%2Bf"},
		{"/{record}/{key}", "{record}", "/id/%7Brecord%7D"},
		{"/by-key/{key}", "a..b", "/by-key/a..b"},
		{"/by-key/{key}", ".", ""},
		{"/by-key/{key}", "..", ""},
		{"/by-key/{key}", `a\..\b`, ""},
		{"/by-key/{key}", "/a", ""},
		{"/find?key={key}", "../&a=b", "/find?key=..%2F%26a%3Db"},
		{"/{record}", "..", "/id"},
	} {
		if got := (&Resolver{Path: c.path}).Target(c.key, "id"); got != c.expected {
			t.Errorf("%s with %q: got %q, expected %q", c.path, c.key, got, c.expected)
		}
	}
}
