package policy

import (
	"slices"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
)

// warnings lists the valid but probably unintended settings. An inherited setting is listed once.
func (d *document) warnings() (warnings []*Error) {
	if len(d.entries) == 0 {
		return []*Error{d.position.Errorf("policy %s has no routes, so it guards nothing", d.name)}
	}
	seen := map[Error]bool{}
	warn := func(position strict.Position, format string, args ...any) {
		if warning := position.Errorf(format, args...); !seen[*warning] {
			seen[*warning] = true
			warnings = append(warnings, warning)
		}
	}
	if d.descriptors != nil && !slices.ContainsFunc(d.entries, func(e *entry) bool { return e.pattern.findService(d.descriptors) != nil }) {
		warn(d.position, "no route matches a service of the descriptor set; a method's pattern is POST /package.Service/Method")
	}
	for _, e := range d.entries {
		if e.Mode == Off {
			continue
		}
		if len(e.Scope) == 0 && len(e.Credentials) > 0 {
			warn(e.positions.scope, "a credential alone leaves all callers in one key space, which suits only random keys; add a header that names the caller")
		}
		if e.Method == "" {
			warn(e.positions.match, "has no method, so it matches GET and OPTIONS too")
		}
		if e.Relay && e.Timeout > e.Retention {
			warn(e.positions.match, "the retention of %s is shorter than an attempt may take (timeout: %s)",
				strict.FormatDuration(e.Retention), strict.FormatDuration(e.Timeout))
		}
		if e.RPC == nil && e.pattern.findService(d.descriptors) != nil {
			warn(e.positions.match, "does not name one method, so its messages are compared as bytes; add a route for each method")
		}
		if e.BodyFormat == canon.IgnoreFormat && e.HasKeySource(FingerprintSource) {
			warn(e.positions.keyFrom, "the key is the fingerprint and bodyFormat is ignore, so requests that differ only in their bodies are executed once")
		}
		if e.Candidate.Map == nil || e.Fingerprint.Map == nil {
			continue
		}
		if slices.Equal(e.Candidate.Map.Encoded(), e.Fingerprint.Map.Encoded()) {
			warn(e.positions.match, "the candidate is the same map as the fingerprint, so their results cannot differ")
		} else if e.Candidate.Label == e.Fingerprint.Label {
			warn(e.positions.match, "the candidate and the fingerprint differ but share the version %s", e.Candidate.Label)
		}
	}
	return warnings
}
