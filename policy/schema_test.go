package policy

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy/internal/policytest"
	"github.com/idemgate/idemgate/schema"
)

// schemaCheck returns a function that validates a YAML document against the published schema.
func schemaCheck(t *testing.T) func(text string) error {
	compiler := jsonschema.NewCompiler()
	resource, err := jsonschema.UnmarshalJSON(bytes.NewReader(schema.Policy))
	testutil.Must(t, err)
	testutil.Must(t, compiler.AddResource("policy.json", resource))
	compiled, err := compiler.Compile("policy.json")
	testutil.Must(t, err)
	return func(text string) error {
		var document any
		if err := yaml.Load([]byte(text), &document); err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		encoded, err := json.Marshal(document)
		testutil.Must(t, err)
		instance, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
		testutil.Must(t, err)
		return compiled.Validate(instance)
	}
}

func TestSchemaIsCurrent(t *testing.T) {
	generated, err := JSONSchema()
	testutil.Must(t, err)
	if !bytes.Equal(generated, schema.Policy) {
		t.Error("schema/policy.schema.json is stale: run `go generate ./schema`, then `make schemas`")
	}
}

// For every combination of field and value, the schema and the loader must agree on validity.
func TestSchemaAgreesWithTheLoader(t *testing.T) {
	check := schemaCheck(t)
	if err := check(readFullPolicy(t)); err != nil {
		t.Error(err)
	}
	values := strings.Split(`null;true;false;0;1;100;101;-1;1.5;1.048576e+06;268435457;"";a b;"off";shared;enforce;observe;required;optional;hold;retry;Fail;Ignore;fail;`+
		`"null";distinct;exact;double;1s;1.5m;0h1m;1 s;64Ki;1.5Mi;1MB;idemgate/v1;POST /a/{b};post /a;[];[401, "503", 4XX];[200];[600];[3xx];[a.example.com];[a:80];["*"];["*", a];["*.a"];`+
		`[/a, /b/*/c~1];[/a~2];[[a]];[null];[peer, {header: x-a}, {body: /a}, {credential: authorization}];[peer, peer];[{header: authorization}];[{}];[{header: a, body: /b}];`+
		`{};{header: X-Key};{header: a b};{body: /id};{body: id};{header: a, body: /b};{include: [/a]};{/a: trim, "": set};{/a: upper};{a: trim};fingerprint;jwt;[UNAVAILABLE];[OK];[{query: a}, fingerprint];{a: {query: b}}`, ";")
	var templates []string
	for _, f := range settingFields {
		templates = append(templates, policytest.WithRoutes("POST /a, "+f.name+": VALUE"), policytest.Header+"routes: {}\ndefaults: {"+f.name+": VALUE}")
	}
	for _, f := range mapFields {
		templates = append(templates, policytest.WithRoutes("POST /a, fingerprint: {"+f.name+": VALUE}"), policytest.WithRoutes("POST /a, candidate: {"+f.name+": VALUE}"))
	}
	templates = append(templates, policytest.Header+"routes: VALUE", policytest.Header+"routes: {r: VALUE}", policytest.Header+"routes: {}\nhosts: VALUE", policytest.Header+"routes: {}\ndefaults: VALUE", policytest.Header+"routes: {}\nother: VALUE",
		policytest.Header+"routes:\n  r:\n    mode: 'off'\n    match: VALUE", "routes: {}\nname: p\napiVersion: VALUE", "routes: {}\napiVersion: idemgate/v1\nname: VALUE")
	for _, template := range templates {
		for _, value := range values {
			if strings.Contains(value, "/{") && strings.Contains(template, "VALUE}") {
				continue // Not valid inside braces.
			}
			text := strings.Replace(template, "VALUE", value, 1)
			_, loadErr := Parse("f", []byte(text))
			if schemaErr := check(text); (schemaErr == nil) != (loadErr == nil) {
				t.Errorf("%s\nloader: %v\nschema: %v", text, loadErr, schemaErr)
			}
		}
	}
}
