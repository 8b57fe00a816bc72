package openapi

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/policy"
)

func read(t testing.TB, text string) *Spec {
	t.Helper()
	spec, err := Read(strings.NewReader(text), Options{Name: "api"})
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

func withSchema(schema string) string {
	return `{openapi: 3.1.0, components: {schemas: {S: ` + schema + `}}, paths: {
  /a: {post: {requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/S'}}}}}},
  "/b/{kind}": {post: {}}}}`
}

func check(t *testing.T, spec *Spec, rest string) Findings {
	t.Helper()
	set, err := policy.Parse("f", []byte("apiVersion: idemgate/v1\nname: p\n"+rest))
	if err != nil {
		t.Fatal(err)
	}
	return spec.Check(set)
}

func summarizeFindings(f Findings) string {
	switch {
	case len(f.Errors) > 0:
		return fmt.Sprint("error", f.Errors)
	case len(f.Warnings) > 0:
		return fmt.Sprint("warning", f.Warnings)
	}
	return "ok"
}

const self = `{$ref: '#/components/schemas/S'}`

func TestPointers(t *testing.T) {
	for _, c := range []struct{ schema, pointer, expected string }{
		{`{properties: {a/b: {type: string}}}`, "/a~1b", "ok"},
		{`{properties: {a: {type: string}}}`, "/a/b", "error"},
		{`{properties: {amount: {}}}`, "/Amount", `did you mean "/amount"?`},
		{`{properties: {a: {}}}`, "/a/b/*/c", "ok"},
		{`true`, "/a", "ok"},
		{`{type: object, additionalProperties: false}`, "/a", "error"},
		{`{oneOf: [{properties: {a: {}}}, {properties: {b: {}}}]}`, "/b", "ok"},
		{`{allOf: [{type: object}, {properties: {a: {}}}]}`, "/b", "error"},
		{`{if: {}, then: {properties: {a: {}}}, else: {properties: {b: {}}}}`, "/b", "ok"},
		{`{allOf: [` + self + `], properties: {next: ` + self + `}}`, "/next/next/next", "ok"},
		{`{properties: {next: ` + self + `}}`, "/next/*/nxt", `did you mean "/next/*/next"?`},
		{`{type: array, prefixItems: [{properties: {a: {}}}]}`, "/0/a", "ok"},
		{`{type: array, items: {properties: {a: {}}}}`, "/a", `did you mean "/*/a"?`},
		{`{additionalProperties: {properties: {a: {}}}}`, "/any/a", "ok"},
		{`{additionalProperties: {properties: {a: {}}}}`, "/*/b", "error"},
		{`{properties: {amount: {}}, additionalProperties: true}`, "/colour", "ok"},
		{`{properties: {amount: {}}, additionalProperties: true}`, "/amouny", "warning"},
		{`{patternProperties: {"^x-": {}}}`, "/x-a", "ok"},
		{`{patternProperties: {"^x-": {}}}`, "/y-a", "error"},
		{`{properties: {"card[number]": {type: string}}}`, "/card/number", "ok"},
	} {
		got := summarizeFindings(check(t, read(t, withSchema(c.schema)), `routes: {r: {match: POST /a, scope: shared, fingerprint: {include: ["`+c.pointer+`"]}}}`))
		if !strings.Contains(got, c.expected) {
			t.Errorf("%s in %s: got %s, expected %s", c.pointer, c.schema, got, c.expected)
		}
	}
}

func TestRoutes(t *testing.T) {
	spec := read(t, withSchema(`{properties: {id: {}}}`))
	const both = "routes: {a: {match: POST /a}, b: {match: 'POST /b/{k}'}}\n"
	for text, expected := range map[string]string{
		both + "defaults: {scope: shared}":                                "ok []",
		both + "defaults: {scope: shared, fingerprint: {exclude: [/id]}}": "ok []",
		both + "defaults: {scope: shared, candidate: {exclude: [/idd]}}":  `error[f:4: defaults.candidate.exclude[0]: "POST /a" has no "/idd" in its request schema; did you mean "/id"?] []`,
		both + "defaults: {scope: shared, fingerprint: {include: [/id]}}": `"POST /b/{k}" has no request body`,
		both + "defaults: {scope: shared, keyFrom: {body: /id}}":          `f:4: defaults.keyFrom: "POST /b/{k}" has no request body`,
		"routes: {r: {match: POST /a, scope: [{body: /account}]}}":        `routes.r.scope: "POST /a" has no "/account"`,
		"routes: {r: {match: /, scope: shared}}":                          "ok []",
		"routes: {r: {match: POST /b/stripe, scope: shared}}":             "ok [POST /a POST /b/{kind}]",
		"routes: {r: {match: PUT /a, scope: shared}}":                     `has no "PUT /a"; did you mean "POST /a"?`,
	} {
		findings := check(t, spec, text)
		if got := fmt.Sprint(summarizeFindings(findings), " ", findings.Unguarded); !strings.Contains(got, expected) {
			t.Errorf("%s\n got %s\nexpected %s", text, got, expected)
		}
	}
}

func TestRemoteReferenceIsNotFetched(t *testing.T) {
	var fetched atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fetched.Store(true) }))
	defer server.Close()
	for _, address := range []string{server.URL, strings.TrimPrefix(server.URL, "http:")} {
		warnings := read(t, withSchema(`{$ref: '`+address+`/s.json'}`)).Warnings
		if !strings.Contains(fmt.Sprint(warnings), "is not fetched") || fetched.Load() {
			t.Errorf("%s: got %v; fetched: %v", address, warnings, fetched.Load())
		}
	}
}

