package canon_test

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon"
)

func changed(t tester, m *canon.Map, first, second canon.Request) []string {
	a, b := canonicalize(t, m, first), canonicalize(t, m, second)
	defer a.Release()
	defer b.Release()
	names := b.Changed(a.AppendFields([]byte("kept"))[len("kept"):])
	checkPrintable(t, names)
	return names
}

func checkPrintable(t tester, names []string) {
	for _, name := range names {
		if len(names) > 16 || len(name) > 128 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			t.Fatalf("unsafe to show: %q", names)
		}
	}
}

// wide returns an object of members m000, m001 and so on, which are 0 but for the one at odd.
func wide(count, odd int) canon.Request {
	members := make([]string, count)
	for i := range members {
		if members[i] = fmt.Sprintf(`"m%03d":0`, i); i == odd {
			members[i] += ".5"
		}
	}
	return post(jsonType, "{"+strings.Join(members, ",")+"}")
}

func TestChanged(t *testing.T) {
	m := compile(t, canon.Options{Headers: []string{"x-a", "x-b"}})
	j := func(body string) canon.Request { return post(jsonType, body) }
	long := strings.Repeat("é", 100)
	for _, c := range []struct {
		first, second canon.Request
		expected      string
	}{
		{j(`{"amount":1,"b":2}`), j(`{"b":2.0,"amount":1}`), ""},
		{j(`{"amount":1,"b":2}`), j(`{"amount":9,"b":2}`), "/amount"},
		{j(`{"a":1,"b":2}`), j(`{"b":2,"c/~":3}`), "/c~1~0 /a"},
		{j(`{"items":[{"n":1},{"n":2,"x":0}]}`), j(`{"items":[{"n":1},{"n":3,"x":0},4]}`), "/items/1/n /items/2"},
		{j(`{"a":{"b":1}}`), j(`{"a":[1]}`), "/a"},
		{j(`{"a":{}}`), j(`{"a":{"b":1}}`), "/a"},
		{j(`[1,2]`), j(`[1]`), "/1"},
		{j(`{"x":0}`), j(`{"x":0,"a\r\nb\u202e":1}`), "/a??b?"},
		{j(`{"x":0}`), j(`{"x":0,"a` + long + `":1}`), "/a" + long[:122] + "?..."},
		{j(`{"x":{"` + long + `":1,"y":1}}`), j(`{"x":{"y":2}}`), "/x/y /x"},
		{j(`1`), j(`2`), "body"},
		{j(`{"a":"1"}`), post(formType, "a=1"), "body"},
		{j(`{"a":"1"}`), j(""), "body"},
		{post("text/plain", "a"), post("text/plain", "b"), "body"},
		{post(formType, "a[0][b]=1&c=1"), post(formType, "a[0][b]=2&c=1"), "/a/0/b"},
		{post(formType, "a[]=1"), post(formType, "a[0]=1"), "/a"},
		{post(formType, "_method=PUT"), post(formType, "_method=DELETE"), "method /_method"},
		{upload("x", "a", "1"), upload("y", "a", "2"), "/file/sha256"},
		{newRequest("POST", "/a?x=1"), newRequest("PUT", "/b?x=2"), "method path query"},
		{newRequest("POST", "/a"), newRequest("POST", "/a?x"), "query"},
		{post(jsonType, "1", "x-a", "1", "x-b", "1"), post(jsonType, "1", "x-b", "1"), "header:x-a"},
		{post(jsonType, "1", "x-b", "1"), post(jsonType, "1", "x-a", "1", "x-b", "1", "x-b", "2"), "header:x-a header:x-b"},
		{wide(64, -1), wide(64, 63), "/m063"},
		{wide(200, -1), wide(200, 63), "/m063"},
		{wide(200, -1), wide(200, 64), "body"},
	} {
		if got := strings.Join(changed(t, m, c.first, c.second), " "); got != c.expected {
			t.Errorf("%.60q then %.60q: got %q, expected %q", c.first.Body, c.second.Body, got, c.expected)
		}
	}
	if got := changed(t, m, wide(1, -1), wide(200, -1)); len(got) != 16 {
		t.Errorf("199 new members give %q", got)
	}
}

func TestChangedNamesOnlyWhatChanged(t *testing.T) {
	m := compile(t, canon.Options{})
	rapid.Check(t, func(t *rapid.T) {
		tree, pointer := drawTree(t, 4), ""
		first, at := tree.canonical(false), tree
		for _, name := range rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "A"}), 0, 4).Draw(t, "path") {
			if at.members[name] != nil {
				at, pointer = at.members[name], pointer+"/"+name
			}
		}
		*at = node{kind: '"', text: "changed"}
		got := changed(t, m, post(jsonType, first), post(jsonType, tree.canonical(false)))
		if len(got) != 1 || !strings.HasPrefix(pointer, strings.TrimPrefix(got[0], "body")) {
			t.Fatalf("changed %s in %s, got %q", pointer, first, got)
		}
	})
}

// Records hold digests, so every later release must read this one.
func TestStoredDigest(t *testing.T) {
	const stored = "0171c181e599e90103782d76c2897c21876f06616d6f756e74d464c56974656d7365a8ff26b043736b758923"
	m := compile(t, canon.Options{Headers: []string{"x-v"}})
	form := canonicalize(t, m, post(jsonType, `{"amount":1,"items":[{"sku":"a"}]}`, "x-v", "1"))
	if got := hex.EncodeToString(form.AppendFields(nil)); got != stored {
		t.Errorf("got %s", got)
	}
	digest, _ := hex.DecodeString(stored)
	form = canonicalize(t, m, post(jsonType, `{"items":[{"sku":"b"}]}`))
	if got := form.Changed(digest); !slices.Equal(got, []string{"header:x-v", "/items/0/sku", "/amount"}) {
		t.Errorf("got %q", got)
	}
	for length := range digest {
		if got := form.Changed(digest[:length]); got != nil {
			t.Errorf("the first %d bytes give %q", length, got)
		}
	}
}

func TestDigestsAreSmall(t *testing.T) {
	m := compile(t, canon.Options{})
	for _, body := range realisticBodies(t) {
		form := canonicalize(t, m, post(jsonType, string(body.JSON)))
		if size := len(form.AppendFields(nil)); size > 460 {
			t.Errorf("%s: %d bytes", body.Name, size)
		}
		form.Release()
	}
}

func FuzzDigest(f *testing.F) {
	m := compile(f, canon.Options{Headers: []string{"x-a"}})
	for _, v := range vectors(f) {
		if form, err := m.Canonicalize(v.request()); err == nil {
			f.Add(form.AppendFields(nil), `{"amount":2,"a":[1,{"b":2}]}`)
		}
	}
	f.Fuzz(func(t *testing.T, digest []byte, body string) {
		if form, err := m.Canonicalize(post(jsonType, body, "x-a", body)); err == nil {
			checkPrintable(t, form.Changed(digest))
			form.Release()
		}
	})
}
