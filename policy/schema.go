package policy

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"strings"
)

// Schema fragments for field.schema.
const (
	durationPattern = `0|[0-9]{1,4}d([0-9]+(\\.[0-9]+)?(h|ms|m|s))*|([0-9]+(\\.[0-9]+)?(h|ms|m|s))+`

	booleanSchema        = `"type": ["boolean", "null"]`
	durationSchema       = `"type": ["string", "null"], "pattern": "^(` + durationPattern + `)$"`
	durationOrZeroSchema = `"type": ["string", "integer", "null"], "pattern": "^(` + durationPattern + `)$", "minimum": 0, "maximum": 0`
	durationOrOffSchema  = `"if": {"type": "string"}, "then": {"pattern": "^(off|` + durationPattern + `)$"}, "else": {"enum": [0, false, null]}`
	sizeSchema           = `"type": ["string", "integer", "null"], "pattern": "^([0-9]+|[0-9]+(\\.[0-9]+)? ?([KMG]i|[kKMG]))B?$", "minimum": 1, "maximum": 268435456`
	statusListSchema     = `"type": ["array", "null"], "items": {"$ref": "#/definitions/status"}`
	keyFromSchema        = `"if": {"type": "array"}, "then": {"minItems": 1, "maxItems": 8, "uniqueItems": true, "items": {"type": ["object", "string"], "allOf": [{"$ref": "#/definitions/keySource"}]}},
		"else": {"type": ["object", "string", "null"], "allOf": [{"$ref": "#/definitions/keySource"}]}`
	correlateSchema = `"type": ["object", "null"], "maxProperties": 8, "propertyNames": {"pattern": "` + referenceNamePattern + `"},
		"additionalProperties": {"type": ["object", "null"], "allOf": [{"$ref": "#/definitions/valueSource"}]}`
	scopeSchema = `"type": ["string", "array", "null"], "pattern": "^shared$", "minItems": 1, "maxItems": 16, "uniqueItems": true,
		"items": {"type": ["string", "object"], "minProperties": 1, "maxProperties": 1, "additionalProperties": false,
		"properties": {"header": {"allOf": [{"$ref": "#/definitions/headerName"}], "not": {"enum": ["authorization", "Authorization", "cookie", "Cookie"]}},
			"body": {"$ref": "#/definitions/pointer"}, "credential": {"$ref": "#/definitions/headerName"}}, "pattern": "^(peer|host|path)$"}`
)

// scalarDefinitions holds the definitions that the fragments refer to.
var scalarDefinitions = map[string]string{
	"pointer":    `"description": "A JSON pointer, such as /items/*/sku.", "type": "string", "pattern": "^(/([^/~]|~[01])*)+$"`,
	"headerName": `"type": "string", "pattern": "` + headerSyntax.String() + `"`,
	"status":     `"type": ["integer", "string"], "minimum": 300, "maximum": 599, "pattern": "^([345][0-9][0-9]|[45][xX][xX]|` + strings.Join(grpcStatusNames[1:], "|") + `)$"`,
	"keySource":  `"pattern": "^fingerprint$", "allOf": [{"$ref": "#/definitions/valueSource"}]`,
	"valueSource": `"minProperties": 1, "maxProperties": 1, "additionalProperties": false, "properties": {
		"header": {"allOf": [{"$ref": "#/definitions/headerName"}], "not": {"enum": ["authorization", "Authorization", "cookie", "Cookie"]}}, "body": {"$ref": "#/definitions/pointer"},
		"query": {"type": "string", "minLength": 1}, "path": {"type": "string", "pattern": "` + wildcardNameSyntax.String() + `"}}`,
}

func enumSchema(choices ...string) string {
	return `"enum": ["` + strings.Join(choices, `", "`) + `", null]`
}

// objectSchema is the JSON Schema of a mapping with a fixed set of fields.
type objectSchema struct {
	Dialect              string                    `json:"$schema,omitempty"`
	Title                string                    `json:"title,omitempty"`
	Description          string                    `json:"description,omitempty"`
	Type                 []string                  `json:"type,omitempty"`
	Required             []string                  `json:"required,omitempty"`
	AdditionalProperties bool                      `json:"additionalProperties"`
	Properties           map[string]jsontext.Value `json:"properties"`
	Definitions          map[string]jsontext.Value `json:"definitions,omitempty"`
}

func newObjectSchema[T any](fields []field[T], types ...string) objectSchema {
	schema := objectSchema{Type: types, Properties: map[string]jsontext.Value{}}
	for _, f := range fields {
		members := f.schema
		if f.defaultJSON != "" {
			members = `"default": ` + f.defaultJSON + ", " + members
		}
		schema.Properties[f.name] = fmt.Appendf(nil, `{"description": %q, %s}`, f.description, members)
		if f.missingHint != "" {
			schema.Required = append(schema.Required, f.name)
		}
	}
	return schema
}

// JSONSchema generates the JSON Schema of a policy from the loader's field tables.
func JSONSchema() ([]byte, error) {
	root := newObjectSchema(documentFields, "object")
	root.Dialect, root.Title = "http://json-schema.org/draft-07/schema#", "idemgate policy"
	root.Description = "The routes of one service, and how each is guarded. A null value counts as not stated. " +
		"`idemgate check` also finds errors that a schema cannot, such as conflicting routes."
	root.Definitions = map[string]jsontext.Value{}
	for name, members := range scalarDefinitions {
		root.Definitions[name] = jsontext.Value("{" + members + "}")
	}
	// Each setting is defined once, and referenced from defaults and from a route.
	defaults, route := newObjectSchema(settingFields), newObjectSchema(routeFields, "object", "null")
	for name, definition := range defaults.Properties {
		reference := fmt.Appendf(nil, `{"$ref": "#/definitions/%s"}`, name)
		root.Definitions[name], defaults.Properties[name], route.Properties[name] = definition, reference, reference
	}
	for name, schema := range map[string]objectSchema{"defaults": defaults, "route": route, "map": newObjectSchema(mapFields), "resolverEndpoint": newObjectSchema(resolverFields)} {
		var err error
		if root.Definitions[name], err = json.Marshal(schema, json.Deterministic(true)); err != nil {
			return nil, err
		}
	}
	text, err := json.Marshal(root, json.Deterministic(true), jsontext.WithIndent("  "))
	return append(text, '\n'), err
}
