package canon_test

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"encoding/json/jsontext"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/testutil"
)

var doubles = canon.Options{Numbers: "double"}

func TestDoublesGiveRFC8785(t *testing.T) {
	for _, body := range realisticBodies(t) {
		expected := jsontext.Value(body.JSON).Clone()
		if err := expected.Canonicalize(); err != nil {
			t.Fatalf("%s: %v", body.Name, err)
		}
		if got := canonicalJSON(t, doubles, string(body.JSON)); got != string(expected) {
			t.Errorf("%s:\n got %.300s\nexpected %.300s", body.Name, got, expected)
		}
		checkJSON(t, body.JSON, include("/amount", "/items/*/sku", "/data/*/*"))
	}
}

func TestRFC8785Examples(t *testing.T) {
	expected := map[string]string{"[333333333.33333329,1E30,4.50,2e-3]": "[333333333.3333333,1e+30,4.5,0.002]"}
	if dir, present := testutil.PublicData("rfc8785"); present {
		paths, _ := filepath.Glob(filepath.Join(dir, "input", "*.json"))
		for _, path := range paths {
			expected[string(readFile(t, path))] = string(readFile(t, dir, "output", filepath.Base(path)))
		}
		for line := range strings.FieldsSeq(string(readFile(t, dir, "es6-numbers-10k.txt"))) {
			hex, number, _ := strings.Cut(line, ",")
			bits, err := strconv.ParseUint(hex, 16, 64)
			if err != nil {
				t.Fatal(err)
			}
			expected[strconv.FormatFloat(math.Float64frombits(bits), 'e', 20, 64)] = number
			if got := canonicalJSON(t, canon.Options{}, strconv.FormatFloat(math.Float64frombits(bits), 'E', -1, 64)); got != number {
				t.Errorf("exact layout: got %s, expected %s", got, number)
			}
		}
	}
	for input, output := range expected {
		if got := canonicalJSON(t, doubles, input); got != output {
			t.Errorf("%s:\n got %s\nexpected %s", input, got, output)
		}
	}
}

var invalidJSON = []struct {
	body   string
	offset int
	reason string
}{
	{" ", 1, "ends too soon"},
	{`{"a":1`, 6, "ends too soon"},
	{`{"a":"b`, 7, "ends too soon"},
	{`{"a":1,}`, 7, "trailing comma"},
	{`{'a':1}`, 1, "double quotes"},
	{`{"a" 1}`, 5, "expected :"},
	{`{"a":1 "b":2}`, 7, "expected , or }"},
	{`[1 2]`, 3, "expected , or ]"},
	{`[1, ]`, 4, "trailing comma"},
	{`[1 // one]`, 3, "no comments"},
	{`[NaN]`, 1, "no NaN"},
	{`[tru]`, 1, "expected a JSON value"},
	{"\uFEFF[x]", 4, "expected a JSON value"},
	{"\uFEFF\uFEFF1", 3, "expected a JSON value"},
	{`{} x`, 3, "follows"},
	{"1\x00", 1, "follows"},
	{`[01]`, 1, "number"},
	{`[1.]`, 1, "number"},
	{`[-]`, 1, "number"},
	{`[1e+]`, 1, "number"},
	{`[-Infinity]`, 1, "number"},
	{`[1e-1000000000000000000]`, 1, "exponent"},
	{`["\x"]`, 2, "escape"},
	{`["\u12G4"]`, 2, "escape"},
	{`["\ud83d"]`, 2, "surrogate"},
	{`["\ude00\ud83d"]`, 2, "surrogate"},
	{"[\"a\nb\"]", 3, "control"},
	{"[\"é\xff\"]", 4, "UTF-8"},
	{"[\"\xed\xa0\x80\"]", 2, "UTF-8"},
	{"{\"\xc0\xaf\":1}", 2, "UTF-8"},
	{`{"a":1,"a":1}`, 7, "repeated"},
	{`{"a":{"a":1},"\u0061":2}`, 13, "repeated"},
	{`{"\/":1,"/":2}`, 8, "repeated"},
	{strings.Repeat("[", 65) + strings.Repeat("]", 65), 64, "deeper than 64"},
	{strings.Repeat(`{"":`, 65), 256, "deeper than 64"},
}

func TestInvalidJSONIsLocated(t *testing.T) {
	for _, c := range invalidJSON {
		checkRejection(t, post(jsonType, c.body), c.offset, c.reason)
		// The scanner's fast paths apply only if enough text follows.
		if c.reason != "ends too soon" && !strings.HasSuffix(c.body, ":") {
			checkRejection(t, post(jsonType, c.body+strings.Repeat(" ", 40)), c.offset, c.reason)
		}
	}
}

func checkRejection(t *testing.T, r canon.Request, offset int, reason string) {
	t.Helper()
	for _, o := range []canon.Options{{}, {Include: []string{"/other"}, Numbers: "double"}} {
		_, err := compile(t, o).Canonicalize(r)
		if got, ok := errors.AsType[*canon.BodyError](err); !ok || got.Offset != offset || !strings.Contains(got.Error(), reason) {
			t.Errorf("%.80q: got %v, expected %q at byte %d", r.Body, err, reason, offset)
		}
	}
}

