package filter

import (
	"maps"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/store"
)

// FieldHashDigits is how many hex digits of Secret.HashField a span shows.
const FieldHashDigits = 16

// redactChanges returns the names of a mismatch without the client's member names, which may be personal data.
// A pointer keeps the leading segments that the map mentions, in the map's own text, and any others become a keyed hash.
// The other names are fixed, or are headers that a map lists.
func redactChanges(changed []string, fingerprintMap *canon.Map, secret *store.Secret) (redacted []string) {
	if len(changed) == 0 {
		return nil
	}
	options := fingerprintMap.Options()
	patterns := slices.Concat(options.Include, options.Exclude, slices.Sorted(maps.Keys(options.Normalize)))
	for _, name := range changed {
		if strings.HasPrefix(name, "/") {
			name = redactPointer(name, patterns, secret)
		}
		if !slices.Contains(redacted, name) {
			redacted = append(redacted, name)
		}
	}
	return redacted
}

func redactPointer(pointer string, patterns []string, secret *store.Secret) string {
	// The first segment of every pointer is empty.
	segments, longestPrefix := strings.Split(pointer, "/"), []string{""}
	for _, pattern := range patterns {
		prefix, length := strings.Split(pattern, "/"), 0
		for length < min(len(prefix), len(segments)) && (prefix[length] == segments[length] || prefix[length] == "*") {
			length++
		}
		if length > len(longestPrefix) {
			longestPrefix = prefix[:length]
		}
	}
	text := strings.Join(longestPrefix, "/")
	if len(longestPrefix) < len(segments) {
		text += "/#" + secret.HashField(pointer).String()[:FieldHashDigits]
	}
	return text
}
