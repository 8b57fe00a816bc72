package openapi

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/policy"
)

// route is a drafted route and the operations that it is for.
type route struct {
	name       string
	pattern    policy.Pattern
	operations []*operation
	// widened is set if the pattern matches more than its first operation's path.
	widened bool

	key        keySelection
	bodyFormat canon.BodyFormat
	// credential replaces the default scope, unless it is empty.
	credential string
	// notes and questions are comments. A route with a question stays in observe mode when the default changes.
	notes, questions []string
}

// routes drafts a route for each write operation. skipped holds the reason for each operation without one.
func (s *Spec) routes() (routes []*route, skipped []string) {
	for _, o := range s.operations {
		if o.skipReason != "" {
			skipped = append(skipped, strconv.Quote(o.String())+": "+o.skipReason)
		}
		if !o.needsRoute() {
			continue
		}
		r, err := findOrCreateRoute(o, routes)
		if err != nil {
			skipped = append(skipped, strconv.Quote(o.String())+": "+strconv.Quote(err.Error()))
			continue
		}
		if r.operations = append(r.operations, o); len(r.operations) == 1 {
			routes = append(routes, r)
		}
	}
	assignNames(routes)
	return routes, skipped
}

// findOrCreateRoute returns the route in routes that has the pattern of o, or else a new one. OpenAPI allows both
// /a/{x}/c and /a/b/{y}, which conflict in a policy, so the later one is widened until it contains the other.
func findOrCreateRoute(o *operation, routes []*route) (*route, error) {
	path := slices.Clone(o.paths[0])
	widened := slices.ContainsFunc(path, func(segment string) bool {
		return isParameter(segment) && (strings.LastIndexByte(segment, '{') != 0 || !strings.HasSuffix(segment, "}"))
	})
	for {
		pattern, err := policy.ParsePattern(o.method + " " + path.pattern())
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(routes, func(r *route) bool { return r.pattern.Conflicts(&pattern) })
		if i < 0 {
			return &route{pattern: pattern, widened: widened}, nil
		}
		other := routes[i]
		if slices.Equal(other.pattern.Segments, pattern.Segments) {
			return other, nil
		}
		for i, segment := range other.pattern.Segments {
			if segment == policy.Wildcard && !isParameter(path[i]) {
				path[i], widened = "{any}", true
			}
		}
	}
}

// pattern writes t in the syntax of match.
func (t template) pattern() string {
	if len(t) == 0 {
		return "/{$}"
	}
	var text strings.Builder
	used := map[string]bool{}
	for _, segment := range t {
		if !isParameter(segment) {
			literal := url.PathEscape(segment)
			if literal[0] == ':' {
				literal = "%3A" + literal[1:]
			}
			text.WriteString("/" + literal)
			continue
		}
		_, name, _ := strings.Cut(segment, "{")
		name, _, _ = strings.Cut(name, "}")
		name = strings.Trim(notAlphanumeric.ReplaceAllString(name, "_"), "_")
		if name == "" || name[0] <= '9' {
			name = "id" + name
		}
		for used[name] {
			name += "_"
		}
		used[name] = true
		text.WriteString("/{" + name + "}")
	}
	return text.String()
}
