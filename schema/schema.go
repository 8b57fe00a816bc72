// Package schema holds the JSON Schema of a policy, for editors and Helm. It is generated from the loader's field tables.
package schema

//go:generate go run ./internal/generate

import _ "embed" // for Policy

// Policy is the schema, in draft-07 with local references only.
//
//go:embed policy.schema.json
var Policy []byte
