package canon_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/canon/internal/sample"
)

type benchmarkCase struct {
	name      string
	options   canon.Options
	request   canon.Request
	allocates bool
}

// benchmarkCases sends one order in each kind of body and under each option.
func benchmarkCases(t tester, items int) []benchmarkCase {
	text := string(sample.Order(items))
	var fields []field
	for pair := range strings.SplitSeq(string(sample.Form([]byte(text))), "&") {
		decoded, _ := url.QueryUnescape(pair)
		name, value, _ := strings.Cut(decoded, "=")
		fields = append(fields, field{name, value})
	}
	order, form := post(jsonType, text, "x-version", "2"), post(formType, encodeForm(fields))
	queried := order
	queried.Target = "/v1/payments?expand=customer&ts=1767225600&dry_run=false"
	three := include("/amount", "/currency", "/customer/id")
	step := func(pointer, name string) canon.Options {
		return canon.Options{Normalize: map[string]string{pointer: name}}
	}
	return []benchmarkCase{
		{name: "json", request: order},
		{name: "json-include", options: three, request: order},
		{name: "json-wildcard", options: include("/amount", "/items/*/sku", "/items/*/quantity"), request: order},
		{name: "json-exclude", options: canon.Options{Exclude: []string{"/created", "/items/*/description"}}, request: order},
		{name: "json-matched-nothing", options: include("/mistyped"), request: order},
		{name: "json-double", options: doubles, request: order},
		{name: "json-headers-query", options: canon.Options{Headers: []string{"x-version"}, IgnoreQuery: []string{"ts"}}, request: queried},
		{name: "json-nfc", options: step("/items/*/description", "nfc"), request: order},
		{name: "json-lowercase", options: step("/items/*/sku", "lowercase"), request: order},
		{name: "json-trim", options: step("/items/*/description", "trim"), request: order},
		{name: "json-decimal", options: step("/items/*/*", "decimal"), request: order},
		{name: "json-timestamp", options: step("/created", "timestamp"), request: order},
		{name: "json-set", options: step("/items", "set"), request: order},
		{name: "json-utf-8", request: post(jsonType+"; charset=UTF-8", text)},
		{name: "json-latin-1", request: post(jsonType+"; charset=iso-8859-1", text), allocates: true},
		{name: "json-gzip", request: post(jsonType, gzipped(text), "content-encoding", "gzip"), allocates: true},
		{name: "form", request: form},
		{name: "form-unescaped-brackets", request: post(formType, strings.NewReplacer("%5B", "[", "%5D", "]").Replace(encodeForm(fields)))},
		{name: "form-include", options: three, request: form},
		{name: "multipart-fields", request: encodeMultipart(t, fields), allocates: true},
		{name: "multipart-file", request: upload("boundary", "order.json", text), allocates: true},
		{name: "bytes", request: post("application/octet-stream", text)},
	}
}

// firstAttempt does the filter's work for a new key. A replay needs no digest, and passes nil.
func firstAttempt(t tester, m *canon.Map, r canon.Request, digest []byte) {
	form, err := m.Canonicalize(r)
	if err != nil {
		t.Fatalf("%v", err)
	}
	form.Fingerprint()
	if form.Checksum(); digest != nil {
		form.AppendFields(digest)
	}
	form.Release()
}

func benchmarkKinds(b *testing.B, digest []byte, sizes ...int) {
	for _, items := range sizes {
		for _, c := range benchmarkCases(b, items) {
			b.Run(fmt.Sprintf("%d-items/%s", items, c.name), func(b *testing.B) {
				m := compile(b, c.options)
				b.ReportAllocs()
				b.SetBytes(int64(len(c.request.Body)))
				for b.Loop() {
					firstAttempt(b, m, c.request, digest)
				}
			})
		}
	}
}

func BenchmarkReplay(b *testing.B)       { benchmarkKinds(b, nil, 14, 140, 3000) }
func BenchmarkFirstAttempt(b *testing.B) { benchmarkKinds(b, make([]byte, 0, 512), 0, 14, 3000) }

// BenchmarkShapes shows by its MB/s that time grows in line with size, whatever the shape.
func BenchmarkShapes(b *testing.B) {
	m := compile(b, doubles)
	for _, size := range []int{100_000, 1_000_000} {
		subnormals := sample.Body{Name: "subnormals", JSON: []byte("[" + strings.Repeat("5e-324,", size/7) + "0]")}
		for _, body := range append(sample.Shapes(size), subnormals) {
			b.Run(fmt.Sprintf("%s/%d", body.Name, size), func(b *testing.B) {
				r, digest := post(jsonType, string(body.JSON)), make([]byte, 0, 512)
				b.ReportAllocs()
				b.SetBytes(int64(len(r.Body)))
				for b.Loop() {
					firstAttempt(b, m, r, digest)
				}
			})
		}
	}
}
