package policy

import (
	"regexp"

	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/idemgate/idemgate/internal/strict"
)

// APIVersion is the version of the policy format.
const APIVersion = "idemgate/v1"

// maxRoutes counts a route once for each host of its policy.
const maxRoutes = 100_000

// Names appear in metric labels, logs and Helm's --set paths.
var nameSyntax = regexp.MustCompile(namePattern)

const namePattern = `^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`

const nameRule = "up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit"

// document is one policy.
type document struct {
	name     string
	position strict.Position
	// hosts is empty if the policy matches every host.
	hosts           []string
	hostsAreAliases bool
	entries         []*entry
	// descriptors is nil if the policy has no descriptor set.
	descriptors *protoregistry.Files
}

// Decode builds a set from parsed documents, such as the inline policies in the settings. values must report their
// errors to report. The result is nil if report contains an error.
func Decode(values []strict.Value, report *strict.Report) *Set {
	return decodeDocuments(values, report, nil)
}

func decodeDocuments(values []strict.Value, report *strict.Report, readFile FileReader) *Set {
	var documents []*document
	byName := map[string]*document{}
	routes := 0
	for _, value := range values {
		d := readDocument(value, report, readFile)
		if first := byName[d.name]; first != nil && d.name != "" {
			report.Add(d.position.Errorf("policy %s is already defined at %s:%d", d.name, first.position.File, first.position.Line))
			continue
		}
		if routes += len(d.entries) * max(1, len(d.hosts)); routes > maxRoutes {
			report.Add(d.position.Errorf("more than %d routes, counting each once for every host of its policy", maxRoutes))
			return nil
		}
		byName[d.name] = d
		documents = append(documents, d)
	}
	if set := newSet(documents, report); report.Count() == 0 {
		return set
	}
	return nil
}

// documentReader holds the state for reading one document.
type documentReader struct {
	document
	report   *strict.Report
	readFile FileReader
	defaults routeBuilder
	// invalidDefaults disables the checks across settings, which would only repeat the error.
	invalidDefaults bool
}

var documentFields = []field[documentReader]{
	{
		name:        "apiVersion",
		description: "The version of the policy format.",
		schema:      `"enum": ["` + APIVersion + `"]`,
		missingHint: "write apiVersion: " + APIVersion,
		read:        func(_ *documentReader, v strict.Value) { v.Choice(APIVersion) },
	},
	{
		name:        "name",
		description: "The name of the service. It is part of every record's identity, so changing it forgets live keys.",
		schema:      `"type": "string", "pattern": "` + namePattern + `"`,
		missingHint: "name the service, such as name: payments",
		read:        (*documentReader).readName,
	},
	{
		name:        "hosts",
		description: "The host names that are aliases of the service, without a port, or only * for all hosts. Without hosts, every host matches and a retry must use the host of the first request.",
		schema:      `"maxItems": 100, "type": ["array", "null"], "items": {"type": "string", "pattern": "^(\\*|[A-Za-z0-9_-]+(\\.[A-Za-z0-9_-]+)*\\.?|\\[[0-9A-Fa-f:.]+\\])$"}, "if": {"type": "array", "contains": {"const": "*"}}, "then": {"maxItems": 1}`,
		read:        (*documentReader).readHosts,
	},
	{
		name:        "descriptorSet",
		description: "A protobuf FileDescriptorSet in base64, with its imports. On a route for one of its methods, pointers address protobuf fields by name.",
		schema:      `"type": ["string", "null"]`,
		read:        (*documentReader).readDescriptorSet,
	},
	{
		name:        "descriptorSetFile",
		description: "The path of a binary FileDescriptorSet, relative to the policy file. It is an alternative to descriptorSet.",
		schema:      `"type": ["string", "null"]`,
		read:        (*documentReader).readDescriptorSetFile,
	},
	{
		name:        "defaults",
		description: "The settings for every route that does not state its own.",
		schema:      `"type": ["object", "null"], "allOf": [{"$ref": "#/definitions/defaults"}]`,
		read:        (*documentReader).readDefaults,
	},
	{
		name:        "routes",
		description: "The routes, by name.",
		schema:      `"type": "object", "propertyNames": {"pattern": "` + namePattern + `"}, "additionalProperties": {"$ref": "#/definitions/route"}`,
		missingHint: "list the routes to guard",
		read:        (*documentReader).readRoutes,
	},
}

func readDocument(value strict.Value, report *strict.Report, readFile FileReader) *document {
	reader := documentReader{report: report, readFile: readFile, defaults: builtInSettings()}
	reader.position = readFields(&reader, value, documentFields).Get("name").Position()
	return &reader.document
}

func (r *documentReader) readName(value strict.Value) {
	if text, ok := value.Text(); ok && !nameSyntax.MatchString(text) {
		value.Errorf("expected %s, found %s", nameRule, strict.Quote(text))
	} else {
		r.name = text
	}
}

func (r *documentReader) readDefaults(value strict.Value) {
	errorCount := r.report.Count()
	object := readFields(&r.defaults, value, settingFields)
	r.defaults.defaultValues, r.invalidDefaults = object, r.report.Count() > errorCount
}

func (r *documentReader) readRoutes(value strict.Value) {
	maps := mapCache{}
	for _, member := range value.Members() {
		if !member.Present() || r.report.Full() {
			continue
		}
		errorCount := r.report.Count()
		if !nameSyntax.MatchString(member.Name) {
			member.Errorf("a route's name must be %s", nameRule)
		}
		route := r.defaults
		route.Policy, route.Name, route.HostsAreAliases = r.name, member.Name, r.hostsAreAliases
		route.routeValues = readFields(&route, member.Value, routeFields)
		if !r.invalidDefaults && r.report.Count() == errorCount {
			e := &entry{hosts: r.hosts}
			route.bindRPC(r.descriptors)
			route.finish(e, member.Value, maps)
			r.entries = append(r.entries, e)
		}
	}
}