func TestUnreadable(t *testing.T) {
	for text, expected := range map[string]string{
		"":                                "not OpenAPI 3",
		"[1]":                             "not OpenAPI 3",
		"openapi: 3.0.0":                  "describes no operation",
		"openapi: 3.0.0\npaths: {a\nb: c": "api:3: not valid YAML",
	} {
		if _, err := Read(strings.NewReader(text), Options{Name: "api"}); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q: got %v, expected %s", text, err, expected)
		}
	}
}

var edgeCaseDescription = `{"openapi": "3.0.3", "info": {"title": "no"}, "paths": {
  "/": {"post": {"operationId": "x\nmode: off"}},
  "/a/{x}/c": {"post": {"operationId": "same"}},
  "/a/b/{y}": {"post": {"operationId": "same"}},
  "/{x}/b/c": {"post": {"operationId": "123"}},
  "/odd name/:id/*/a:/{1}/{1}.json#Action": {"delete": {"operationId": "支付"}},
  "/ends:": {"put": {"requestBody": {"content": {"application/json": {"schema": {"properties": {
    "x\nroutes: [": {"properties": {"nonce": {}}}}}}}}}}}}`

// checkDraft fails unless the draft loads, observes, excludes nothing, and agrees with its description.
func checkDraft(t *testing.T, spec *Spec, draft *Draft) Findings {
	set, err := policy.Parse("draft", draft.Text)
	if err != nil {
		t.Fatal(err)
	}
	for _, route := range set.Routes() {
		if options := route.Fingerprint.Map.Options(); route.Mode != policy.Observe || len(options.Exclude)+len(options.Include) > 0 ||
			len(options.IgnoreQuery) > 0 && !route.HasKeySource(policy.QuerySource) {
			t.Errorf("drafted %+v", route)
		}
	}
	findings := spec.Check(set)
	if len(findings.Errors) > 0 {
		t.Errorf("%v\n%s", findings.Errors, draft.Text)
	}
	return findings
}

func TestDraftOfEdgeCases(t *testing.T) {
	for _, text := range []string{edgeCaseDescription, "\ufeff" + strings.ReplaceAll(edgeCaseDescription, "\n", "\r\n")} {
		spec := read(t, text)
		draft, err := spec.Draft(DraftOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if findings := checkDraft(t, spec, draft); len(findings.Unguarded) > 0 {
			t.Errorf("no route for %v in\n%s", findings.Unguarded, draft.Text)
		}
	}
}

func FuzzDraft(f *testing.F) {
	f.Add("/a/{x}/c", "/a/b/{y}", "https://{h}/v1", "name")
	f.Add("/a b;c/../%2F", "/{", "//", "x\n")
	f.Fuzz(func(t *testing.T, first, second, server, name string) {
		const operation = `{"post": {"operationId": %[4]q, "requestBody": {"content": {"a/b": {"schema": {"properties": {%[4]q: {"type": "string", "properties": {"ts": {}}}}}}}}}}`
		text := fmt.Sprintf(`{"openapi": "3.0.3", "servers": [{"url": %[3]q}], "paths": {%[1]q: `+operation+`, %[2]q: `+operation+`}}`, first, second, server, name)
		spec, err := Read(strings.NewReader(text), Options{Name: "api"})
		if err != nil {
			return
		}
		if draft, err := spec.Draft(DraftOptions{}); err == nil {
			checkDraft(t, spec, draft)
		} else if !strings.Contains(err.Error(), "operation to guard") {
			t.Error(err)
		}
	})
}
