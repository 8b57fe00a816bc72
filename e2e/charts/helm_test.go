package charts

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

var (
	platformChart = filepath.Join(testutil.Root(), "charts", "idemgate")
	policyChart   = filepath.Join(testutil.Root(), "charts", "idemgate-policy")

	// sharedDir is a directory that all tests of this process share.
	sharedDir string
)

func TestMain(m *testing.M) {
	var err error
	if sharedDir, err = os.MkdirTemp("", "idemgate-charts"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(sharedDir)
	m.Run()
}

// helm prepares a command that can reach no cluster but the one that its arguments name.
func helm(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(testutil.ToolPath(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + sharedDir, "KUBECONFIG=" + os.DevNull}
	return cmd
}

func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

var buildParent sync.Once

// parentChart returns a copy of examples/chart with its dependency in place.
func parentChart(t *testing.T) string {
	t.Helper()
	parent := filepath.Join(sharedDir, "examples", "chart")
	buildParent.Do(func() {
		testutil.Must(t, os.CopyFS(filepath.Join(sharedDir, "charts", "idemgate-policy"), os.DirFS(policyChart)))
		testutil.Must(t, os.CopyFS(parent, os.DirFS(filepath.Join(testutil.Root(), "examples", "chart"))))
		run(t, helm(t, "dependency", "update", parent))
	})
	return parent
}

// exampleValues returns the argument for one of a chart's ci/ files.
func exampleValues(chart, name string) string {
	return "--values=" + filepath.Join(chart, "ci", name+"-values.yaml")
}

// writeValues returns the argument for a values file with this text.
func writeValues(t *testing.T, format string, args ...any) string {
	t.Helper()
	return "--values=" + harness.WriteFile(t, filepath.Join(t.TempDir(), "values.yaml"), fmt.Sprintf(format, args...))
}

// object is a Kubernetes object, with the fields of all kinds that tests read.
type object struct {
	Kind     string
	Metadata metadata
	Data     map[string]string
	Spec     json.RawMessage
	Status   struct{ StartTime string }
}

type metadata struct {
	Name                string
	Generation          int
	Labels, Annotations map[string]string
}

// objects is what a chart rendered, or the contents of a namespace.
type objects []object

var documentStart = regexp.MustCompile(`(?m)^---\s*$`)

func helmTemplate(t *testing.T, chart string, args ...string) *exec.Cmd {
	t.Helper()
	return helm(t, slices.Concat([]string{"template", "payments", chart, "--namespace=shop"}, args)...)
}

func render(t *testing.T, chart string, args ...string) objects {
	t.Helper()
	return parseObjects(t, run(t, helmTemplate(t, chart, args...)))
}

func parseObjects(t *testing.T, text string) objects {
	t.Helper()
	var all objects
	for _, document := range documentStart.Split(text, -1) {
		if o := parse[object](t, document); o.Kind != "" {
			all = append(all, o)
		}
	}
	return all
}

func (all objects) ofKind(kind string) objects {
	return slices.DeleteFunc(slices.Clone(all), func(o object) bool { return o.Kind != kind })
}

// find returns the one object of this kind whose name ends in suffix.
func (all objects) find(t *testing.T, kind, suffix string) object {
	t.Helper()
	found := slices.DeleteFunc(all.ofKind(kind), func(o object) bool { return !strings.HasSuffix(o.Metadata.Name, suffix) })
	if len(found) != 1 {
		t.Fatalf("%d objects are a %s named *%s", len(found), kind, suffix)
	}
	return found[0]
}

// parse reads YAML or JSON as Kubernetes does, and rejects a duplicate key.
func parse[T any, Text ~string | ~[]byte](t *testing.T, text Text) T {
	t.Helper()
	var value T
	data, err := yaml.YAMLToJSONStrict([]byte(text))
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func toJSON(t *testing.T, value any) string {
	t.Helper()
	data, err := json.Marshal(value)
	testutil.Must(t, err)
	return string(data)
}
