package canon_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"mime/multipart"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon"
)

type field struct{ name, value string }

func drawFields(t *rapid.T) []field {
	name := rapid.StringMatching(`(a|a|b|A|k|0|é|😀|\x{fb33})(\[(a|b|0|0|1|2|01|)\]){0,3}[\[\]x]{0,1}|[ab](\[[01ab]\]){0,2}|a\[\]`)
	value := rapid.OneOf(rapid.SampledFrom(strs), rapid.SampledFrom([]string{"\xff", "\x00ff", "a&b=c", "+", "\r\n--"}))
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) field {
		return field{name.Draw(t, "name"), value.Draw(t, "value")}
	}), 1, 40).Draw(t, "fields")
}

func encodeForm(fields []field) string {
	pairs := make([]string, len(fields))
	for i, f := range fields {
		pairs[i] = url.QueryEscape(f.name) + "=" + url.QueryEscape(f.value)
	}
	return strings.Join(pairs, "&")
}

func encodeMultipart(t tester, fields []field) canon.Request {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for _, f := range fields {
		if err := w.WriteField(f.name, f.value); err != nil {
			t.Fatalf("%v", err)
		}
	}
	_ = w.Close()
	return post(w.FormDataContentType(), body.String())
}

func unhex(text string) string {
	digits, binary := strings.CutPrefix(text, "\x00")
	if decoded, _ := hex.DecodeString(digits); binary {
		return string(decoded)
	}
	return text
}

// decodeFields inverts the canonical form. If it recovers every field, the encoding is injective.
func decodeFields(n *node, name string, values url.Values) {
	for member, value := range n.members {
		decodeFields(value, name+"["+unhex(member)+"]", values)
	}
	for i, element := range n.elements {
		switch n.tag {
		case "&":
			decodeFields(element, name, values)
		case "[]":
			decodeFields(element, name+"[]", values)
		case "[0]":
			decodeFields(element, name+"["+strconv.Itoa(i)+"]", values)
		case "?":
			if i%2 == 1 {
				decodeFields(element, name+unhex(n.elements[i-1].text), values)
			}
		}
	}
	switch n.kind {
	case '"':
		values.Add(name, unhex(n.text))
	case 't':
		values.Add(name, "")
	}
}

var overrides = regexp.MustCompile(`\|_method=[^}]*$`)

// checkFields checks the canonical form of a body of the given kind. It skips the values if expected is nil.
func checkFields(t tester, form, kind string, expected url.Values) {
	t.Helper()
	text := overrides.ReplaceAllString(strings.TrimPrefix(form, head+kind), "")
	tree, got := parseTree(t, text, true), url.Values{}
	for name, value := range tree.members {
		decodeFields(value, unhex(name), got)
	}
	if tree.canonical(false) != text || expected != nil && !reflect.DeepEqual(got, expected) {
		t.Fatalf("%s is not canonical, or holds %q and not %q", text, got, expected)
	}
}

func TestFormEncodingIsInjective(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		fields, expected := drawFields(t), url.Values{}
		for _, f := range fields {
			expected.Add(f.name, f.value)
		}
		checkFields(t, canonical(t, canon.Options{}, post(formType, encodeForm(fields))), "form:", expected)
	})
}

func TestOrderOfDistinctFieldsDoesNotCount(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var fields []field
		for _, name := range rapid.SliceOfNDistinct(rapid.StringMatching(`[ab]\[[0-3]\]\[[a-d0]\]`), 1, 30, rapid.ID).Draw(t, "names") {
			fields = append(fields, field{name, name})
		}
		shuffled, o := rapid.Permutation(fields).Draw(t, "shuffled"), drawOptions(t)
		if a, b := canonical(t, o, post(formType, encodeForm(fields))), canonical(t, o, post(formType, encodeForm(shuffled))); a != b {
			t.Fatalf("%s\n%s", a, b)
		}
	})
}

