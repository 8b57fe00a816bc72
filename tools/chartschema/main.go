// Chartschema writes each chart's values.schema.json. Run it from the root of the checkout.
package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v4"
)

//go:embed values.yaml
var source []byte

// object is a JSON object: a schema, or a chart's default values.
type object = map[string]any

func main() {
	files, err := generateSchemas(".")
	if err != nil {
		log.Fatal(err)
	}
	for path, text := range files {
		if err := os.WriteFile(path, text, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generateSchemas returns the text of each schema by its path.
func generateSchemas(root string) (map[string][]byte, error) {
	var sources struct{ Charts map[string]object }
	if err := yaml.Unmarshal(source, &sources); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for chart, schema := range sources.Charts {
		dir := filepath.Join(root, "charts", chart)
		defaults, err := readDocument(filepath.Join(dir, "values.yaml"))
		if err != nil {
			return nil, err
		}
		schema = completeSchema(schema, defaults)
		schema["$schema"] = "http://json-schema.org/draft-07/schema#"
		schema["$comment"] = "Written by `make schemas` from tools/chartschema/values.yaml."
		if _, ok := defaults["policy"]; ok {
			if schema["definitions"], err = loadPolicyDefinitions(root); err != nil {
				return nil, err
			}
		}
		text, err := json.MarshalIndent(schema, "", "  ")
		if err != nil {
			return nil, err
		}
		files[filepath.Join(dir, "values.schema.json")] = append(text, '\n')
	}
	return files, nil
}

// completeSchema returns a copy of schema in which objects reject unknown properties and require those that have a default.
func completeSchema(schema, defaults object) object {
	schema = maps.Clone(schema)
	delete(schema, "optional")
	if items, ok := schema["items"].(object); ok {
		schema["items"] = completeSchema(items, nil)
	}
	properties, ok := schema["properties"].(object)
	if !ok {
		return schema
	}
	completed := object{}
	var required []string
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		property := properties[name].(object)
		inner, _ := defaults[name].(object)
		completed[name] = completeSchema(property, inner)
		if !isEmpty(defaults[name]) && property["optional"] == nil {
			required = append(required, name)
		}
	}
	schema["type"], schema["properties"], schema["additionalProperties"] = "object", completed, false
	if required != nil {
		schema["required"] = required
	}
	return schema
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case object:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || value == ""
}

// loadPolicyDefinitions returns the policy schema's own definitions, and that schema itself as "policy".
func loadPolicyDefinitions(root string) (object, error) {
	policy, err := readDocument(filepath.Join(root, "schema", "policy.schema.json"))
	if err != nil {
		return nil, err
	}
	definitions := policy["definitions"].(object)
	delete(policy, "definitions")
	delete(policy, "$schema")
	definitions["policy"] = policy
	return definitions, nil
}

func readDocument(path string) (object, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var document object
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return document, nil
}
