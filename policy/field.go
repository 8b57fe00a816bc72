package policy

import "github.com/idemgate/idemgate/internal/strict"

// field defines one field of a mapping that is read into a T. The loader and JSONSchema
// use the same tables of fields, so a new field is one row.
type field[T any] struct {
	name, description string
	// defaultJSON is the default value, if there is one. builtInSettings reads it for route settings.
	defaultJSON string
	// schema holds the members of the field's JSON Schema, without the enclosing braces.
	schema string
	// missingHint marks a required field, and ends the error for its absence.
	missingHint string
	// readsNull makes an explicit null reach read, instead of counting as absent.
	readsNull bool
	read      func(target *T, value strict.Value)
}

// readFields reads the mapping value into target, in the order of fields, and reports unknown and missing fields.
func readFields[T any](target *T, value strict.Value, fields []field[T]) strict.Object {
	names := make([]string, len(fields))
	for i := range fields {
		names[i] = fields[i].name
	}
	object := value.Object(names...)
	for _, f := range fields {
		if member := object.Get(f.name); member.Present() || f.readsNull && member.IsNull() {
			f.read(target, member)
		} else if f.missingHint != "" {
			object.Require(f.name, f.missingHint)
		}
	}
	return object
}
