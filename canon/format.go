package canon

import (
	"fmt"
	"slices"
)

// BodyFormat selects the parser for a body.
type BodyFormat uint8

// The body formats.
const (
	// AutoFormat selects the parser by Content-Type.
	AutoFormat BodyFormat = iota
	JSONFormat
	// JWTFormat is the claims of a JSON Web Token. The signature is not verified.
	JWTFormat
	BytesFormat
	// IgnoreFormat treats every body as empty.
	IgnoreFormat
)

// BodyFormats returns the names of the formats, indexed by BodyFormat.
func BodyFormats() []string { return []string{"auto", "json", "jwt", "bytes", "ignore"} }

// ParseBodyFormat returns the format with the given name, or AutoFormat and false.
func ParseBodyFormat(name string) (BodyFormat, bool) {
	index := slices.Index(BodyFormats(), name)
	return BodyFormat(max(index, 0)), index >= 0
}

// String returns the format's name in a policy.
func (f BodyFormat) String() string { return BodyFormats()[f] }

// UnmarshalText reads the format's name in a policy.
func (f *BodyFormat) UnmarshalText(name []byte) error {
	var known bool
	if *f, known = ParseBodyFormat(string(name)); !known {
		return fmt.Errorf("unknown body format %q", name)
	}
	return nil
}