func TestRepeatedNameIsFoundInObjectsOfEverySize(t *testing.T) {
	for _, format := range []string{"%d", "name_%03d", "a_name_that_takes_several_words_%d", "é%d"} {
		body := "{"
		for size := 1; size < 130; size++ {
			body += fmt.Sprintf(`"`+format+`":{"x":%d},`, size, size)
			for _, repeated := range []int{1, (size + 1) / 2, size} {
				name := []rune(fmt.Sprintf(format, repeated))
				for _, encoding := range []string{string(name), fmt.Sprintf(`\u%04x%s`, name[0], string(name[1:]))} {
					checkRejection(t, post(jsonType, body+`"`+encoding+`":0,"a last member":0}`), len(body), "repeated")
				}
			}
		}
	}
}

// Strings are scanned one word at a time, so test each class of byte at each offset.
func TestEveryByteAtEveryStringOffset(t *testing.T) {
	for _, run := range []struct{ before, filler, after string }{
		{"[", " ", "1]"}, {`{"`, "n", `":1,"more":2,"and more":3}`}, {`{"a":"`, "v", `","more":2,"and more":3}`},
		{`["`, "v", `",1]`}, {`["\n`, "v", `"]`}, {"[", "1", ",1]"}, {`{"a":`, "1", `,"more":2,"and more":3}`},
	} {
		for length := range 42 {
			for _, c := range []byte("\x00\n\x1f !\"#/09:[\\]e\x7f\x80\xa2\xdc\xff") {
				filler := strings.Repeat(run.filler, length)
				checkJSON(t, []byte(run.before+filler+string([]byte{c})+filler+run.after), doubles)
			}
		}
	}
}

func TestLongNumbers(t *testing.T) {
	zeros := strings.Repeat("0", 100_000)
	for input, expected := range map[string]string{
		"1e" + zeros + "2":         "100",
		"1" + zeros + "e-100000":   "1",
		"0." + zeros + "1":         "1e-100001",
		"1" + zeros + "1":          "1." + zeros + "1e+100001",
		"10e999999999999999999":    "1e+1000000000000000000",
		"-0.0e+999999999999999999": "0",
	} {
		if got := canonicalJSON(t, canon.Options{}, input); got != expected {
			t.Errorf("%.40s: got %.40s, expected %.40s", input, got, expected)
		}
		checkJSON(t, []byte("["+input+"]"), doubles)
	}
}

func TestNullsForAbsentMembersAreBounded(t *testing.T) {
	o := include("/*/sku", "/*/quantity")
	// Each {} gives "quantity":null and "sku":null, which is 25 bytes.
	const fitting = (64<<10 - len(`"quantity":null`)) / 25
	list := func(count int, item, last string) string { return "[" + strings.Repeat(item+",", count) + last + "]" }
	for count, expected := range map[int]string{
		fitting:     list(fitting, `{"quantity":null,"sku":null}`, `{"quantity":null,"sku":1}`),
		fitting + 1: list(fitting+1, `{}`, `{"sku":1}`),
	} {
		for _, item := range []string{`{}`, `{"sku":null,"x":1}`} {
			if got := canonicalJSON(t, o, list(count, item, `{"sku":1}`)); got != expected {
				t.Errorf("%d times %s: got %.60s, expected %.60s", count, item, got, expected)
			}
		}
	}
}

func FuzzJSON(f *testing.F) {
	for _, c := range invalidJSON {
		f.Add([]byte(c.body), "/a", "/b", uint8(0))
	}
	for i, v := range vectors(f) {
		f.Add(v.request().Body, append(v.Map.Include, "/*")[0], append(v.Map.Exclude, "/x")[0], uint8(i))
	}
	f.Fuzz(func(t *testing.T, body []byte, included, excluded string, mode uint8) {
		o := canon.Options{
			Include:   []string{included},
			Exclude:   []string{excluded},
			Normalize: map[string]string{"/*": canon.Steps()[mode%6]},
			Numbers:   []string{"exact", "double"}[mode>>3&1],
			Missing:   []string{"null", "distinct"}[mode>>4&1],
		}
		// A long body could exceed the limit on nulls, which the reference does not implement.
		if _, err := canon.Compile(o); err != nil || len(body)*len(included) > 1<<15 {
			o = doubles
		}
		checkJSON(t, body, o)
	})
}

func FuzzNormalize(f *testing.F) {
	for _, text := range append(strs, "0000-01-01T00:00:00+00:01", "9999-12-31T23:59:59-00:01", "2026-03-01T24:00:00Z",
		"2024-02-29T10:00:00.000-23:59", "2026-03-01T10:00:00.Z", "2026-13-01T10:00:00Z", "2026-03-01T10:00:00+24:00", "-0", "1e") {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, step := range canon.Steps() {
			checkJSON(t, []byte(quote(text)), canon.Options{Normalize: map[string]string{"": step}})
		}
	})
}
