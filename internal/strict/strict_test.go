package strict

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

// read parses text and describes its field v, or the errors.
func read(text string, describe func(Value) any) string {
	var report Report
	var result any
	for _, document := range report.Documents("f", []byte(text)) {
		result = describe(document.Object("v", "base", "other").Get("v"))
	}
	if err := report.Err(); err != nil {
		return err.Error()
	}
	return fmt.Sprint(result)
}

func text(v Value) any     { s, _ := v.Text(); return s }
func boolean(v Value) any  { return v.Bool(true) }
func number(v Value) any   { return v.Int(7, 0, 100) }
func duration(v Value) any { return v.Duration(time.Minute, 0, 365*Day) }
func size(v Value) any     { return v.Size(7, 1, 2<<30) }
func members(v Value) any {
	var pairs []string
	for _, m := range v.Members() {
		pairs = append(pairs, m.Name+"="+m.RawText())
	}
	return pairs
}

func utf16LE(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

var cases = []struct {
	input    string
	describe func(Value) any
	expected string
}{
	{"v: é", text, "é"},
	{"\ufeffv: a\r\n", text, "a"},
	{utf16LE("v: é\r\n"), text, "é"},
	{"---\n# nothing\n---\nv: a\n...\n---\n", text, "a"},
	{"{\n\t\"v\":\t\"a\\/b\"\n}\n", text, "a/b"},
	{"\ufeff{\"v\":\"\\u00e9\"}", text, "é"},
	{"v: 2024-01-01", text, "2024-01-01"},
	{"v: !!str 12", text, "12"},
	{"v: 12", text, "f:1: v: expected text, found a number"},
	{"v:\nother: 1", text, "f:1: v: expected text, found no value"},
	{"v: !Ref x", text, `f:1: the YAML tag "!Ref" is not supported`},
	{"v: a\nv: b", text, "f:2: v: stated twice"},
	{`{"v": "a", "\u0076": "b"}`, text, "f:1: v: stated twice"},
	{"bsae: a", text, `f:1: bsae: unknown field; did you mean "base"?`},
	{"\"x\\ny\": a", text, `f:1: "x\ny": unknown field; expected v, base or other`},
	{"[a]: b", text, "f:1: a field's name must be text"},
	{"base: 1\nv: \xe9\n", text, "f:2: not UTF-8 text: "},
	{"base: 1\nv: [a\nother: 2", text, "f:3: not valid YAML or JSON: "},
	{"v:\n\ta: b", text, "f:2: not valid YAML or JSON: found character that cannot start any token; line 2 is indented with a tab"},
	{"base:\u00a0a\nv: b", text, "f:2: not valid YAML or JSON: mapping values are not allowed in this context; line 1 has a no-break space"},
	{"v: *nowhere", text, "f:1: not valid YAML or JSON: "},
	{"v: &a [*a]", text, "f:1: an alias refers to a value that contains it"},

	{"base: &b {x: 1, y: 2}\nv: {<<: *b, y: 3}", members, "[y=3 x=1]"},
	{"base: &b {x: 1}\nother: &o {x: 2, y: 2}\nv: {<<: [*b, *o]}", members, "[x=1 y=2]"},
	{"v: {<<: 1}", members, "f:1: v.<<: only mappings can be merged"},

	{"v: off", boolean, "false"},
	{"v: False", boolean, "false"},
	{"v: null", boolean, "true"},
	{"v: 0", boolean, "f:1: v: expected true or false, found a number"},

	{"v: 010", number, "10"},
	{"v: 1e+01", number, "10"},
	{"v: ~", number, "7"},
	{"v: '10'", number, "f:1: v: expected a number without quotes, found text"},
	{"v: 10%", number, `f:1: v: expected a whole number from 0 to 100, found "10%"`},
	{"v: 0.5", number, `f:1: v: expected a whole number from 0 to 100, found "0.5"`},
	{"v: .inf", number, `f:1: v: expected a whole number from 0 to 100, found ".inf"`},

	{"v: 0", duration, "0s"},
	{"v: 1d12h", duration, "36h0m0s"},
	{"v: 1.5s", duration, "1.5s"},
	{"v: 250ms", duration, "250ms"},
	{"v: 30", duration, `f:1: v: expected a duration with a unit`},
	{"v: -1s", duration, `f:1: v: expected a duration with a unit`},
	{"v: 99999999999h", duration, `f:1: v: expected a duration with a unit`},
	{"v: 366d", duration, `f:1: v: expected a duration from 0s to 365d, found "366d"`},

	{"v: 4096", size, "4096"},
	{"v: 1.048576e+06", size, "1048576"},
	{"v: 1.5Gi", size, "1610612736"},
	{"v: 64 KiB", size, "65536"},
	{"v: 1MB", size, "1000000"},
	{"v: 1m", size, `f:1: v: expected a size in bytes`},
	{"v: 1.5", size, `f:1: v: expected a size in bytes`},
	{"v: 99999999999999999999Gi", size, `f:1: v: expected a size from 1 to 2Gi`},
}

func TestRead(t *testing.T) {
	for _, c := range cases {
		got := read(c.input, c.describe)
		if got != c.expected && (!strings.HasPrefix(c.expected, "f:") || !strings.HasPrefix(got, c.expected)) {
			t.Errorf("%q\n got %s\nexpected %s", c.input, got, c.expected)
		}
	}
}

func TestLimits(t *testing.T) {
	bomb := "base:\n- &a0 [x, x]\n"
	for i := range 80 {
		bomb += fmt.Sprintf("- &a%d [*a%d, *a%[2]d]\n", i+1, i)
	}
	many := ""
	for i := range 100 {
		many += fmt.Sprintf("field%d: 1\n", i)
	}
	for expected, input := range map[string]string{
		"aliases expand the file":        bomb,
		"larger than the limit of 4 MiB": strings.Repeat("#", MaxSize+1),
		"200000 fields and list items":   "v: [" + strings.Repeat("1,", maxValues) + "]",
		"depth":                          strings.Repeat("[", 100_000),
		"stopped after 20 errors":        many,
	} {
		if got := read(input, text); !strings.Contains(got, expected) {
			t.Errorf("got %.200q, expected %q", got, expected)
		}
	}
}

func TestClosestMatch(t *testing.T) {
	choices := []string{"retention", "release", "lease", "key", "keyFrom", "passwordFile"}
	for word, expected := range map[string]string{
		"retension": "retention", "Lease": "lease", "key_from": "keyFrom", "password": "passwordFile", "ttl": "", "x": "",
	} {
		if got := ClosestMatch(word, choices); got != expected {
			t.Errorf("ClosestMatch(%q) = %q, expected %q", word, got, expected)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range cases {
		f.Add([]byte(c.input))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var report Report
		for _, document := range report.Documents("f", data) {
			for _, m := range document.Members() {
				if d := m.Duration(time.Second, time.Second, Day); d < time.Second || d > Day {
					t.Errorf("duration %v is out of range", d)
				}
				if n := m.Size(1, 1, 1<<30); n < 1 || n > 1<<30 {
					t.Errorf("size %d is out of range", n)
				}
				members(m.Value)
			}
		}
		list, _ := errors.AsType[Errors](report.Err())
		for _, err := range list {
			if err.File != "f" || strings.Contains(err.Error(), "\n") {
				t.Errorf("error %q is not one line that names the file", err)
			}
		}
	})
}
