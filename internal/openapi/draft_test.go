package openapi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

// describeOperations returns a description with the given members of paths.
func describeOperations(paths string) string {
	return `{openapi: 3.1.0, paths: {` + paths + `}, components: {securitySchemes: {
  token: {type: http, scheme: bearer}, apiKey: {type: apiKey, in: header, name: X-Api-Key}}}}`
}

func describePost(members string) string { return describeOperations(`/a: {post: {` + members + `}}`) }

func describeBody(mediaType, schema string) string {
	return `requestBody: {required: true, content: {"` + mediaType + `": {schema: ` + schema + `}}}`
}

func describeJSON(schema string) string {
	return describePost(describeBody("application/json", schema))
}

// assertDraft checks that the draft has each of expected, except that it lacks those with the prefix "!".
func assertDraft(t *testing.T, spec *Spec, expected []string) {
	t.Helper()
	draft, err := spec.Draft(DraftOptions{})
	testutil.Must(t, err)
	if findings := checkDraft(t, spec, draft); len(draft.RoutesToReview) == 0 && summarizeFindings(findings) != "ok" {
		t.Errorf("the draft has the findings %v", findings)
	}
	for _, text := range expected {
		if text, isAbsent := strings.CutPrefix(text, "!"); strings.Contains(string(draft.Text), text) == isAbsent {
			t.Errorf("%q: expected absent = %t in\n%s", text, isAbsent, draft.Text)
		}
	}
}

func TestDraft(t *testing.T) {
	const (
		keyField    = `{required: [idempotency_key], properties: {idempotency_key: {type: string}}}`
		bodyKey     = "keyFrom: {body: /idempotency_key}"
		required    = "key: required"
		review      = "# REVIEW"
		vendorKey   = `parameters: [{in: header, name: PayPal-Request-Id}]`
		reviewsMode = "\n    mode: observe\n"
	)
	for name, test := range map[string]struct {
		description string
		expected    []string
	}{
		"vendor header is the default": {
			describeOperations(`/a: {post: {` + vendorKey + `}}, /b: {post: {}}`),
			[]string{"\n  keyFrom: {header: PayPal-Request-Id}", "only requests with the header PayPal-Request-Id", "!" + review},
		},
		"two headers are one key": {
			describePost(`parameters: [{in: header, name: Idempotency-Key}, {in: header, name: X-Amz-Pay-Idempotency-Key}]`),
			[]string{"keyFrom: [{header: Idempotency-Key}, {header: X-Amz-Pay-Idempotency-Key}]", "!" + review},
		},
		"an operation overrides its path's parameter": {
			describeOperations(`/a: {parameters: [{in: header, name: idempotency-key, required: true}], post: {parameters: [{in: header, name: Idempotency-Key}]}}`),
			[]string{"!" + required},
		},
		"no key":    {describePost(``), []string{"declares no key", "keyFrom: {header: Idempotency-Key}"}},
		"query key": {describePost(`parameters: [{in: query, name: requestId, description: Makes the call idempotent.}]`), []string{"keyFrom: {query: requestId}", "!ignoreQuery"}},
		"X-Request-Id is never certain": {
			describePost(`parameters: [{in: header, name: X-Request-ID, description: For idempotency.}]`),
			[]string{review + ": The key may be {header: X-Request-ID}", reviewsMode},
		},
		"a session token is not a key":       {describeJSON(`{properties: {client_token: {type: string}}}`), []string{review, "!keyFrom: {body"}},
		"a flag is not a key":                {describeJSON(`{properties: {idempotency: {type: boolean}}}`), []string{"!body:"}},
		"required field":                     {describeJSON(keyField), []string{bodyKey, required, "!" + review}},
		"optional body":                      {strings.Replace(describeJSON(keyField), "required: true", "required: false", 1), []string{bodyKey, "!" + required}},
		"field of one alternative":           {describeJSON(`{oneOf: [` + keyField + `, {properties: {a: {}}}]}`), []string{bodyKey, "!" + required}},
		"field of every alternative":         {describeJSON(`{oneOf: [` + keyField + `, ` + keyField + `]}`), []string{required}},
		"nullable field":                     {describeJSON(strings.Replace(keyField, "type: string", "type: [string, 'null']", 1)), []string{bodyKey, "!" + required}},
		"nested field":                       {describeJSON(`{properties: {order: ` + keyField + `}}`), []string{"may be {body: /order/idempotency_key}", reviewsMode}},
		"optional header and required field": {describePost(vendorKey + ", " + describeBody("application/json", keyField)), []string{bodyKey, required, "!" + review}},
		"optional header and optional field": {
			describePost(vendorKey + ", " + describeBody("application/json", `{properties: {idempotency_key: {}}}`)),
			[]string{"any of [{header: PayPal-Request-Id}, {body: /idempotency_key}]", reviewsMode},
		},
		"JSON as text": {describePost(describeBody("text/plain; charset=utf-8", keyField)), []string{"bodyFormat: json", bodyKey, "!" + review}},
		"XML":          {describePost(describeBody("application/xml", keyField)), []string{"cannot be read from a body", "!" + bodyKey, "!" + required}},
		"JWT":          {describePost(describeBody("application/jwt", `{type: string}`)), []string{"bodyFormat: jwt", "exclude: [/exp, /iat, /jti, /nbf]", review}},
		"upload":       {describePost(describeBody("application/octet-stream", `{}`)), []string{"maxRequestBytes", reviewsMode}},
		"date-time": {
			describeJSON(`{properties: {signed_on: {format: date-time}, updated: {format: date-time, readOnly: true}}}`),
			[]string{"#   exclude: [/signed_on]"},
		},
		"one pattern for different keys": {
			describeOperations(`"/a/{id}:cancel": {post: {}}, "/a/{id}:capture": {post: {` + describeBody("application/json", keyField) + `}}`),
			[]string{"do not all declare the same key", "!" + required},
		},
		"credentials": {
			describeOperations(`/a: {post: {security: [{token: []}]}, put: {security: [{token: [], apiKey: []}, {token: []}]}}, /b: {post: {security: [{apiKey: []}]}}, /c: {post: {}}`),
			[]string{"\n  scope: [{credential: authorization}]", "/b\n    scope: [{credential: x-api-key}]", "/c\n    " + review + ": This needs no credential"},
		},
		"unresolved parameter": {describePost(`parameters: [{$ref: '#/absent'}]`), []string{"cannot be resolved", reviewsMode}},
		"referenced operation": {describeOperations(`x-op: {` + vendorKey + `}, /a: {post: {$ref: '#/paths/x-op'}}`), []string{"PayPal-Request-Id", "!" + review}},
	} {
		t.Run(name, func(t *testing.T) { assertDraft(t, read(t, test.description), test.expected) })
	}
}

