package openapi

import (
	"slices"
	"strconv"
	"strings"
)

var methods = []string{"delete", "get", "head", "options", "patch", "post", "put", "query", "trace"}

// reader converts an OpenAPI document to operations.
type reader struct {
	*resolver
	root     node
	basePath string
	// schemas holds the targets of references, so that recursive and shared schemas are converted once.
	schemas map[string]*schema
}

func (r *reader) readOperations() (operations []*operation) {
	// An error is recorded as a defect, and leaves an empty node.
	paths, _ := r.resolve(r.root.get("paths"))
	var requirements []node
	for path, item := range paths.members() {
		if strings.HasPrefix(path, "x-") {
			continue
		}
		item, _ = r.resolve(item)
		for method, source := range item.members() {
			if !slices.Contains(methods, strings.ToLower(method)) {
				continue
			}
			o := &operation{method: strings.ToUpper(method)}
			source = r.resolvePart(o, source)
			r.readOperation(o, path, item, source)
			security := source.get("security")
			if security.value == nil {
				security = r.root.get("security")
			}
			operations, requirements = append(operations, o), append(requirements, security)
		}
	}
	// Many descriptions define security schemes and never apply them.
	isSecurityApplied := slices.ContainsFunc(requirements, func(n node) bool { return n.value != nil })
	for i, o := range operations {
		var alternatives [][]string
		for _, requirement := range requirements[i].items() {
			var names []string
			for name := range requirement.members() {
				names = append(names, name)
			}
			alternatives = append(alternatives, names)
		}
		if isSecurityApplied {
			o.isAnonymous = len(alternatives) == 0 || slices.ContainsFunc(alternatives, func(names []string) bool { return names == nil })
		} else {
			for name := range r.securitySchemes().members() {
				alternatives = append(alternatives, []string{name})
			}
		}
		o.credentialHeader = r.findCredentialHeader(alternatives)
	}
	return operations
}

// resolvePart resolves a part of o that may declare its key.
func (r *reader) resolvePart(o *operation, n node) node {
	n, err := r.resolve(n)
	if err != nil {
		o.defect = err
	}
	return n
}

func (r *reader) readOperation(o *operation, path string, item, source node) {
	o.id = source.get("operationId").text()
	servers := r.root.get("servers").items()
	for _, parent := range []node{item, source} {
		if own := parent.get("servers").items(); len(own) > 0 {
			servers = own
		}
	}
	bases := []string{r.basePath}
	if r.basePath == "" {
		bases = listBasePaths(servers)
	}
	for _, base := range bases {
		o.paths = append(o.paths, slices.Concat(parseTemplate(base), parseTemplate(path)))
	}

	// The operation's parameters come first, since they override the path's.
	for _, n := range slices.Concat(source.get("parameters").items(), item.get("parameters").items()) {
		n = r.resolvePart(o, n)
		p := parameter{in: strings.ToLower(n.get("in").text()), name: n.get("name").text(), isRequired: n.get("required").isTrue()}
		p.shape = shape{{description: n.get("description").text()}}.with(r.readSchema(n.get("schema")))
		if o.findParameter(p.in, p.name) == nil {
			o.parameters = append(o.parameters, p)
		}
	}

	body := r.resolvePart(o, source.get("requestBody"))
	o.isBodyRequired = body.get("required").isTrue()
	for name, media := range body.get("content").members() {
		name, _, _ = strings.Cut(strings.ToLower(name), ";")
		m := mediaType{name: strings.TrimSpace(name), schema: r.readSchema(media.get("schema"))}
		o.mediaTypes, o.body = append(o.mediaTypes, m), o.body.with(m.schema)
	}
	if body.value != nil && len(o.body) == 0 {
		o.body = anyShape
	}
}

