package policy

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
)

// defaultLabelSize is the number of hex digits of a map's ID that form its default version label.
const defaultLabelSize = 8

var labelSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}$`)

var mapFields = []field[mapDefinition]{
	{
		name:        "version",
		description: "A label for metrics and responses. It defaults to a prefix of the map's hash.",
		schema:      `"type": ["string", "number", "null"], "pattern": "^[A-Za-z0-9][A-Za-z0-9._+-]{0,62}$", "minimum": 0`,
		read:        (*mapDefinition).readVersion,
	},
	{
		name:        "include",
		description: "The parts of the body that count. By default the whole body counts.",
		schema:      `"minItems": 1, "type": ["array", "null"], "items": {"$ref": "#/definitions/pointer"}`,
		read:        (*mapDefinition).readInclude,
	},
	{
		name:        "exclude",
		description: "The parts of the body that do not count.",
		schema:      `"type": ["array", "null"], "items": {"$ref": "#/definitions/pointer"}`,
		read:        func(m *mapDefinition, v strict.Value) { m.options.Exclude = m.readList(v, "exclude") },
	},
	{
		name:        "headers",
		description: "The request headers that count.",
		schema:      `"type": ["array", "null"], "items": {"$ref": "#/definitions/headerName"}`,
		read:        (*mapDefinition).readHeaders,
	},
	{
		name:        "ignoreQuery",
		description: "The query parameters that do not count.",
		schema:      `"type": ["array", "null"], "items": {"type": "string"}`,
		read:        func(m *mapDefinition, v strict.Value) { m.options.IgnoreQuery = m.readList(v, "ignoreQuery") },
	},
	{
		name:        "missing",
		description: "Whether an absent included member equals null. Defaults to distinct for PATCH and merge patches.",
		schema:      enumSchema("null", "distinct"),
		readsNull:   true,
		read:        (*mapDefinition).readMissing,
	},
	{
		name: "numbers", defaultJSON: `"exact"`,
		description: "Whether numbers are compared by exact decimal value, or as IEEE 754 doubles.",
		schema:      enumSchema("exact", "double"),
		read:        func(m *mapDefinition, v strict.Value) { m.options.Numbers = v.Choice("exact", "double") },
	},
	{
		name:        "normalize",
		description: "A normalization step for each pointer.",
		schema:      `"type": ["object", "null"], "propertyNames": {"pattern": "^(/([^/~]|~[01])*)*$"}, "additionalProperties": {` + enumSchema(canon.Steps()...) + `}`,
		read:        (*mapDefinition).readNormalize,
	},
}

// mapDefinition is an uncompiled fingerprint map. It is compiled once for each keyFrom, bodyFormat and RPC that is used with it.
type mapDefinition struct {
	label   string
	options canon.Options
	// references holds the position of each pointer and name in options.
	references []FieldReference
}

func readMap(value strict.Value) *mapDefinition {
	m := &mapDefinition{}
	readFields(m, value, mapFields)
	m.checkPointers(value)
	return m
}

func (m *mapDefinition) readVersion(value strict.Value) {
	if m.label = value.RawText(); !labelSyntax.MatchString(m.label) || m.label == "true" || m.label == "false" {
		value.Errorf("expected a number, or up to 63 letters, digits, dots, dashes and underscores")
	}
}

func (m *mapDefinition) readInclude(value strict.Value) {
	if m.options.Include = m.readList(value, "include"); value.IsList() && len(value.Items()) == 0 {
		value.Errorf("is empty; list pointers such as /amount, or omit include to use the whole body")
	}
}

func (m *mapDefinition) readHeaders(value strict.Value) {
	for _, item := range value.Items() {
		name := readHeaderName(item)
		if slices.Contains(rotatingHeaders, name) {
			item.Errorf("%s can change between attempts, and a fingerprint must not contain a secret; add {credential: %s} to the scope", name, name)
		} else if slices.Contains(attemptHeaders, name) {
			item.Errorf("%s differs on every attempt, so every retry would be rejected", name)
		}
		m.options.Headers = append(m.options.Headers, name)
		m.references = append(m.references, FieldReference{item.Position(), "headers", name})
	}
}

func (m *mapDefinition) readMissing(value strict.Value) {
	// YAML parses the unquoted choice "null" as a null value.
	if m.options.Missing = "null"; !value.IsNull() {
		m.options.Missing = value.Choice("null", "distinct")
	}
}

func (m *mapDefinition) readNormalize(value strict.Value) {
	m.options.Normalize = map[string]string{}
	for _, member := range value.Members() {
		if step := member.Choice(canon.Steps()...); step != "" {
			m.options.Normalize[member.Name] = step
			m.references = append(m.references, FieldReference{member.Position(), "normalize", member.Name})
		}
	}
}

func (m *mapDefinition) readList(list strict.Value, setting string) (texts []string) {
	for _, item := range list.Items() {
		if text, ok := item.Text(); ok {
			texts = append(texts, text)
			m.references = append(m.references, FieldReference{item.Position(), setting, text})
		}
	}
	return texts
}

// checkPointers validates include and exclude at read time, so that it also covers a default that no route uses.
func (m *mapDefinition) checkPointers(value strict.Value) {
	excluded := map[string]bool{}
	for _, pointer := range m.options.Exclude {
		excluded[pointer] = true
	}
	for _, reference := range m.references {
		if reference.Setting != "include" && reference.Setting != "exclude" {
			continue
		}
		if _, err := canon.SplitPointer(reference.Text); err != nil {
			value.ErrorAt(reference.Position, "%s %v", strict.Quote(reference.Text), err)
			continue
		}
		for ancestor := reference.Text; reference.Setting == "include" && ancestor != ""; ancestor = ancestor[:strings.LastIndexByte(ancestor, '/')] {
			if excluded[ancestor] {
				value.ErrorAt(reference.Position, "%s would not count, because %s is under exclude", strict.Quote(reference.Text), strict.Quote(ancestor))
			}
		}
	}
}

// mapCache lets the routes that inherit a map share its compiled form.
type mapCache map[mapCacheKey]Version

type mapCacheKey struct {
	definition *mapDefinition
	// routeOptions is the text of the options that depend on the route.
	routeOptions string
	rpc          protoreflect.MethodDescriptor
}

// compile compiles m for r. Errors without a more specific position are reported at route.
func (c mapCache) compile(m *mapDefinition, r *Route, route strict.Value) Version {
	options := m.options
	options.BodyFormat = r.BodyFormat
	if r.RPC != nil {
		options.Message = r.RPC.Input()
	}
	r.excludeKey(&options)
	cacheKey := mapCacheKey{m, fmt.Sprintf("%q %v %v", sourceNames(r.KeyFrom), options.KeySegments, r.BodyFormat), r.RPC}
	if version, known := c[cacheKey]; known {
		return version
	}
	version, err := NewVersion(m.label, options)
	if err != nil {
		m.reportCompileError(err, route)
	}
	c[cacheKey] = version
	return version
}

// NewVersion compiles a map. An empty label is replaced by a prefix of the map's ID.
func NewVersion(label string, options canon.Options) (Version, error) {
	compiled, err := canon.Compile(options)
	if err != nil {
		return Version{}, err
	}
	if label == "" {
		label = compiled.ID().String()[:defaultLabelSize]
	}
	return Version{Label: label, Map: compiled}, nil
}

// reportCompileError reports err at the position of the pointer or name that caused it.
func (m *mapDefinition) reportCompileError(err error, route strict.Value) {
	if option, ok := errors.AsType[*canon.OptionError](err); ok {
		for _, reference := range m.references {
			if reference.Setting == option.Field && reference.Text == option.Value {
				route.ErrorAt(reference.Position, "%s %s", strict.Quote(option.Value), option.Reason)
				return
			}
		}
	}
	route.Errorf("%v", err)
}
