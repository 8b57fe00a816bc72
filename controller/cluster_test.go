package main

import (
	"archive/zip"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// TestMain makes the test binary act as idemgate-controller, so that the tests run it as a process without a second link.
func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == "idemgate-controller" {
		main()
		return
	}
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

const (
	platformNamespace = "idemgate"
	controllerName    = "idemgate-controller"
)

// cluster is a real API server and etcd. It has no kubelet, and no controller other than idemgate's.
type cluster struct {
	client.Client
	t *testing.T
	// The kubeconfig files of an administrator and of the controller's ServiceAccount.
	adminConfig, controllerConfig string
	// configPath is the platform chart's config.json.
	configPath  string
	webhookPort int
	controller  *controllerProcess
}

type controllerProcess struct {
	*testserver.Process
	metricsURL string
}

func startCluster(t *testing.T) *cluster {
	server := &envtest.APIServer{Path: testutil.ToolPath(t, "kube-apiserver")}
	server.Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none").Set("enable-priority-and-fairness", "false")
	env := &envtest.Environment{
		ControlPlane:             envtest.ControlPlane{APIServer: server, Etcd: &envtest.Etcd{Path: testutil.ToolPath(t, "etcd")}},
		ControlPlaneStartTimeout: 3 * testutil.WaitTimeout, ControlPlaneStopTimeout: testutil.WaitTimeout,
		UseExistingCluster: new(false),
	}
	config, err := env.Start()
	testutil.Must(t, err)
	t.Cleanup(func() { testutil.Must(t, env.Stop()) })
	scheme, err := newScheme()
	testutil.Must(t, err)
	c := &cluster{t: t, webhookPort: testserver.FreePort(t), adminConfig: writeFile(t, t.TempDir(), "kubeconfig", string(env.KubeConfig))}
	c.Client, err = client.New(config, client.Options{Scheme: scheme})
	testutil.Must(t, err)
	user, err := env.AddUser(envtest.User{Name: "system:serviceaccount:" + platformNamespace + ":" + controllerName}, nil)
	testutil.Must(t, err)
	kubeconfig, err := user.KubeConfig()
	testutil.Must(t, err)
	c.controllerConfig = writeFile(t, t.TempDir(), "kubeconfig", string(kubeconfig))
	c.createNamespace(t, platformNamespace, "{}")
	return c
}

func writeFile(t *testing.T, directory, name, content string) string {
	path := filepath.Join(directory, name)
	testutil.Must(t, os.MkdirAll(directory, 0o755))
	testutil.Must(t, os.WriteFile(path+".tmp", []byte(content), 0o600))
	testutil.Must(t, os.Rename(path+".tmp", path))
	return path
}

func parseObjects(t *testing.T, manifests string) (objects []*unstructured.Unstructured) {
	t.Helper()
	for text := range strings.SplitSeq(manifests, "\n---\n") {
		var content map[string]any
		testutil.Must(t, yaml.Unmarshal([]byte(text), &content))
		if content != nil {
			objects = append(objects, &unstructured.Unstructured{Object: content})
		}
	}
	return objects
}

func (c *cluster) applyObject(t *testing.T, object *unstructured.Unstructured) error {
	return c.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership)
}

// tryApply applies one manifest, with server-side apply.
func (c *cluster) tryApply(t *testing.T, format string, args ...any) error {
	t.Helper()
	return c.applyObject(t, parseObjects(t, fmt.Sprintf(format, args...))[0])
}

func (c *cluster) apply(t *testing.T, format string, args ...any) {
	t.Helper()
	testutil.Must(t, c.tryApply(t, format, args...))
}

func (c *cluster) mergePatch(t *testing.T, object client.Object, format string, args ...any) error {
	patch, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	testutil.Must(t, err)
	return c.Patch(t.Context(), object, client.RawPatch(types.MergePatchType, patch))
}

// waitForObject reads an object into target once it exists.
func (c *cluster) waitForObject(t *testing.T, namespace, name string, target client.Object) {
	t.Helper()
	testutil.WaitUntilSuccess(t, name, func() error { return c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, target) })
}

const selectedLabels = `{idemgate.io/enabled: "true", pod-security.kubernetes.io/enforce: restricted}`

func (c *cluster) createNamespace(t *testing.T, name, labels string) {
	c.apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: %s}}", name, labels)
}

