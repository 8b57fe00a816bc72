package e2e

import (
	"compress/gzip"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

// fingerprintCase lists requests whose fingerprint equals that of first, and requests whose fingerprint differs.
type fingerprintCase struct {
	name, route string
	first       requestOption
	equivalent  []requestOption
	other       []mismatchCase
}

// mismatchCase is a request with a different fingerprint, and the field that the 422 response must name.
type mismatchCase struct {
	requestOption
	changed string
}

var fingerprintTable = []fingerprintCase{
	{
		name: "method, path and query", route: `match: "/NAME/{rest...}", fingerprint: {ignoreQuery: [t]}`,
		first:      withTarget("a~b?x=1&y=2&t=1"),
		equivalent: []requestOption{withTarget("a%7Eb?y=2&x=1"), withTarget("a~b?t=2&x=%31&y=2")},
		other: []mismatchCase{
			{withTarget("a~c?x=1&y=2"), "path"},
			{withTarget("a~b?x=1&y=3"), "query"},
			{combineOptions(withTarget("a~b?x=1&y=2"), withMethod("PUT")), "method"},
		},
	},
	{
		name: "named headers and method overrides", route: "fingerprint: {headers: [X-Api-Version]}",
		first:      withHeader("X-Api-Version", "1"),
		equivalent: []requestOption{combineOptions(withHeader("X-Api-Version", "1"), withHeader("User-Agent", "other"))},
		other: []mismatchCase{
			{withHeader("X-Api-Version", "2"), "header:x-api-version"},
			{combineOptions(), "header:x-api-version"},
			{combineOptions(withHeader("X-Api-Version", "1"), withHeader("X-Http-Method-Override", "DELETE")), "header:x-http-method-override"},
		},
	},
	{
		name:       "integers above 2^53",
		first:      withBody(`{"account":9007199254740992}`),
		equivalent: []requestOption{withBody(`{"account":9007199254740992.0}`), withBody("\ufeff" + `{"account":90071992547409920e-1}`)},
		other:      []mismatchCase{{withBody(`{"account":9007199254740993}`), "/account"}},
	},
	{
		name: "numbers as doubles", route: "fingerprint: {numbers: double}",
		first:      withBody(`{"account":9007199254740992}`),
		equivalent: []requestOption{withBody(`{"account":9007199254740993}`)},
		other:      []mismatchCase{{withBody(`{"account":9007199254740994}`), "/account"}},
	},
	{
		name:       "an exponent of a billion",
		first:      withBody(`{"amount":1e1000000000}`),
		equivalent: []requestOption{withBody(`{"amount":10e999999999}`)},
		other:      []mismatchCase{{withBody(`{"amount":1e1000000001}`), "/amount"}},
	},
	{
		name: "include", route: `fingerprint: {include: [/amount, /coupon, /customer/id, "/items/*/sku"]}`,
		first:      withBody(`{"amount":1,"customer":{"id":"c","name":"A"},"items":[{"sku":"s","note":1}],"sent":1}`),
		equivalent: []requestOption{withBody(`{"amount":1,"coupon":null,"customer":{"id":"c"},"items":[{"sku":"s"}],"sent":2}`)},
		other: []mismatchCase{
			{withBody(`{"amount":1,"customer":{"id":"d"},"items":[{"sku":"s"}]}`), "/customer/id"},
			{withBody(`{"amount":1,"customer":{"id":"c"},"items":[{"sku":"t"}]}`), "/items/0/sku"},
			{withBody(`{"amount":1,"Amount":9,"customer":{"id":"c"},"items":[{"sku":"s"}]}`), "/Amount"},
		},
	},
	{
		name: "exclude", route: "fingerprint: {exclude: [/metadata, /card/nonce]}",
		first:      withBody(`{"amount":1,"card":{"id":"c","nonce":1},"metadata":{"try":1}}`),
		equivalent: []requestOption{withBody(`{"amount":1,"card":{"id":"c","nonce":2}}`)},
		other:      []mismatchCase{{withBody(`{"amount":1,"card":{"id":"c"},"tip":5}`), "/tip"}},
	},
	{
		name: "null and absent differ in a PATCH", route: `match: "PATCH /NAME/{rest...}", fingerprint: {include: [/name, /phone]}`,
		first:      combineOptions(withMethod("PATCH"), withBody(`{"name":"A"}`)),
		equivalent: []requestOption{combineOptions(withMethod("PATCH"), withBody(`{"name":"A","sent":1}`))},
		other:      []mismatchCase{{combineOptions(withMethod("PATCH"), withBody(`{"name":"A","phone":null}`)), "/phone"}},
	},
	{
		name:       "normalize",
		route:      "fingerprint: {normalize: {/name: nfc, /mail: lowercase, /ref: trim, /price: decimal, /at: timestamp, /tags: set}}",
		first:      withBody(`{"name":"\u00e9","mail":"A@x","ref":" r ","price":"19.90","at":"2026-01-02T03:00:00Z","tags":[1,2]}`),
		equivalent: []requestOption{withBody(`{"name":"e\u0301","mail":"a@X","ref":"r","price":19.9,"at":"2026-01-02T04:00:00.000+01:00","tags":[2,1]}`)},
		other:      []mismatchCase{{withBody(`{"name":"\u00e9","mail":"a@x","ref":"r","price":"19.91","at":"2026-01-02T03:00:00Z","tags":[1,2]}`), "/price"}},
	},
	{
		name:       "a form",
		first:      withForm("a=1&b=2"),
		equivalent: []requestOption{withForm("b=2&a=1"), withForm("a=%31&b=2")},
		other:      []mismatchCase{{withForm("a=1&b=3"), "/b"}},
	},
	{
		name: "a nested form with pointers", route: "fingerprint: {include: [/amount, /card/token]}",
		first:      withForm("amount=1&card[token]=t+1&metadata[try]=1"),
		equivalent: []requestOption{withForm("metadata%5Btry%5D=2&card%5Btoken%5D=t%201&amount=1")},
		other:      []mismatchCase{{withForm("amount=1&card[token]=t2"), "/card/token"}},
	},
	{
		name:       "an upload",
		first:      withUpload("one", "a.pdf", "%PDF\x00\xff content"),
		equivalent: []requestOption{withUpload("another-boundary", "a.pdf", "%PDF\x00\xff content")},
		other: []mismatchCase{
			{withUpload("one", "a.pdf", "%PDF\x00\xfe content"), "/file/sha256"},
			{withUpload("one", "b.pdf", "%PDF\x00\xff content"), "/file/filename"},
		},
	},
	{
		name:       "a gzip body",
		first:      withGzipBody(payment, gzip.BestCompression),
		equivalent: []requestOption{withGzipBody(`{"currency":"usd","amount":1200}`, gzip.NoCompression), withBody(payment)},
		other:      []mismatchCase{{withGzipBody(`{"amount":1,"currency":"usd"}`, gzip.BestSpeed), "/amount"}},
	},
	{
		name:       "a declared charset",
		first:      withTypedBody("application/json; charset=ISO-8859-1", "{\"name\":\"Ren\xe9\"}"),
		equivalent: []requestOption{withTypedBody(`Application/JSON;charset="UTF-8"`, `{"name":"René"}`), withTypedBody("application/vnd.api+json", `{"name":"René"}`)},
		other:      []mismatchCase{{withBody(`{"name":"Rene"}`), "/name"}},
	},
	{
		name:       "a body at the size limit",
		first:      withBody(buildPaddedBody(1 << 20)),
		equivalent: []requestOption{combineOptions(withBody(buildPaddedBody(1<<20)), omitContentLength)},
		other:      []mismatchCase{{withBody(buildPaddedBody(1<<20 - 1)), "/note"}},
	},
}

func withUpload(boundary, name, content string) requestOption {
	const layout = "--%[1]s\r\nContent-Disposition: form-data; name=\"file\"; filename=%[2]q\r\n\r\n%[3]s\r\n--%[1]s--\r\n"
	return withTypedBody("multipart/form-data; boundary="+boundary, fmt.Sprintf(layout, boundary, name, content))
}

func (in fingerprintCase) run(sc *scenario) {
	first := sc.sendFirstAttempt(sc.a, in.first)
	sc.expectUpstreamBody(sc.buildRequest(in.first).Body)
	for _, equivalent := range in.equivalent {
		sc.expectReplay(sc.sendRequest(sc.b, equivalent), first)
	}
	for _, other := range in.other {
		sc.expectMismatch(sc.sendRequest(sc.b, other.requestOption), other.changed)
	}
	sc.expectReplay(sc.sendRequest(sc.a, in.first), first)
	sc.expectExecutionCount(1)
}

func buildFingerprintCases() []testCase {
	cases := []testCase{
		{name: "a misspelt include list still rejects a mismatch, and is counted", route: "fingerprint: {include: [/ammount]}", run: func(sc *scenario) {
			sc.sendFirstAttempt(sc.a, withBody(`{"amount":1}`))
			sc.waitForMetric(sc.a, 1, "idemgate_matched_nothing_total")
			sc.expectMismatch(sc.sendRequest(sc.b, withBody(`{"amount":999}`)), "/amount")
			sc.expectExecutionCount(1)
		}},
		{name: "opaque bodies are compared bytewise, and different body types never match", draft: "2.4", run: func(sc *scenario) {
			first := sc.sendFirstAttempt(sc.a, withTypedBody("text/plain", "a=1"))
			sc.expectReplay(sc.sendRequest(sc.b, withTypedBody("text/plain", "a=1")), first)
			for _, other := range []requestOption{withTypedBody("text/plain", "a=1 "), withForm("a=1"), withBody(`{"a":"1"}`)} {
				sc.expectRejection(sc.sendRequest(sc.b, other), "FingerprintMismatch")
			}
			sc.expectExecutionCount(1)
		}},
		{name: "real-world bodies are forwarded and replayed", appliesTo: isInReducedSet, run: func(sc *scenario) {
			for _, text := range loadSampleBodies(sc) {
				sc := sc.withNewKey()
				first := sc.sendFirstAttempt(sc.a, withBody(text))
				sc.expectUpstreamBody(text)
				sc.expectReplay(sc.sendRequest(sc.b, withBody(strings.ReplaceAll(text, "\n", "\r\n ")+" ")), first)
				sc.expectExecutionCount(1)
			}
		}},
	}
	for _, in := range fingerprintTable {
		cases = append(cases, testCase{name: "fingerprint of " + in.name, draft: "2.4", route: in.route, run: in.run})
	}
	return cases
}

func loadSampleBodies(t testing.TB) []string {
	bodies := []string{payment, "[]", "null", "{\n\"lines\": [" + strings.Repeat(`{"sku":"é","n":1.5},`, 3000) + "{}]\n}"}
	dir, _ := testutil.PublicData("bodies")
	files, err := filepath.Glob(filepath.Join(dir, "*.json"))
	testutil.Must(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		testutil.Must(t, err)
		bodies = append(bodies, string(text))
	}
	return bodies
}
