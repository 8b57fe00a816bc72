package canon_test

import (
	"errors"
	"strings"
	"testing"

	"encoding/json/jsontext"

	"github.com/idemgate/idemgate/canon"
)

func lookup(t *testing.T, r canon.Request, text string) (canon.Found, error) {
	t.Helper()
	pointer, err := canon.ParsePointer(text)
	if err != nil || pointer.String() != text {
		t.Fatalf("ParsePointer(%q): %v", text, err)
	}
	found, err := compile(t, canon.Options{}).Lookup(r, []*canon.Pointer{pointer, pointer})
	if err != nil {
		return canon.Found{}, err
	}
	return found[1], nil
}

func TestLookup(t *testing.T) {
	scalar := func(text string) canon.Found { return canon.Found{Text: text, Count: 1, Scalar: true} }
	absent, other, ambiguous := canon.Found{}, canon.Found{Count: 1}, canon.Found{Count: 2}
	for _, c := range []struct {
		r        canon.Request
		pointer  string
		expected canon.Found
	}{
		{post(jsonType, `{"id":"k\u0031"}`), "/id", scalar("k1")},
		{post(jsonType, `{"id":""}`), "/id", scalar("")},
		{post(jsonType, `{"id":9007199254740993.0}`), "/id", canon.Found{Text: "9007199254740993", Literal: "9007199254740993.0", Count: 1, Scalar: true}},
		{post(jsonType, `{"a":[{"id":1}, [], {"x":{},"id":-2}]}`), "/a/2/id", scalar("-2")},
		{post(jsonType, `{"ID":"k"}`), "/id", scalar("k")},
		{post(jsonType, gzipped(`{"id":"k"}`), "content-encoding", "gzip"), "/id", scalar("k")},
		{post(jsonType, `{"id":"k","ID":"l"}`), "/id", ambiguous},
		{post(jsonType, `{"a":{"id":"k"},"A":{}}`), "/a/id", ambiguous},
		{post(jsonType, `{"id":null}`), "/id", absent},
		{post(jsonType, `{"a":"id"}`), "/a/id", absent},
		{post(jsonType, `[1]`), "/1", absent},
		{post(jsonType, `[1]`), "/id", absent},
		{post("text/plain", ""), "/id", absent},
		{post(jsonType, `{"id":true}`), "/id", other},
		{post(jsonType, `{"id":["&","k"]}`), "/id", other},
		{post(formType, "a[0][id]=k+1"), "/a/0/id", scalar("k 1")},
		{post(formType, "id=1&id=1"), "/id", ambiguous},
		{post(formType, "id=1&id[x]=1"), "/id", ambiguous},
		{post(formType, "a=1&a[id]=1"), "/a/id", ambiguous},
		{post(formType, "id=%FF"), "/id", other},
		{post(multipartType, parts("name=id\r\n\r\nk")), "/id", scalar("k")},
		{post(multipartType, parts("name=id; filename=a\r\n\r\nk")), "/id", other},
	} {
		if got, err := lookup(t, c.r, c.pointer); err != nil || got != c.expected {
			t.Errorf("%s in %q: got %+v, %v; expected %+v", c.pointer, c.r.Body, got, err, c.expected)
		}
	}
}

func TestLookupRejectsWhatItCannotSearch(t *testing.T) {
	for _, r := range []canon.Request{
		post("text/plain", `{"id":1}`),
		post(formType, `{"id":1}`),
		post(jsonType, `{"id":1}`, "content-encoding", "br"),
		post("multipart/mixed; boundary=x", parts("name=id\r\n\r\n1")),
	} {
		_, err := lookup(t, r, "/id")
		if got, ok := errors.AsType[*canon.BodyError](err); !ok || !strings.Contains(got.Reason, "cannot be searched") {
			t.Errorf("%v: got %v", r.Headers, err)
		}
	}
}

func FuzzPointer(f *testing.F) {
	for _, text := range []string{"/a", "/", "/a~1b/~0~01", "/~", "/~~0", "a", "/*", "/0/é"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := canon.SplitPointer(text)
		if valid := jsontext.Pointer(text).IsValid(); err != nil {
			if valid && text != "" && len(text) <= 64 {
				t.Fatalf("rejected a valid pointer: %v", err)
			}
			return
		}
		rebuilt, body := jsontext.Pointer(""), "7"
		for i, token := range tokens {
			rebuilt, body = rebuilt.AppendToken(token), "{"+quote(tokens[len(tokens)-1-i])+":"+body+"}"
		}
		if string(rebuilt) != text || canonicalJSON(t, include(text), body) != body {
			t.Fatalf("the tokens are %q", tokens)
		}
		if _, err := canon.ParsePointer(text); err == nil {
			if found, _ := lookup(t, post(jsonType, body), text); found.Text != "7" {
				t.Fatalf("found %+v in %s", found, body)
			}
		}
	})
}
