package filter

import (
	"cmp"
	"slices"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// caller is who sent a request, and under which key.
type caller struct {
	key string
	// keySource is the first source that had the key. It is nil if the key is the fingerprint.
	keySource *policy.Source
	// format1Key is set if the header is a list that release 0.1.0 read as one key.
	format1Key string
	// unkeyed is set for a request that has no key and needs none.
	unkeyed bool
	// scope has a field for each of the route's sources. scopeArray backs the usual few.
	scope       httpmsg.Headers
	scopeArray  [2]httpmsg.Field
	credentials httpmsg.Headers
	// references has the value, or "", of each of the route's references.
	references []string
	// scopeProblem is set if a source is missing. It becomes problem if the request has a key.
	scopeProblem *problem
	// problem is the first reason to reject the request.
	problem *problem
	// identity is zero until the key and the whole scope are known.
	identity store.Identity
}

func (c *caller) isIdentified() bool { return c.identity.ID != store.ID{} }

// setProblem keeps the first reason to reject the request. A request without a key is never rejected.
func (c *caller) setProblem(p *problem) {
	if c.problem == nil && !c.unkeyed {
		c.problem = p
	}
}

func hasSource(sources []policy.Source, kind policy.SourceKind) bool {
	return slices.ContainsFunc(sources, func(source policy.Source) bool { return source.Kind == kind })
}

func needsBodyToIdentify(route *policy.Route) bool {
	return route.HasKeySource(policy.BodySource) || route.HasKeySource(policy.FingerprintSource) || hasSource(route.Scope, policy.BodySource)
}

// readHead reads the parts of the key, the scope and the references that are not in the body.
func (c *caller) readHead(route *policy.Route, head *RequestHead) {
	c.readHeadKeys(route, head)
	c.readHeadReferences(route, head)
	c.scope = c.scopeArray[:0]
	for _, source := range route.Scope {
		field := httpmsg.Field{Name: source.Name}
		if source.Kind != policy.BodySource {
			value, count := readHeadSource(route, head, source)
			field.Value = c.checkScopeValue(source, value, count)
		}
		c.scope = append(c.scope, field)
	}
	for _, name := range route.Credentials {
		value, count := head.Headers.Find(name)
		value = c.checkScopeValue(policy.Source{Kind: policy.HeaderSource, Header: name}, value, count)
		c.credentials = append(c.credentials, httpmsg.Field{Name: name, Value: value})
	}
}

func readHeadSource(route *policy.Route, head *RequestHead, source policy.Source) (value string, count int) {
	switch source.Kind {
	case policy.PeerSource:
		return head.Peer, 1
	case policy.HostSource:
		return policy.CleanHost(head.Authority), 1
	case policy.PathSource:
		return route.CleanPath(head.Target), 1
	}
	return head.Headers.Find(source.Header)
}

// listBodyPointers returns the pointers of the route's key, scope and references, in that order.
func listBodyPointers(route *policy.Route) (pointers []*canon.Pointer) {
	add := func(sources ...policy.Source) {
		for i := range sources {
			if sources[i].Kind == policy.BodySource {
				pointers = append(pointers, sources[i].Pointer)
			}
		}
	}
	add(route.KeyFrom...)
	add(route.Scope...)
	for i := range route.Correlate {
		add(route.Correlate[i].Source)
	}
	return pointers
}

// readBody reads the parts of the key, the scope and the references that are in the body.
func (c *caller) readBody(route *policy.Route, request canon.Request) {
	pointers := listBodyPointers(route)
	if len(pointers) == 0 {
		return
	}
	found, err := route.Fingerprint.Map.Lookup(request, pointers)
	if err != nil {
		// A body without fields, such as a file, is acceptable if the head identifies the request.
		if hasSource(route.Scope, policy.BodySource) || route.HasKeySource(policy.BodySource) && c.keySource == nil {
			c.scopeProblem = newBodyProblem(route, err)
			c.setProblem(c.scopeProblem)
		}
		return
	}
	if route.HasKeySource(policy.BodySource) {
		for i := range route.KeyFrom {
			if source := &route.KeyFrom[i]; source.Kind == policy.BodySource {
				c.addBodyKey(route, source, found[0])
				found = found[1:]
			}
		}
		c.checkKeyPresence(route)
	}
	for i, source := range route.Scope {
		if source.Kind == policy.BodySource {
			c.scope[i].Value = c.checkScopeValue(source, found[0].Text, found[0].Count)
			found = found[1:]
		}
	}
	for i := range route.Correlate {
		if route.Correlate[i].Source.Kind == policy.BodySource {
			// A number is hashed as it was written, so that it equals a string with the same text.
			c.references[i], found = cmp.Or(found[0].Literal, found[0].Text), found[1:]
		}
	}
}

// checkScopeValue rejects a missing value, since all callers that omit it would share one key space.
func (c *caller) checkScopeValue(source policy.Source, value string, count int) string {
	if count == 1 && value != "" {
		return value
	}
	cause := "is absent or empty"
	if count > 1 {
		cause = "is repeated"
	}
	if c.scopeProblem == nil {
		c.scopeProblem = scopeMissing.withDetail(describeSource(source) + ", which names the caller, " + cause)
	}
	if c.key != "" {
		c.setProblem(c.scopeProblem)
	}
	return ""
}

// identify derives the record's identity, once all sources have been read.
func (c *caller) identify(namespace string, route *policy.Route, head *RequestHead) {
	switch {
	case c.key == "" || c.problem != nil:
	case c.scopeProblem != nil:
		c.setProblem(c.scopeProblem)
	default:
		c.identity = store.Identify(namespace, route.Policy, c.scope, c.key)
		for outerID := range head.Headers.Tokens(httpmsg.HeaderRecord) {
			if outerID == c.identity.ID.String() {
				c.setProblem(loopDetected.withDetail("this request already holds this record: the relay leads back to this filter, " +
					"or two filters in series share a namespace"))
			}
		}
	}
}

// format1Identity returns the identity that a format 1 record of this request has, if that differs:
// those records put the path into the scope without cleaning it, and did not split a list of keys.
func (c *caller) format1Identity(namespace string, route *policy.Route, target string) (identity store.Identity, differs bool) {
	scope, key := c.scope, cmp.Or(c.format1Key, c.key)
	for i, source := range route.Scope {
		if source.Kind != policy.PathSource {
			continue
		}
		if path := canon.Form1Path(target); path != c.scope[i].Value {
			scope, differs = slices.Clone(c.scope), true
			scope[i].Value = path
		}
	}
	if !differs && key == c.key {
		return store.Identity{}, false
	}
	return store.Identify(namespace, route.Policy, scope, key), true
}

// budgetCaller identifies the caller for fairness, by the sources that readHead has read. The
// path and the host are left out, since one caller can vary them freely.
func (c *caller) budgetCaller(namespace string, route *policy.Route) budget.Caller {
	id := budget.Caller(0).With(namespace).With(route.Policy)
	for i, source := range route.Scope {
		if source.Kind != policy.PathSource && source.Kind != policy.HostSource {
			id = id.With(c.scope[i].Value)
		}
	}
	for _, field := range c.credentials {
		id = id.With(field.Value)
	}
	return id
}

func describeSource(source policy.Source) string {
	switch source.Kind {
	case policy.HeaderSource:
		return "the header " + source.Header
	case policy.BodySource:
		return "the body's " + source.Pointer.String()
	case policy.QuerySource:
		return "the query parameter " + source.Parameter
	case policy.WildcardSource:
		return "the path segment {" + source.Parameter + "}"
	case policy.PeerSource:
		return "the client certificate's identity"
	}
	return "the " + source.Name
}