func TestRouteNames(t *testing.T) {
	routes, _ := read(t, describeOperations(`
  /v1/a: {post: {operationId: orders.create}},
  "/v1/companies/{companyId}/users": {post: {operationId: post-companies-companyId-users}},
  "/v1/merchants/{merchantId}/users": {post: {}},
  "/v1/merchants/{merchantId}/users/{id}": {post: {}, delete: {operationId: deleteOneUserOfAMerchantAndAllOfItsSessions}}`)).routes()
	var names []string
	for _, r := range routes {
		names = append(names, r.name)
	}
	if expected := []string{"orders-create", "post-companies-users", "post-merchants-users", "delete-users", "post-users-item"}; !slices.Equal(names, expected) {
		t.Errorf("names = %q, expected %q", names, expected)
	}
}

func TestDefectsAffectOnlyWhatNeedsThem(t *testing.T) {
	for _, reference := range []string{"#/absent", "absent.yaml", ".", "#/%zz"} {
		spec := read(t, describeJSON(`{required: true, properties: {amount: {maxLength: x}, fee: {$ref: '`+reference+`'}}}`))
		if len(spec.Warnings) != 1 || !strings.Contains(spec.Warnings[0], reference) {
			t.Errorf("%s: warnings = %q", reference, spec.Warnings)
		}
		assertDraft(t, spec, []string{"!REVIEW"})
		for pointer, expected := range map[string]string{"/amount": "ok", "/fee": "ok", "/fee/amount": "error"} {
			got := summarizeFindings(check(t, spec, fmt.Sprintf("routes: {r: {match: POST /a, scope: shared, fingerprint: {include: [%s]}}}", pointer)))
			if !strings.HasPrefix(got, expected) {
				t.Errorf("%s in %s: got %s, expected %s", pointer, reference, got, expected)
			}
		}
	}
	for text, expected := range map[string]string{
		describeOperations(`/a: {post: {}}, /b: {$ref: '#/paths/~1b'}`): "cycle",
		describePost(`responses: {200: {}, 200: {}}`):                   "already defined",
	} {
		if warnings := read(t, text).Warnings; !strings.Contains(fmt.Sprint(warnings), expected) {
			t.Errorf("warnings = %q, expected %q", warnings, expected)
		}
	}
}

func TestCheckWarnings(t *testing.T) {
	const amount = `{properties: {amount: {}}}`
	for _, test := range []struct{ operation, settings, expected string }{
		{describeBody("application/xml", amount), "fingerprint: {include: [/amount]}", "is hashed as bytes"},
		{describeBody("application/xml", amount), "fingerprint: {exclude: [/amount]}", "is hashed as bytes"},
		{describeBody("text/plain", amount), "bodyFormat: json, fingerprint: {include: [/amount]}", "ok"},
		{describeBody("application/jwt", `{type: string}`), "bodyFormat: jwt, fingerprint: {include: [/data]}", "ok"},
		{describeBody("application/vnd.api+json", amount), "fingerprint: {include: [/amount]}", "ok"},
		{`parameters: [{in: header, name: PayPal-Request-Id}]`, "key: optional", "a retry would run again"},
		{`parameters: [{in: header, name: PayPal-Request-Id}]`, "keyFrom: {header: paypal-request-id}", "ok"},
	} {
		got := summarizeFindings(check(t, read(t, describePost(test.operation)), "routes: {r: {match: POST /a, scope: shared, "+test.settings+"}}"))
		if got != test.expected && (test.expected == "ok" || !strings.HasPrefix(got, "warning") || !strings.Contains(got, test.expected)) {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(describeJSON(`{allOf: [{$ref: '#/paths/~1a/post/requestBody/content/application~1json/schema'}], properties: {idempotency_key: {}}}`))
	f.Add(edgeCaseDescription)
	f.Fuzz(func(t *testing.T, text string) {
		if spec, err := Read(strings.NewReader(text), Options{Name: "api"}); err == nil {
			if draft, err := spec.Draft(DraftOptions{}); err == nil {
				checkDraft(t, spec, draft)
			}
		}
	})
}
