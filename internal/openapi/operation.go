package openapi

import (
	"net/url"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/policy"
)

// operation is one method on one path.
type operation struct {
	method, id string
	// paths has the full path under each server.
	paths      []template
	parameters []parameter
	mediaTypes []mediaType
	// body has a schema for each media type, and is empty if there is no request body.
	body           shape
	isBodyRequired bool
	// credentialHeader is a header that every caller sends, or "". isAnonymous is set if a caller may send no credential.
	credentialHeader string
	isAnonymous      bool
	// defect is the error of a reference to the operation, to a parameter or to the body.
	defect error

	// rpc is nil unless the operation is from a descriptor set. skipReason says why it needs no route.
	rpc        protoreflect.MethodDescriptor
	skipReason string
}

type parameter struct {
	in, name   string
	isRequired bool
	shape      shape
}

func (o *operation) findParameter(in, name string) *parameter {
	for i, p := range o.parameters {
		if p.in == in && (p.name == name || in == "header" && strings.EqualFold(p.name, name)) {
			return &o.parameters[i]
		}
	}
	return nil
}

// mediaType is one representation of a request body. name is in lower case, and schema may be nil.
type mediaType struct {
	name   string
	schema *schema
}

func (m mediaType) isJWT() bool {
	return m.name == "application/jwt" || strings.HasSuffix(m.name, "+jwt")
}

// isUpload reports whether the body or one of its members is a file.
func (m mediaType) isUpload() bool {
	major, _, _ := strings.Cut(m.name, "/")
	return slices.Contains([]string{"multipart", "image", "audio", "video"}, major) || m.name == "application/octet-stream" ||
		slices.ContainsFunc(shape{}.with(m.schema), func(s *schema) bool { return s.format == "binary" })
}

// isOpaque reports whether pointers do not apply to the body under format.
func (m mediaType) isOpaque(format canon.BodyFormat) bool {
	if format != canon.AutoFormat {
		return format == canon.BytesFormat || format == canon.IgnoreFormat
	}
	return !strings.HasSuffix(m.name, "+json") && !strings.HasPrefix(m.name, "multipart/") &&
		!slices.Contains([]string{"application/json", "application/x-www-form-urlencoded", grpcMediaType, "application/*", "*/*"}, m.name)
}

func (o *operation) listOpaqueMediaTypes(format canon.BodyFormat) (names []string) {
	for _, m := range o.mediaTypes {
		if m.isOpaque(format) {
			names = append(names, m.name)
		}
	}
	return names
}

func sortOperations(operations []*operation) {
	slices.SortFunc(operations, func(a, b *operation) int { return strings.Compare(a.String(), b.String()) })
}

// template is a path's segments, decoded. One with a brace holds a parameter.
type template []string

// parseTemplate cleans a path as the filter cleans a request's.
func parseTemplate(path string) (t template) {
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	for segment := range strings.SplitSeq(path, "/") {
		segment, _, _ = strings.Cut(segment, ";")
		if decoded, err := url.PathUnescape(segment); err == nil {
			segment = decoded
		}
		if segment == ".." {
			t = t[:max(len(t)-1, 0)]
		} else if segment != "" && segment != "." {
			t = append(t, segment)
		}
	}
	return t
}

func (t template) String() string { return "/" + strings.Join(t, "/") }

func isParameter(segment string) bool { return strings.Contains(segment, "{") }

func (o *operation) String() string { return o.method + " " + o.paths[0].String() }

func (o *operation) needsRoute() bool {
	return o.skipReason == "" && (o.method == "POST" || o.method == "PUT" || o.method == "PATCH" || o.method == "DELETE")
}

// isRoutedTo reports whether route, and not a more specific one, handles the requests of o.
func (o *operation) isRoutedTo(set *policy.Set, route *policy.Route) bool {
	host := ""
	if hosts := set.Hosts(route); len(hosts) > 0 {
		host = hosts[0]
	}
	return slices.ContainsFunc(o.paths, func(path template) bool {
		return set.Match(o.method, host, (&url.URL{Path: path.String()}).EscapedPath()) == route
	})
}

// matchLevel is the extent to which a pattern matches an operation.
type matchLevel int

const (
	noMatch matchLevel = iota
	// partialMatch: the pattern has a literal where the operation has a parameter.
	partialMatch
	completeMatch
)

func (o *operation) match(p *policy.Pattern) (best matchLevel) {
	if p.Method != "" && p.Method != o.method {
		return noMatch
	}
	for _, path := range o.paths {
		best = max(best, path.match(p))
	}
	return best
}

func (t template) match(p *policy.Pattern) matchLevel {
	if len(t) < len(p.Segments) || len(t) > len(p.Segments) && !p.Open {
		return noMatch
	}
	result := completeMatch
	for i, segment := range p.Segments {
		switch {
		case segment == policy.Wildcard || segment == t[i]:
		case isParameter(t[i]):
			result = partialMatch
		default:
			return noMatch
		}
	}
	return result
}