// listBasePaths returns the distinct paths of servers: each with its variables' defaults, then with each other value in turn.
func listBasePaths(servers []node) (bases []string) {
	add := func(server node, name, value string) {
		address := strings.ReplaceAll(server.get("url").text(), "{"+name+"}", value)
		for name, variable := range server.get("variables").members() {
			address = strings.ReplaceAll(address, "{"+name+"}", variable.get("default").text())
		}
		if before, rest, found := strings.Cut(address, "//"); found && !strings.Contains(before, "/") {
			_, address, _ = strings.Cut(rest, "/")
		}
		if base := "/" + strings.Trim(address, "/"); !slices.Contains(bases, base) {
			bases = append(bases, base)
		}
	}
	for _, server := range servers {
		add(server, "", "")
		for name, variable := range server.get("variables").members() {
			for _, value := range variable.get("enum").items() {
				add(server, name, value.text())
			}
		}
	}
	if len(bases) == 0 {
		return []string{"/"}
	}
	return bases
}

func (r *reader) securitySchemes() node { return r.root.get("components").get("securitySchemes") }

// findCredentialHeader returns a header that each alternative requires, or "". An alternative is a list of security schemes.
func (r *reader) findCredentialHeader(alternatives [][]string) string {
	var common []string
	for i, names := range alternatives {
		var headers []string
		for _, name := range names {
			scheme, _ := r.resolve(r.securitySchemes().get(name))
			switch kind := scheme.get("type").text(); {
			case kind == "apiKey" && scheme.get("in").text() == "header":
				headers = append(headers, strings.ToLower(scheme.get("name").text()))
			case kind == "http" || kind == "oauth2" || kind == "openIdConnect":
				headers = append(headers, "authorization")
			}
		}
		common = slices.DeleteFunc(headers, func(name string) bool {
			return !headerName.MatchString(name) || i > 0 && !slices.Contains(common, name)
		})
	}
	if len(common) == 0 {
		return ""
	}
	return common[0]
}

// readSchema returns nil if n is absent or the schema false.
func (r *reader) readSchema(n node) *schema {
	if n.object() == nil && !n.isTrue() {
		return nil
	}
	s := &schema{}
	r.fillSchema(s, n)
	return s
}

func (r *reader) readSchemas(nodes ...node) (schemas []*schema) {
	for _, n := range nodes {
		if s := r.readSchema(n); s != nil {
			schemas = append(schemas, s)
		}
	}
	return schemas
}

func (r *reader) readSchemaMap(n node) map[string]*schema {
	if n.object() == nil {
		return nil
	}
	schemas := map[string]*schema{}
	for name, member := range n.members() {
		if s := r.readSchema(member); s != nil {
			schemas[name] = s
		}
	}
	return schemas
}

func (r *reader) fillSchema(s *schema, n node) {
	for _, kind := range append(n.get("type").items(), n.get("type")) {
		if name := kind.text(); name != "" {
			s.types = append(s.types, name)
		}
	}
	for _, name := range n.get("required").items() {
		s.required = append(s.required, name.text())
	}
	s.format, s.description = n.get("format").text(), n.get("description").text()
	s.maxLength, _ = strconv.ParseFloat(n.get("maxLength").text(), 64)
	s.isReadOnly, s.isNullable = n.get("readOnly").isTrue(), n.get("nullable").isTrue() || slices.Contains(s.types, "null")

	s.properties, s.patternProperties = r.readSchemaMap(n.get("properties")), r.readSchemaMap(n.get("patternProperties"))
	s.otherProperties = r.readSchemas(n.get("additionalProperties"), n.get("unevaluatedProperties"))
	s.isClosed = n.get("additionalProperties").text() == "false"
	s.elements = r.readSchemas(append(n.get("prefixItems").items(), n.get("items"), n.get("unevaluatedItems"))...)

	s.allOf = r.readSchemas(n.get("allOf").items()...)
	s.alternatives = r.readSchemas(slices.Concat(n.get("oneOf").items(), n.get("anyOf").items())...)
	s.conditional = r.readSchemas(n.get("then"), n.get("else"))
	for _, dependent := range n.get("dependentSchemas").members() {
		s.conditional = append(s.conditional, r.readSchemas(dependent)...)
	}
	if n.isReference() {
		s.allOf = append(s.allOf, r.readReferencedSchema(n))
	}
}

func (r *reader) readReferencedSchema(n node) *schema {
	target, name, err := r.follow(n)
	if err != nil {
		return &schema{defect: err}
	}
	s, known := r.schemas[name]
	if !known {
		s = &schema{}
		r.schemas[name] = s
		r.fillSchema(s, target)
	}
	return s
}