// applyDefinitions applies the CustomResourceDefinitions among objects, and waits until they are served.
func (c *cluster) applyDefinitions(t *testing.T, objects []*unstructured.Unstructured) {
	for _, object := range objects {
		testutil.Must(t, c.applyObject(t, object))
	}
	for _, object := range objects {
		testutil.WaitUntil(t, object.GetName(), func() bool {
			testutil.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(object), object))
			versions, _, _ := unstructured.NestedSlice(object.Object, "status", "conditions")
			return strings.Contains(fmt.Sprint(versions), "status:True type:Established")
		})
	}
}

// installMeshDefinitions installs the CustomResourceDefinitions of Istio, Gateway API and Envoy Gateway from their Go modules.
func (c *cluster) installMeshDefinitions(t *testing.T) {
	var definitions []*unstructured.Unstructured
	for _, source := range []struct{ module, checksum, pattern string }{
		{"istio.io/api@v1.32.0", "h1:37mJvg9I0biYZAEQF+MATs4FNeCpXEIVO3LFpVb6iNM=", "kubernetes/customresourcedefinitions.gen.yaml"},
		{"sigs.k8s.io/gateway-api@v1.6.3", "h1:lKpJa5bGlraC/QeACvCpsHLdmO6y0iKfzVl6gzaFEYc=", "config/crd/standard/*_[gh]*routes.yaml"},
		{"github.com/envoyproxy/gateway@v1.10.0", "h1:5YzZWQScg1DmzhmoxTf2ugYqspKhvCljIk4G32D97cE=", "charts/gateway-helm/charts/crds/crds/generated/*_envoyextensionpolicies.yaml"},
	} {
		download := exec.Command("go", "mod", "download", "-json", source.module)
		download.Dir = t.TempDir()
		// The command also fails for a module that requires a newer Go, so only the checksum is checked.
		output, err := download.Output()
		var result struct{ Zip, Sum string }
		if json.Unmarshal(output, &result) != nil || result.Sum != source.checksum {
			t.Fatalf("%s: %v\n%s", download, err, output)
		}
		archive, err := zip.OpenReader(result.Zip)
		testutil.Must(t, err)
		defer archive.Close()
		names, err := fs.Glob(archive, source.module+"/"+source.pattern)
		testutil.Must(t, err)
		for _, name := range names {
			text, err := fs.ReadFile(archive, name)
			testutil.Must(t, err)
			for _, object := range parseObjects(t, string(text)) {
				if !strings.HasSuffix(object.GetName(), ".istio.io") || strings.HasPrefix(object.GetName(), "envoyfilters.") {
					definitions = append(definitions, object)
				}
			}
		}
	}
	c.applyDefinitions(t, definitions)
}

func (c *cluster) runHelm(t *testing.T, args ...string) (string, error) {
	cmd := exec.Command(testutil.ToolPath(t, "helm"), append(args, "--kubeconfig", c.adminConfig)...)
	cmd.Dir, cmd.Env = filepath.Join(testutil.Root(), "charts"), []string{"HOME=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("helm: %w: %s", err, output)
	}
	return string(output), err
}

// installPlatform applies the platform chart, and replaces the running controller as a rolling update would. Only
// the webhooks' Service is changed, to resolve to the controller's process.
func (c *cluster) installPlatform(t *testing.T, settings ...string) {
	manifests, err := c.runHelm(t, "template", "idemgate", "idemgate", "--namespace", platformNamespace, "--set=controller.enabled=true", "--set="+strings.Join(settings, ","))
	testutil.Must(t, err)
	var definitions []*unstructured.Unstructured
	for _, object := range parseObjects(t, manifests) {
		switch kind := object.GetKind(); {
		case kind == "EnvoyProxy":
			continue
		case kind == "CustomResourceDefinition":
			definitions = append(definitions, object)
			continue
		case object.GetName() != controllerName:
		case kind == "Service":
			object.Object["spec"] = map[string]any{"type": "ExternalName", "externalName": "localhost"}
		case kind == "ConfigMap":
			config, _, _ := unstructured.NestedString(object.Object, "data", "config.json")
			c.configPath = writeFile(t, c.t.TempDir(), "config.json", config)
		case strings.HasSuffix(kind, "WebhookConfiguration"):
			for _, webhook := range object.Object["webhooks"].([]any) {
				testutil.Must(t, unstructured.SetNestedField(webhook.(map[string]any), int64(c.webhookPort), "clientConfig", "service", "port"))
				webhook.(map[string]any)["timeoutSeconds"] = int64(30)
			}
		}
		testutil.Must(t, c.applyObject(t, object))
	}
	c.applyDefinitions(t, definitions)
	if c.controller != nil {
		c.controller.Stop()
	}
	c.controller = c.startController(c.t, c.webhookPort)
	testutil.WaitUntil(t, "the API server to call the webhook", func() bool {
		err := c.Create(t.Context(), parseObjects(t, fmt.Sprintf(requirementManifest, "probe", "{namespaceSelector: {}, rules: []}"))[0], client.DryRunAll)
		return strings.Contains(fmt.Sprint(err), "denied the request")
	})
}

