// Package render executes the templates of the embedded policy chart as Helm does, so that the pod patch and the
// Envoy configuration have one definition.
package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/charts"
	"github.com/idemgate/idemgate/controller/api"
)

// Values are a chart's values, with the types that encoding/json produces.
type Values = map[string]any

// chartName is part of every generated object's name. It differs from the names under which services use the
// chart, so that a release's objects and the controller's can coexist during a migration.
const chartName = "idemgate-managed"

// Chart is the policy chart with the platform's values. It is safe for concurrent use.
type Chart struct {
	templates         *template.Template
	values            Values
	appVersion        string
	kubernetesVersion string
}

// failure is the error of a template's call to fail.
type failure struct{ message string }

func (f failure) Error() string { return f.message }

// LoadChart parses the chart, and validates platformValues against its schema.
func LoadChart(platformValues Values, kubernetesVersion string) (*Chart, error) {
	c := &Chart{templates: template.New("").Option("missingkey=zero"), kubernetesVersion: kubernetesVersion}
	var metadata struct{ AppVersion string }
	var schema any
	err := errors.Join(readFile("Chart.yaml", &metadata), readFile("values.yaml", &c.values), readFile("values.schema.json", &schema))
	if err != nil {
		return nil, err
	}
	c.appVersion = metadata.AppVersion
	mergeValues(c.values, platformValues)
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("urn:idemgate-policy", schema); err != nil {
		return nil, err
	}
	if err := compiler.MustCompile("urn:idemgate-policy").Validate(c.values); err != nil {
		return nil, fmt.Errorf("controller.proxy: %w", err)
	}
	_, err = c.templates.Funcs(c.buildFunctions()).ParseFS(charts.Policy, "idemgate-policy/templates/*")
	return c, err
}

func readFile(name string, target any) error {
	data, err := fs.ReadFile(charts.Policy, "idemgate-policy/"+name)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(data, target)
}

// mergeValues merges overrides into target as Helm does: maps recursively, and a null deletes its key.
func mergeValues(target, overrides Values) {
	for key, value := range overrides {
		nested, isMap := value.(Values)
		existing, hasMap := target[key].(Values)
		switch {
		case value == nil:
			delete(target, key)
		case isMap && hasMap:
			mergeValues(existing, nested)
		default:
			target[key] = runtime.DeepCopyJSONValue(value)
		}
	}
}

// buildFunctions returns Sprig's functions, and those of Helm's that the chart uses.
func (c *Chart) buildFunctions() template.FuncMap {
	functions := sprig.TxtFuncMap()
	maps.Copy(functions, template.FuncMap{
		"include": c.execute,
		"fail":    func(message string) (string, error) { return "", failure{message} },
		"toYaml": func(value any) (string, error) {
			text, err := yaml.Marshal(value)
			return strings.TrimSuffix(string(text), "\n"), err
		},
		"fromYaml": func(text string) (Values, error) {
			result := Values{}
			err := yaml.Unmarshal([]byte(text), &result)
			return result, err
		},
		"fromYamlArray": func(text string) (result []any, err error) {
			err = yaml.Unmarshal([]byte(text), &result)
			return result, err
		},
	})
	return functions
}

func (c *Chart) execute(name string, data any) (string, error) {
	var output strings.Builder
	err := c.templates.ExecuteTemplate(&output, name, data)
	if failed, ok := errors.AsType[failure](err); ok {
		return "", failed
	}
	return output.String(), err
}

// DecodeValues stores the chart's values, including the platform's, in target.
func (c *Chart) DecodeValues(target any) error {
	data, err := json.Marshal(c.values)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, target)
}

// Release is the context of the chart's templates for one policy. Rendering stops at the first error, which Err returns.
type Release struct {
	chart   *Chart
	context Values
	err     error
}

// NewRelease returns a context in which each of overrides takes precedence over the chart's values and earlier overrides.
func (c *Chart) NewRelease(namespace, name string, overrides ...Values) *Release {
	values := runtime.DeepCopyJSON(c.values)
	for _, override := range overrides {
		mergeValues(values, override)
	}
	return &Release{chart: c, context: Values{
		"Values":       values,
		"Release":      Values{"Namespace": namespace, "Name": name, "Service": api.ControllerName},
		"Chart":        Values{"Name": chartName, "AppVersion": c.appVersion},
		"Capabilities": Values{"KubeVersion": Values{"Version": c.kubernetesVersion}},
	}}
}

// Err returns the first error of any call.
func (r *Release) Err() error { return r.err }

func (r *Release) execute(name string) (text string) {
	if r.err == nil {
		text, r.err = r.chart.execute(name, r.context)
	}
	return text
}

// Render returns the output of the named template idemgate-policy.NAME.
func (r *Release) Render(name string) string { return r.execute("idemgate-policy." + name) }

// Decode parses the output of Render as YAML into target, which must have every field of that output.
func (r *Release) Decode(name string, target any) {
	if text := r.Render(name); r.err == nil {
		r.err = yaml.UnmarshalStrict([]byte(text), target)
	}
}

// RenderFile returns the documents of a file in the chart's templates directory.
func (r *Release) RenderFile(name string) (documents []Values) {
	for text := range bytes.SplitSeq([]byte(r.execute(name)), []byte("\n---\n")) {
		var document Values
		if r.err == nil {
			r.err = yaml.Unmarshal(text, &document)
		}
		if document != nil {
			documents = append(documents, document)
		}
	}
	return documents
}
