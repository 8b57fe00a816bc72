package openapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon"
)

// maxKeyLength is the filter's limit.
const maxKeyLength = 255

// addNote adds a comment to the route.
func (r *route) addNote(format string, args ...any) {
	r.notes = appendOnce(r.notes, fmt.Sprintf(format, args...))
}

// addQuestion adds a comment about something that may make the route fail or run twice if it is enforced.
func (r *route) addQuestion(format string, args ...any) {
	r.questions = appendOnce(r.questions, fmt.Sprintf(format, args...))
}

func appendOnce(list []string, item string) []string {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// selectBodyFormat sets the format for a body whose only media type would be hashed as bytes, although it has members.
func (r *route) selectBodyFormat() {
	all := func(matches func(o *operation, m mediaType) bool) bool {
		return !slices.ContainsFunc(r.operations, func(o *operation) bool {
			return len(o.mediaTypes) == 0 || slices.ContainsFunc(o.mediaTypes, func(m mediaType) bool { return !matches(o, m) })
		})
	}
	switch {
	case all(func(_ *operation, m mediaType) bool { return m.isJWT() }):
		r.bodyFormat = canon.JWTFormat
		r.addQuestion("If clients sign each attempt anew, exclude the claims that change, or their retries get 422.")
	case all(func(_ *operation, m mediaType) bool {
		return m.name == "text/plain" && len(shape{}.with(m.schema).names()) > 0
	}):
		r.bodyFormat = canon.JSONFormat
	}
}

// checkBodies adds questions about the bodies that the route may not handle.
func (r *route) checkBodies() {
	for _, o := range r.operations {
		if o.defect != nil || o.body.findDefect() != nil {
			r.addQuestion("A reference in this operation cannot be resolved, so its key may be missing here.")
		}
		if slices.ContainsFunc(o.mediaTypes, mediaType.isUpload) {
			r.addQuestion("This accepts files. Set maxRequestBytes to the largest upload, since a larger keyed request gets 413.")
		}
		if r.bodyFormat != canon.JWTFormat && slices.ContainsFunc(o.mediaTypes, mediaType.isJWT) {
			r.addQuestion("A signed body is compared byte for byte, so a retry that is signed anew gets 422. See bodyFormat.")
		}
	}
}

// selectKey sets the key settings on which all operations of r agree.
func (r *route) selectKey(finder *fieldFinder) {
	r.key = r.operations[0].selectKey(r, finder)
	for _, o := range r.operations[1:] {
		other := o.selectKey(r, finder)
		if !slices.EqualFunc(r.key.sources, other.sources, func(a, b keySource) bool { return a.policyName() == b.policyName() }) {
			r.addQuestion("These operations do not all declare the same key. List in keyFrom each source that their clients use.")
			if len(r.key.sources) == 0 {
				r.key.sources = other.sources
			}
			other.isRequired = false
		}
		r.key.isRequired = r.key.isRequired && other.isRequired
	}
	// A widened pattern may match requests that the description lacks.
	r.key.isRequired = r.key.isRequired && !r.widened
}

// selectScope sets the route's own credential, if the default scope would reject some of its requests.
func (r *route) selectScope(defaultCredential string) {
	header := r.operations[0].credentialHeader
	isUniform := !slices.ContainsFunc(r.operations, func(o *operation) bool { return o.credentialHeader != header })
	switch {
	case slices.ContainsFunc(r.operations, func(o *operation) bool { return o.isAnonymous }):
		r.addQuestion("This needs no credential, and a keyed request without the scope gets 400. Use scope: shared only if keys are random.")
	case defaultCredential == "" || isUniform && header == defaultCredential:
	case isUniform && header != "":
		r.credential = header
	default:
		r.addQuestion("Not every caller sends the header %s here. Set a scope that all of them have.", defaultCredential)
	}
}

// listVolatileFields returns the pointers and query parameters that may differ between attempts, except the key.
func (r *route) listVolatileFields(finder *fieldFinder) (pointers, query []string) {
	if r.bodyFormat == canon.JWTFormat {
		pointers = []string{"/exp", "/iat", "/jti", "/nbf"}
	}
	for _, o := range r.operations {
		if len(o.listOpaqueMediaTypes(r.bodyFormat)) < len(o.mediaTypes) {
			pointers = append(pointers, finder.find(o.body)...)
		}
		for _, p := range o.parameters {
			if p.in == "query" && isVolatile(p.name, p.shape) {
				query = append(query, p.name)
			}
		}
	}
	for _, source := range r.key.sources {
		isKey := func(name string) bool { return name == source.name }
		pointers, query = slices.DeleteFunc(pointers, isKey), slices.DeleteFunc(query, isKey)
	}
	return pointers, query
}

// findCommonCredential returns the header in which the most routes' callers authenticate, or "".
func findCommonCredential(routes []*route) (common string) {
	counts := map[string]int{}
	for _, r := range routes {
		if o := r.operations[0]; !o.isAnonymous {
			if counts[o.credentialHeader]++; counts[o.credentialHeader] > counts[common] {
				common = o.credentialHeader
			}
		}
	}
	return common
}

// findCommonKeyHeader returns the one key header that routes use, or else the standard one.
func findCommonKeyHeader(routes []*route) keySource {
	common := keySource{}
	for _, r := range routes {
		for _, source := range r.key.sources {
			if source.in != "header" {
				continue
			}
			if common.name != "" && !strings.EqualFold(common.name, source.name) {
				return standardKey
			}
			common = source
		}
	}
	if common.name == "" {
		return standardKey
	}
	return common
}

var standardKey = keySource{in: "header", name: "Idempotency-Key"}
