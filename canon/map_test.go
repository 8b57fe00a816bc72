package canon_test

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/canon"
)

var everyOption = canon.Options{
	Include: []string{"/b", "/a/*"}, Exclude: []string{"/a/x"}, Headers: []string{"X-V"}, IgnoreQuery: []string{"ts"},
	Missing: "distinct", Numbers: "double", Normalize: map[string]string{"/b": "trim", "": "set"}, Keys: []string{"/k"},
}

// Records hold these bytes, so every later release must read them.
func TestStoredMaps(t *testing.T) {
	for _, c := range []struct {
		options     canon.Options
		encoded, id string
	}{
		{canon.Options{}, "\x01\x00\x00\x00\x00\x00\x00\x00", "7c9fa136d4413fa6173637e883b6998d"},
		{canon.Options{Missing: "null", Numbers: "exact"}, "\x01\x01\x00\x00\x00\x00\x00\x00", "4adeb4453cb2e0d4f186667f3052bf6c"},
		{everyOption, "\x01\x06\x02\x04/a/*\x02/b\x01\x04/a/x\x01\x03x-v\x01\x02ts\x04\x00\x03set\x02/b\x04trim\x02/k", "41c8a6b4e3fc35c8ef9969c853af2510"},
		{canon.Options{}, "\x02", "dbc1b4c900ffe48d575b5da5c6380401"},
		{everyOption, "\x02\x00\x02\x04/a/*\x02/b\x01\x01\x04/a/x\x02\x01\x03x-v\x03\x01\x02ts\x04\x01\x08distinct\x05\x01\x06double\x06\x04\x00\x03set\x02/b\x04trim\x07\x01\x02/k", "575f8e9320de195fb3c556648ebaff3d"},
	} {
		m := compileVersion(t, c.options, c.encoded[0])
		if string(m.Encoded()) != c.encoded || m.ID().String() != c.id {
			t.Errorf("%+v: encoded %q, id %s", c.options, m.Encoded(), m.ID())
		}
		if decoded, err := canon.Decode([]byte(c.encoded)); err != nil || !reflect.DeepEqual(decoded.Options(), m.Options()) {
			t.Errorf("%q does not decode to %+v: %v", c.encoded, c.options, err)
		}
	}
}

func TestEquivalentOptionsAreOneMap(t *testing.T) {
	a := canon.Options{Include: []string{"/b", "/a", "/b"}, Headers: []string{"X-V"}, Numbers: "exact", Normalize: map[string]string{}}
	m := compile(t, a)
	if m.ID() != compile(t, canon.Options{Include: []string{"/a", "/b"}, Headers: []string{"x-v"}}).ID() {
		t.Error("the ids differ")
	}
	if m.Options().Include[0] = "/changed"; a.Include[0] != "/b" || a.Headers[0] != "X-V" || m.Options().Include[0] != "/a" {
		t.Error("a map shares memory with its caller")
	}
}

func TestDecodeRejectsCorruptMaps(t *testing.T) {
	form1 := compileVersion(t, everyOption, 1).Encoded()
	for length := range form1 {
		if _, err := canon.Decode(form1[:length]); err == nil {
			t.Errorf("accepted the first %d bytes", length)
		}
	}
	for encoded, expected := range map[string]string{
		string(form1) + "\x00":             "corrupt",
		"\x02\x00":                         "corrupt",
		"\x02\x00\x00":                     "corrupt",
		"\x02\x00\x01\x02/":                "corrupt",
		"\x02\x01\x01\x02/a\x00\x01\x02/b": "corrupt",
		"\x02\x7f\x01\x01a":                "option 127",
		"\x03":                             "canonical form 3",
	} {
		if _, err := canon.Decode([]byte(encoded)); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("Decode(%q) returned %v, expected %q", encoded, err, expected)
		}
	}
}

func TestOnlyForm2UsesTheCleanedPath(t *testing.T) {
	request := canon.Request{Method: "POST", Target: "/V1//p%61y/?a=1", Path: "/v1/pay"}
	for version, expected := range map[byte]string{1: "POST|/V1//pay/?a=1|", 2: "POST|/v1/pay?a=1|"} {
		form := canonicalize(t, compileVersion(t, canon.Options{}, version), request)
		if got := string(form.Bytes()); got != expected {
			t.Errorf("form %d: got %q, expected %q", version, got, expected)
		}
		form.Release()
	}
}

func TestInvalidOptionsAreNamed(t *testing.T) {
	// Every subset of these can be live at once.
	var overlapping []string
	for i := range 30 {
		overlapping = append(overlapping, strings.Repeat("/*", i)+"/a"+strings.Repeat("/*", 30-i))
	}
	for _, c := range []struct {
		options       canon.Options
		field, reason string
	}{
		{include("amount"), "include", "starts with /"},
		{include(""), "include", "starts with /"},
		{include("/a~2"), "include", "stray ~"},
		{include("/\xff"), "include", "UTF-8"},
		{include(strings.Repeat("/a", 65)), "include", "deeper"},
		{include("/" + strings.Repeat("a", 512)), "include", "longer"},
		{include(overlapping...), "include", "overlap"},
		{canon.Options{Exclude: []string{"$.a"}}, "exclude", "starts with /"},
		{canon.Options{Headers: []string{":path"}}, "headers", "not a header name"},
		{canon.Options{Headers: []string{"Host"}}, "headers", "scope"},
		{canon.Options{Headers: []string{"_method"}}, "headers", "reserved"},
		{canon.Options{IgnoreQuery: []string{""}}, "ignoreQuery", "parameter name"},
		{canon.Options{Missing: "zero"}, "missing", "null or distinct"},
		{canon.Options{Numbers: "float"}, "numbers", "exact or double"},
		{canon.Options{Normalize: map[string]string{"/a": "upper"}}, "normalize", "lowercase"},
		{canon.Options{Normalize: map[string]string{"a": "trim"}}, "normalize", "starts with /"},
		{canon.Options{Keys: []string{"/items/*"}}, "keyFrom", "cannot hold *"},
	} {
		_, err := canon.Compile(c.options)
		if got, ok := errors.AsType[*canon.OptionError](err); !ok || got.Field != c.field || !strings.Contains(got.Error(), c.reason) {
			t.Errorf("got %v, expected %s: %s", err, c.field, c.reason)
		}
	}
}

func TestLongIncludeList(t *testing.T) {
	var pointers []string
	for i := range 500 {
		pointers = append(pointers, fmt.Sprintf("/items/*/field%d", i))
	}
	checkJSON(t, []byte(`{"items":[{"field7":1,"Field499":2,"field500":3}]}`), include(pointers...))
}

func FuzzDecode(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(compile(f, v.Map).Encoded())
		f.Add(compileVersion(f, v.Map, 1).Encoded())
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		if m, err := canon.Decode(encoded); err == nil {
			if !bytes.Equal(compileVersion(t, m.Options(), encoded[0]).Encoded(), encoded) {
				t.Fatalf("decoded to another map: %+v", m.Options())
			}
			// The reference implementation has only the options that select parts of a JSON body.
			o := m.Options()
			o.BodyFormat, o.KeySegments, o.KeyMayMove, o.MessageSchema = canon.AutoFormat, nil, false, nil
			checkJSON(t, []byte(`{"a":[{"b":1},"2"],"amount":null}`), o)
		}
	})
}
