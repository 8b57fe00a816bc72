package filter_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/filter"
)

var (
	validKeys = map[string]string{
		`a`: `a`, ` a` + "\t": `a`, `"a"`: `a`, `a"b`: `a"b`, `a\b`: `a\b`, `"a\"b\\"`: `a"b\`, `"\"a\""`: `"a"`, `a,b`: `a,b`,
		`a,a`: `a`, `a, a`: `a`, `"a", a`: `a`, `a,"a"`: `a`, `"a","a" ,a,a`: `a`, `"a,a"`: `a`, `a,b,a,b`: `a,b`, `"a,b", a,b`: `a,b`,
		`a,`: `a,`, `a,"b`: `a,"b`, `a,a,b`: `a,a,b`, strings.Repeat("k", 255) + "," + strings.Repeat("k", 255): strings.Repeat("k", 255),
		strings.Repeat("k", 255): strings.Repeat("k", 255), `"` + strings.Repeat(`\\`, 255) + `"`: strings.Repeat(`\`, 255),
	}
	invalidKeys = map[string]string{
		``: "empty", `""`: "empty", ` `: "empty", `"`: "closing quote", `"a`: "closing quote", `"a\"`: "closing quote",
		`"a";p=1`: "after its closing quote", `"a","b"`: "different keys", `a, b`: "different keys", `"a",`: "empty", `"a\n"`: "escape", `"a\`: "escape",
		`a b`: "character 2", `"a b"`: "character 2", "é": "character 1", "a\x7f": "character 2", "a\x00": "character 2",
		strings.Repeat("k", 256): "longer than 255",
	}
)

func TestParseKey(t *testing.T) {
	for text, expected := range validKeys {
		if got, err := filter.ParseKey(text); got != expected || err != nil {
			t.Errorf("%q returned %q, %v; expected %q", text, got, err, expected)
		}
	}
	for text, expected := range invalidKeys {
		if got, err := filter.ParseKey(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q returned %q, %v; expected an error with %q", text, got, err, expected)
		}
	}
}

func FuzzParseKey(f *testing.F) {
	for _, table := range []map[string]string{validKeys, invalidKeys} {
		for text := range table {
			f.Add(text)
		}
	}
	grammar := regexp.MustCompile(`^[ \t]*(?:([!#-~][!-~]{0,254})|("(?:[!#-\[\]-~]|\\["\\]){1,255}"))[ \t]*$`)
	f.Fuzz(func(t *testing.T, text string) {
		var expected string
		if match := grammar.FindStringSubmatch(text); match != nil {
			unquoted, _ := strconv.Unquote(match[2])
			expected = match[1] + unquoted
		}
		key, err := filter.ParseKey(text)
		// A comma may separate repetitions, so the grammar of one key then determines only validity.
		if hasComma := strings.Contains(text, ","); (err == nil) != (key != "") || !hasComma && key != expected || expected != "" && err != nil {
			t.Fatalf("%q returned %q, %v; expected %q", text, key, err, expected)
		}
		if err != nil || strings.Contains(key, `"`) {
			return
		}
		for _, joined := range []string{key, key + "," + key, key + ", " + key, strconv.Quote(key) + ", " + key} {
			if got, err := filter.ParseKey(joined); got != key && err == nil {
				t.Errorf("%q returned %q; expected %q", joined, got, key)
			}
		}
	})
}
