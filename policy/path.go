package policy

import (
	"github.com/idemgate/idemgate/canon/urlpath"
)

// requestPath is a request's path, split for matching. The segments are percent-encoded substrings of the target.
type requestPath struct {
	// segments holds the first maxSegments of length segments; no pattern is longer.
	segments [maxSegments]string
	length   int
	// trailingSlash selects the routes that match the path with a slash appended.
	trailingSlash bool
	// ignoreCase makes literal segments match in any letter case.
	ignoreCase bool
}

func (p *requestPath) parse(target string, splitEncodedSlash bool) {
	p.length = urlpath.Split(p.segments[:], target, splitEncodedSlash)
}

// matchesPath reports whether p matches the path of target in any letter case.
func (p *Pattern) matchesPath(target string, splitEncodedSlash bool) bool {
	var path requestPath
	path.parse(target, splitEncodedSlash)
	if path.length < len(p.Segments) || path.length > len(p.Segments) && !p.Open {
		return false
	}
	for i, literal := range p.Segments {
		if literal != Wildcard && !urlpath.MatchesLiteral(path.segments[i], literal) {
			return false
		}
	}
	return true
}

// CleanPath returns the path of a request that matches the route, as the fingerprint and
// scope: [path] use it. Literal segments have the pattern's letter case, and wildcard values keep
// the request's. For a clean path it returns a substring of target and does not allocate.
func (r *Route) CleanPath(target string) string {
	splitEncodedSlash := urlpath.HasEncodedSlash(target) && !r.pattern.matchesPath(target, false) && r.pattern.matchesPath(target, true)
	return urlpath.Clean(target, r.pattern.Segments, splitEncodedSlash)
}
