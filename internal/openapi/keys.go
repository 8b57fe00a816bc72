package openapi

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
)

// These expressions match names in kebab case.
var (
	keyName = regexp.MustCompile(`^([a-z0-9]+-)*(idempoten(cy|ce|t)-?(key|token|id)|idempoten(cy|ce))$`)
	// vendorKeyHeader matches the key headers whose names do not mention idempotency.
	vendorKeyHeader = regexp.MustCompile(`^(pay-?pal-request-id|repeatability-request-id|x-amzn?-client-token|x-line-retry-key)$`)
	// ambiguousKeyName is a key in some APIs, and in others a trace id, a session token or a resource's id.
	ambiguousKeyName = regexp.MustCompile(`(^|-)(request-?(id|token|key)|client-?token|(dedup(e|lication)?|retry|unique)-(key|id|token))$`)
	identifierName   = regexp.MustCompile(`(^|-)(id|key|token|reference)$`)

	keyDescription = regexp.MustCompile(`(?i)idempoten|de-?duplicat|duplicate (request|submission|payment|payout|transaction|charge)s\b`)
	headerName     = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)
)

// keySource is an item of keyFrom.
type keySource struct {
	// in is "header", "query" or "body". name is a pointer for the body.
	in, name   string
	isRequired bool
	shape      shape
}

func (k keySource) String() string { return fmt.Sprintf("{%s: %s}", k.in, formatScalar(k.name)) }

// policyName returns the Name of the equivalent policy.Source.
func (k keySource) policyName() string {
	if k.in == "header" {
		return "header:" + strings.ToLower(k.name)
	}
	return k.in + ":" + k.name
}

// usesKeySource reports whether route reads source. A protobuf field may have its JSON name there.
func (o *operation) usesKeySource(route *policy.Route, source keySource) bool {
	return slices.ContainsFunc(route.KeyFrom, func(s policy.Source) bool {
		return s.Name == source.policyName() || o.rpc != nil && toKebabCase(s.Name) == toKebabCase(source.policyName())
	})
}

func formatKeySources(sources []keySource) string {
	var items []string
	for _, source := range sources {
		items = append(items, source.String())
	}
	if len(items) == 1 {
		return items[0]
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// canHoldKey reports whether a request may have a string or an integer there.
func (s shape) canHoldKey() bool {
	return !s.isReadOnly() && len(s.names())+len(s.elements()) == 0 && (!s.isTyped() || s.hasType("string") || s.hasType("integer"))
}

func (s shape) isDescribedAsKey() bool {
	return slices.ContainsFunc(s, func(s *schema) bool { return keyDescription.MatchString(s.description) })
}

// listKeySources returns the parameters and top-level members that are certainly an idempotency key, headers first.
func (o *operation) listKeySources() (sources []keySource) {
	isKey := func(name string, s shape) bool {
		name = toKebabCase(name)
		return s.canHoldKey() && (keyName.MatchString(name) || ambiguousKeyName.MatchString(name) && s.isDescribedAsKey())
	}
	for _, in := range []string{"header", "query"} {
		for _, p := range o.parameters {
			// Envoy may replace X-Request-Id on each attempt.
			if p.in == in && headerName.MatchString(p.name) && !strings.EqualFold(p.name, "X-Request-Id") &&
				(isKey(p.name, p.shape) || in == "header" && vendorKeyHeader.MatchString(toKebabCase(p.name))) {
				sources = append(sources, keySource{in, p.name, p.isRequired, p.shape})
			}
		}
	}
	for _, name := range o.body.names() {
		member := o.body.member(name)
		// AIP-155 defines request_id. In a method such as ApproveRequest, it is more likely a resource's id.
		isStandard := o.rpc != nil && name == "request_id" && member.hasType("string") && !strings.Contains(o.id, "Request")
		if isStandard || isKey(name, member) {
			sources = append(sources, keySource{"body", "/" + escapeToken.Replace(name), o.requiresMember(name), member})
		}
	}
	return sources
}

// requiresMember reports whether every valid request has a value for the member name.
func (o *operation) requiresMember(name string) bool {
	return o.isBodyRequired && !slices.ContainsFunc(o.body.member(name), func(s *schema) bool { return s.isNullable }) &&
		!slices.ContainsFunc(o.mediaTypes, func(m mediaType) bool { return m.schema == nil || !m.schema.requires(name, map[*schema]bool{}) })
}

// isPossibleKey reports whether a member of a body, at any depth, may be an idempotency key.
func isPossibleKey(name string, s shape) bool {
	name = toKebabCase(name)
	return s.canHoldKey() && (keyName.MatchString(name) || identifierName.MatchString(name) && s.isDescribedAsKey())
}

// listPossibleKeys returns what may be the key of an operation that has no certain one.
func (o *operation) listPossibleKeys(finder *fieldFinder) (sources []keySource) {
	for _, p := range o.parameters {
		name := toKebabCase(p.name)
		isAmbiguous := ambiguousKeyName.MatchString(name) && name != "x-request-id"
		if (p.in == "header" || p.in == "query") && (isAmbiguous || isPossibleKey(p.name, p.shape)) {
			sources = append(sources, keySource{in: p.in, name: p.name})
		}
	}
	pointers := finder.find(o.body)
	for _, name := range o.body.names() {
		if pointer := "/" + escapeToken.Replace(name); ambiguousKeyName.MatchString(toKebabCase(name)) && o.body.member(name).canHoldKey() && !slices.Contains(pointers, pointer) {
			pointers = append(pointers, pointer)
		}
	}
	for _, pointer := range pointers {
		sources = append(sources, keySource{in: "body", name: pointer})
	}
	return sources
}

// keySelection is the key settings for an operation or a route.
type keySelection struct {
	sources    []keySource
	isRequired bool
}

// selectKey returns the key settings that no valid request of o violates. It adds to r what it cannot decide.
func (o *operation) selectKey(r *route, finder *fieldFinder) keySelection {
	sources := o.listKeySources()
	if len(sources) == 0 {
		if possible := o.listPossibleKeys(finder); len(possible) > 0 {
			r.addQuestion("The key may be %s. If one such value identifies the whole request, set keyFrom to it.", formatKeySources(possible))
		}
		return keySelection{}
	}
	if opaque := o.listOpaqueMediaTypes(r.bodyFormat); len(opaque) > 0 && sources[0].in == "body" {
		r.addQuestion("The key %s cannot be read from a body of type %s. Clients must send it in a header.", strict.Quote(sources[0].name), List(opaque))
		return keySelection{}
	}
	// Two sources with different values get 400, so only headers, which are usually aliases, are listed together.
	requiredIndex := slices.IndexFunc(sources, func(s keySource) bool {
		return s.isRequired && (s.in != "body" || len(o.listOpaqueMediaTypes(r.bodyFormat)) == 0)
	})
	switch {
	case requiredIndex >= 0:
		sources = sources[requiredIndex:][:1]
	case len(sources) > 1 && (sources[len(sources)-1].in != "header" || len(sources) > maxListed):
		r.addQuestion("Clients may send any of %s. List them all in keyFrom if no request has two different values.", formatKeySources(sources))
		sources = sources[:1]
	}
	if slices.ContainsFunc(sources[0].shape, func(s *schema) bool { return s.maxLength > maxKeyLength }) {
		r.addNote("The description allows longer keys than idemgate's limit of %d characters.", maxKeyLength)
	}
	return keySelection{sources, requiredIndex >= 0}
}