func TestInvalidFormsAreLocated(t *testing.T) {
	const first = len("--x\r\n")
	for _, c := range []struct {
		contentType, body string
		offset            int
		reason            string
	}{
		{formType, "a=1&b" + strings.Repeat("%5B0]", 64) + "=1", 4, "deeper than 64"},
		{formType + ";charset=us-ascii", "a=1&b=%E9", 4, "declared charset"},
		{formType + ";charset=us-ascii", "%E9=1", 0, "declared charset"},
		{formType + ";charset=klingon", "a=1", 0, "charset is unknown"},
		{jsonType + ";charset=utf-16le", "\"\x00\x00\xd8\"\x00", 1, "declared charset"},
		{"multipart/form-data", parts("name=a\r\n\r\n1"), 0, "no usable boundary"},
		{multipartType, "--y\r\n\r\n--y--", 0, "does not hold its boundary"},
		{multipartType, "--x\r\nA: b", 9, "before its closing boundary"},
		{multipartType, "--x\r\n\r\n1\r\n--x--", first, "no Content-Disposition"},
		{multipartType, parts("filename=a\r\n\r\n1"), first, "with a name"},
		{multipartType, parts("name=a; name=b\r\n\r\n1"), first, "repeated"},
		{multipartType, parts("name=\"a\r\n\r\n1"), first, "malformed"},
		{multipartType, parts("name=a\r\nContent-Disposition: form-data; filename=b\r\n\r\n1"), first, "repeated"},
		{multipartType, parts("name=\"a\"b\r\n\r\n1"), first, "malformed"},
		{multipartType, parts("name\r\n\r\n1"), first, "malformed"},
		{multipartType, parts("name=a" + strings.Repeat("[]", 64)), first, "deeper than 64"},
		{multipartType, parts("name=a\r\nno colon\r\n\r\n1"), first, "header line"},
		{multipartType, parts("name=a\r\nContent-Type: text/plain; charset=klingon\r\n\r\n1"), first, "charset is unknown"},
	} {
		checkRejection(t, post(c.contentType, c.body), c.offset, c.reason)
	}
}

// checkBody returns the whole canonical form, having checked that a map with pointers accepts the same.
func checkBody(t *testing.T, r canon.Request) (form string, accepted bool) {
	o := canon.Options{Include: []string{"/a/*/b", "/b/0"}, Exclude: []string{"/a/0"}, Normalize: map[string]string{"/*": "set"}}
	whole, err := compile(t, canon.Options{}).Canonicalize(r)
	pruned, prunedErr := compile(t, o).Canonicalize(r)
	defer whole.Release()
	defer pruned.Release()
	if !reflect.DeepEqual(err, prunedErr) {
		t.Fatalf("the errors differ: %v and %v", err, prunedErr)
	}
	if err != nil {
		return "", false
	}
	if changed := whole.Changed(whole.AppendFields(nil)); changed != nil {
		t.Fatalf("differs from itself in %q", changed)
	}
	return string(whole.Bytes()), true
}

func FuzzForm(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(string(v.request().Body))
	}
	f.Fuzz(func(t *testing.T, body string) {
		if form, ok := checkBody(t, post(formType, body)); ok && strings.HasPrefix(form, head+"form:") {
			expected, err := url.ParseQuery(body)
			if err != nil {
				expected = nil
			}
			checkFields(t, form, "form:", expected)
		}
	})
}

// The fuzzed text is a part's content and then, to reach the framing, a whole body.
func FuzzMultipart(f *testing.F) {
	for _, v := range vectors(f) {
		f.Add(string(v.request().Body))
	}
	for _, content := range []string{"\r\n--xy", "\r\n--x--y", "\n--x\r\n", "a\r\n--x \r\nContent-Disposition: form-data; name=b\r\n\r\n", "\r\n--x--\r\n"} {
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, text string) {
		checkBody(t, post(multipartType, text))
		checkBody(t, post("multipart/mixed; boundary=x", text))
		body := parts("name=a\r\n\r\n_" + text)
		form, accepted := checkBody(t, post(multipartType, body))
		if expected, plain := readParts(body); plain && accepted && !strings.Contains(form, `"sha256"`) {
			checkFields(t, form, "multipart:", expected)
		} else if !accepted && !strings.Contains(text, "--x") {
			t.Fatal("rejected content that holds no boundary")
		}
	})
}

// readParts reports whether the standard library finds parts with nothing but a simple name.
func readParts(body string) (values url.Values, plain bool) {
	values = url.Values{}
	for r := multipart.NewReader(strings.NewReader(body), "x"); ; {
		part, err := r.NextRawPart()
		if err != nil {
			return values, errors.Is(err, io.EOF) && errors.Unwrap(err) == nil
		}
		content, err := io.ReadAll(part)
		if err != nil || len(part.Header) != 1 || part.Header.Get("Content-Disposition") != "form-data; name="+part.FormName() {
			return nil, false
		}
		values.Add(part.FormName(), string(content))
	}
}

func FuzzContentHeaders(f *testing.F) {
	for _, v := range vectors(f) {
		r := v.request()
		f.Add(r.Headers.Get("content-type"), r.Headers.Get("content-encoding"), string(r.Body))
	}
	f.Fuzz(func(t *testing.T, contentType, coding, body string) {
		form, accepted := checkBody(t, post(contentType, body, "content-encoding", coding))
		if rest, isBytes := strings.CutPrefix(form, head+"bytes:"); accepted && isBytes {
			if pieces := strings.SplitN(rest, ":", 4); len(pieces) != 4 || pieces[2] != strconv.Itoa(len(pieces[3])) {
				t.Fatalf("%q does not state its length", form)
			}
		}
	})
}