func (c *cluster) newControllerCommand(t *testing.T, args ...string) *exec.Cmd {
	executable, err := os.Executable()
	testutil.Must(t, err)
	cmd := exec.Command(executable, args...)
	cmd.Args[0] = filepath.Join(testutil.Root(), "bin", "idemgate-controller")
	cmd.Env = []string{"KUBECONFIG=" + c.controllerConfig, configVariable + "=" + c.configPath, "HOME=" + t.TempDir()}
	return cmd
}

func (c *cluster) startController(t *testing.T, webhookPort int) *controllerProcess {
	metrics, health := testserver.FreeAddr(t), testserver.FreeAddr(t)
	process := testserver.Run(t, c.newControllerCommand(t, "run", "--webhook-address=127.0.0.1:"+strconv.Itoa(webhookPort), "--metrics-address="+metrics, "--health-address="+health))
	process.WaitUntilReady("the controller", func() error { _, err := fetchPage("http://" + health + "/readyz"); return err })
	return &controllerProcess{process, "http://" + metrics + "/metrics"}
}

// readMetric returns the value of a series, or 0 if it does not exist.
func (p *controllerProcess) readMetric(t *testing.T, series string) float64 {
	page, err := fetchPage(p.metricsURL)
	testutil.Must(t, err)
	_, rest, _ := strings.Cut(page, "\n"+series+" ")
	text, _, _ := strings.Cut(rest, "\n")
	value, err := strconv.ParseFloat(cmp.Or(text, "0"), 64)
	testutil.Must(t, err)
	return value
}

func fetchPage(url string) (string, error) {
	request, err := http.NewRequest(http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, body, err := sendRequest(request) //nolint:bodyclose // sendRequest closes the body.
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, err
}

const (
	policyManifest      = "{apiVersion: idemgate.io/v1alpha1, kind: IdempotencyPolicy, metadata: {namespace: %s, name: %s}, spec: {%s}}"
	requirementManifest = "{apiVersion: idemgate.io/v1alpha1, kind: IdempotencyRequirement, metadata: {name: %s}, spec: %s}"
	serviceManifest     = "{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s}, spec: {clusterIP: None, selector: {app: %[2]s}, ports: [{port: 80, targetPort: %v}]}}"
	paymentRoutes       = "defaults: {scope: [{header: x-account-id}]}, routes: {create-payment: {match: POST /v1/payments}}"
)

// waitForCondition waits until a condition of a policy's current generation has a reason, and returns the policy.
func (c *cluster) waitForCondition(t *testing.T, namespace, name, conditionType, reason string) *api.IdempotencyPolicy {
	t.Helper()
	var resource *api.IdempotencyPolicy
	testutil.WaitUntilSuccess(t, conditionType+" to have the reason "+reason, func() error {
		resource = &api.IdempotencyPolicy{}
		testutil.Must(t, c.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, resource))
		condition := meta.FindStatusCondition(resource.Status.Conditions, conditionType)
		if condition == nil || condition.Reason != reason || condition.ObservedGeneration != resource.Generation || (condition.Status == metav1.ConditionTrue) != (reason == conditionType) {
			return fmt.Errorf("generation %d has the status %+v", resource.Generation, resource.Status)
		}
		return nil
	})
	return resource
}

func (c *cluster) readSecret(t *testing.T, namespace string) map[string]string {
	t.Helper()
	var secret corev1.Secret
	c.waitForObject(t, namespace, "idemgate-store", &secret)
	files := map[string]string{}
	for key, value := range secret.Data {
		files[key] = string(value)
	}
	return files
}

func expectError(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("got the error %v, expected one with %q", err, expected)
	}
}
