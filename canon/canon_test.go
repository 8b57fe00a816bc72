package canon_test

import (
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/idemgate/idemgate/canon"
)

// The vectors are the compatibility guarantee: stored fingerprints must match in every release.
func TestVectors(t *testing.T) {
	t.Run("form 1", func(t *testing.T) { checkVectors(t, 1) })
	t.Run("form 2", func(t *testing.T) { checkVectors(t, 2) })
}

func checkVectors(t *testing.T, version byte) {
	for _, v := range vectors(t) {
		if v.Form != 0 && v.Form != version {
			continue
		}
		t.Run(v.Name, func(t *testing.T) {
			stored, err := canon.Decode(compileVersion(t, v.Map, version).Encoded())
			if err != nil {
				t.Fatal(err)
			}
			form, err := stored.Canonicalize(v.request())
			if (err != nil) != v.Refused {
				t.Fatalf("error %v, expected rejected: %v", err, v.Refused)
			}
			if v.Refused {
				return
			}
			defer form.Release()
			if got := string(form.Bytes()); got != v.Canonical {
				t.Fatalf("\n got %s\nexpected %s", got, v.Canonical)
			}
			if form.Fingerprint().String() != v.Fingerprint || form.Checksum() != xxhash.Sum64String(v.Canonical) || form.MatchedNothing() != v.MatchedNothing {
				t.Errorf("fingerprint %s, checksum %x, matched nothing: %v", form.Fingerprint(), form.Checksum(), form.MatchedNothing())
			}
		})
	}
}

func upload(boundary, filename, content string) canon.Request {
	body := parts(`name="file"; filename="` + filename + "\"\r\n\r\n" + content)
	return post("multipart/form-data; boundary="+boundary, strings.ReplaceAll(body, "--x", "--"+boundary))
}

// Each row holds equivalent requests. Requests in different rows must have different forms.
var intents = [][]canon.Request{
	{newRequest("POST", "/p"), newRequest("POST", "/%70?"), newRequest("POST", "/p/"), post(jsonType, ""), post("text/plain", gzipped(""), "content-encoding", "gzip")},
	{newRequest("PUT", "/p")},
	{newRequest("POST", "/P")},
	{newRequest("POST", "/p/q")},
	{newRequest("POST", "/p%2Fq"), newRequest("POST", "/p%2fq")},
	{newRequest("POST", "/p%252Fq"), newRequest("POST", "/p%%32%46q")},
	{newRequest("POST", "/p|1"), newRequest("POST", "/p%7c1")},
	{newRequest("POST|/p", "1")},
	{newRequest("POST", "/p%3Fa=1")},
	{newRequest("POST", "/p?a=1&b=2"), newRequest("POST", "/p?b=2&&a=%31")},
	{newRequest("POST", "/p?a=1%26b=2")},
	{newRequest("POST", "/p?a=1&a=2")},
	{newRequest("POST", "/p?a=2&a=1")},
	{newRequest("POST", "/p?a=+")},
	{newRequest("POST", "/p?a=%20")},
	{newRequest("POST", "/p?a=%2B")},
	{newRequest("POST", "/p?a=")},
	{newRequest("POST", "/p?a")},

	{post(jsonType, "1"), post(jsonType, "\uFEFF 1.0\r\n"), post("APPLICATION/JSON ; charset=utf8;", "10e-1"),
		post(jsonType, gzipped("1"), "content-encoding", "identity, X-GZIP"), post(jsonType, gzipped("1.")+gzipped("0"), "content-encoding", "gzip")},
	{post(jsonType, `"1"`)},
	{post(jsonType, "9007199254740992")},
	{post(jsonType, "9007199254740993")},
	{post(jsonType, `["\ufffd"]`), post(jsonType, "[\"\uFFFD\"]")},
	{post(jsonType, `"é"`), post(jsonType+"; charset=iso-8859-1", "\"\xe9\"")},
	{post(jsonType, `"e\u0301"`)},
	{post(jsonType+"; charset=iso-8859-1", `"Á"`)},
	{post(jsonType, `{"a":"1"}`)},
	{post(jsonType, `{"a":"1","b":null}`)},
	{post(jsonType, "1", "x-http-method-override", "PUT")},
	{post(jsonType, "1", "x-http-method-override", "PUT&x-method-override=PUT")},
	{post(jsonType, "1", "x-http-method-override", "PUT", "x-method-override", "PUT")},

	{post("text/plain", "1"), post("Text/Plain;charset=UTF-8", "1")},
	{post("text/html", "1")},
	{post("", "1")},
	{post("text/plain; a=\"1;b=2\"", "1")},
	{post("text/plain; a=1;b=2", "1")},
	{post("text/plain", "1", "x-http-method-override", "PUT")},
	{post("text/plain", "1|x-http-method-override=PUT")},
	{post("text/plain", `form:{"a":"1"}`)},
	{post("text/plain;charset=us-ascii", "\xfe")},
	{post("text/plain;charset=us-ascii", "\xff")},
	{post("text/plain", "\xff")},
	{post(jsonType, "1", "content-type", "text/plain")},
	{post(jsonType+",text/plain", "1")},
	{post(jsonType+";charset=utf-8,text/plain", "1")},
	{post(jsonType+";charset=utf-8;charset=utf-16", "1")},
	{post(jsonType, "1", "content-encoding", "br")},
	{post(jsonType, "1", "content-encoding", "zstd")},
	{post(jsonType, gzipped(gzipped("1")), "content-encoding", "gzip, gzip")},

	{post(formType, "a=1")},
	{post(formType, "a=1&b=2"), post(formType, "b=2&a=1"), post(formType+"; charset=UTF-8", "%62=2&a=1&")},
	{post(formType, "a=1&b=3")},
	{post(formType, "a=1%26b=2")},
	{post(formType, "a=1&a=2")},
	{post(formType, "a=2&a=1")},
	{post(formType, "a[]=1&a[]=2"), post(formType, "a%5B%5D=1&a%5b%5d=2")},
	{post(formType, "a[0]=1&a[1]=2"), post(formType, "a[1]=2&a[0]=1")},
	{post(formType, "a[0]=1&a[2]=2")},
	{post(formType, "a[]=1")},
	{post(formType, "a=1&a[b]=2")},
	{post(formType, "a[b]=2&a=1")},
	{post(formType, "a[b]=2")},
	{post(formType, "a=x+y"), post(formType, "a=x%20y")},
	{post(formType, "a=x%2By")},
	{post(formType, "a=%FF")},
	{post(formType, "a=%FE")},
	{post(formType, "a=%00ff")},
	{post(formType, "a")},
	{post(formType, "a=")},
	{post(formType, "a=true")},
	{post(formType, `{"a":"x+y"}`)},
	{post(formType, `{"a":"x y"}`)},

	{post(multipartType, parts("name=a\r\n\r\n1")), post(multipartType, strings.ReplaceAll(parts("NAME=\"a\"\r\n\r\n1"), "\r", "")),
		post(multipartType, parts("name=a\r\nContent-Type: text/plain\r\nContent-Transfer-Encoding: 8bit\r\n\r\n1")+"epilogue")},
	{post(multipartType, parts("name=a\r\n\r\n1\r\n"))},
	{post(multipartType, parts("name=a\r\n\r\n1\r\n--x--more"))},
	{post(multipartType, parts("name=a\r\nContent-Transfer-Encoding: base64\r\n\r\n1"))},
	{post(multipartType, parts("name=a; filename=\"\"\r\n\r\n1"))},
	{post(multipartType, "--x--")},
	{post("multipart/mixed; boundary=x", parts("name=a\r\n\r\n1"))},
	{upload("one", "a.pdf", "\x00\x01"), upload("two", "a.pdf", "\x00\x01")},
	{upload("one", "a.pdf", "\x00\x02")},
	{upload("one", "b.pdf", "\x00\x01")},
	{upload("one", `a\".pdf`, "\x00\x01")},
	{post(multipartType, "--x\r\nContent-Disposition: attachment; name=a\r\n\r\n1\r\n--x--")},
	{post(multipartType, parts("name=a\r\n")), post(multipartType, parts("name=a\r\n\r\n"))},
	{upload("one", "dir/a.pdf", "\x00\x01")},
}

func TestOneIntentHasOneFormAndTwoNeverShareIt(t *testing.T) {
	for _, o := range []canon.Options{{}, include("/mistyped")} {
		rows := map[string]int{}
		for row, encodings := range intents {
			expected := canonical(t, o, encodings[0])
			if other, taken := rows[expected]; taken {
				t.Errorf("rows %d and %d are both %q", other, row, expected)
			}
			rows[expected] = row
			for _, r := range encodings[1:] {
				if got := canonical(t, o, r); got != expected {
					t.Errorf("row %d: %q and %q", row, got, expected)
				}
			}
		}
	}
}

func TestFormOutlivesItsRequest(t *testing.T) {
	m := compile(t, canon.Options{})
	for _, encodings := range intents {
		r := encodings[0]
		expected := canonical(t, canon.Options{}, r)
		r.Body = append([]byte(nil), r.Body...)
		form := canonicalize(t, m, r)
		clear(r.Body)
		if form.AppendFields(nil); string(form.Bytes()) != expected {
			t.Errorf("got %q, expected %q", form.Bytes(), expected)
		}
		form.Release()
	}
}

func TestOneMapServesManyGoroutines(t *testing.T) {
	m := compile(t, include("/n"))
	var group sync.WaitGroup
	for worker := range 8 {
		group.Go(func() {
			for i := range 500 {
				expected := fmt.Sprintf(`{"n":%d}`, worker*1000+i)
				form, err := m.Canonicalize(post(jsonType, `{"x":[1],`+expected[1:]))
				if err != nil || string(form.Bytes()) != head+expected {
					t.Errorf("wrong form for %s: %v", expected, err)
					return
				}
				form.Release()
			}
		})
	}
	group.Wait()
}

func TestCheap(t *testing.T) {
	large := strings.Repeat("1", 20_000)
	for i, c := range []struct {
		r        canon.Request
		expected bool
	}{
		{post(jsonType, "1"), true},
		{post(jsonType, "1", "content-encoding", "br"), true},
		{post(jsonType, gzipped("1"), "content-encoding", "GZIP"), false},
		{post(jsonType, large), false},
		{newRequest("POST", "/?"+large), false},
	} {
		if got := canon.Cheap(c.r); got != c.expected {
			t.Errorf("case %d: got %v", i, got)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(v.Target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		var segments []string
		for _, version := range []byte{2, 1} {
			m := compileVersion(t, canon.Options{}, version)
			form := string(canonicalize(t, m, newRequest("POST", target)).Bytes())
			if segments = strings.Split(form, "|"); len(segments) != 3 || string(canonicalize(t, m, newRequest("POST", segments[1])).Bytes()) != form {
				t.Fatalf("%q has an unescaped separator or is not a fixed point", form)
			}
		}
		// The remaining checks use form 1, which keeps every path segment.
		path, query, _ := strings.Cut(target, "?")
		gotPath, gotQuery, _ := strings.Cut(segments[1], "?")
		if canon.Form1Path(target) != gotPath || strings.Count(gotPath, "/") != strings.Count(path, "/") {
			t.Fatalf("Form1Path returns %q, the form has %q", canon.Form1Path(target), gotPath)
		}
		if expected, err := url.PathUnescape(path); err == nil {
			if got, _ := url.PathUnescape(gotPath); got != expected {
				t.Fatalf("the path became %q", gotPath)
			}
		}
		if expected, err := url.ParseQuery(query); err == nil {
			if got, _ := url.ParseQuery(gotQuery); !reflect.DeepEqual(got, expected) {
				t.Fatalf("the query became %q", gotQuery)
			}
		}
	})
}
