package charts

import (
	"archive/zip"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// crds lists the Go modules whose archives contain the CRDs that the charts use.
var crds = []struct{ module, sum, files string }{
	{"istio.io/api@v1.32.0", "h1:37mJvg9I0biYZAEQF+MATs4FNeCpXEIVO3LFpVb6iNM=", "kubernetes/customresourcedefinitions.gen.yaml"},
	{"sigs.k8s.io/gateway-api@v1.6.3", "h1:lKpJa5bGlraC/QeACvCpsHLdmO6y0iKfzVl6gzaFEYc=", "config/crd/standard/*_httproutes.yaml"},
	{gatewayModule, gatewayChecksum, "charts/gateway-helm/charts/crds/crds/generated/*_envoy*.yaml"},
	{"github.com/prometheus-operator/prometheus-operator@v0.95.2", "h1:34HaXsNvu5XvAtm0cjzSeRLZOtNugag/HBOfL7lsjXE=", "example/prometheus-operator-crd/*_p*.yaml"},
}

// resources gives each kind's collection, with %s for the namespace.
var resources = map[string]string{
	"ConfigMap":            "/api/v1/namespaces/%s/configmaps",
	"Service":              "/api/v1/namespaces/%s/services",
	"Deployment":           "/apis/apps/v1/namespaces/%s/deployments",
	"StatefulSet":          "/apis/apps/v1/namespaces/%s/statefulsets",
	"Job":                  "/apis/batch/v1/namespaces/%s/jobs",
	"NetworkPolicy":        "/apis/networking.k8s.io/v1/namespaces/%s/networkpolicies",
	"EnvoyFilter":          "/apis/networking.istio.io/v1alpha3/namespaces/%s/envoyfilters",
	"HTTPRoute":            "/apis/gateway.networking.k8s.io/v1/namespaces/%s/httproutes",
	"EnvoyProxy":           "/apis/gateway.envoyproxy.io/v1alpha1/namespaces/%s/envoyproxies",
	"EnvoyExtensionPolicy": "/apis/gateway.envoyproxy.io/v1alpha1/namespaces/%s/envoyextensionpolicies",
	"PodMonitor":           "/apis/monitoring.coreos.com/v1/namespaces/%s/podmonitors",
	"PrometheusRule":       "/apis/monitoring.coreos.com/v1/namespaces/%s/prometheusrules",
}

// cluster is a real API server on a real etcd, with no controller.
type cluster struct {
	url, token, kubeconfig string
	client                 *http.Client
}

func startCluster(t *testing.T) *cluster {
	dir := t.TempDir()
	etcd, peer, addr := "http://"+testserver.FreeAddr(t), "http://"+testserver.FreeAddr(t), testserver.FreeAddr(t)
	testserver.Run(t, exec.Command(testutil.ToolPath(t, "etcd"), "--data-dir", filepath.Join(dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))

	authority := testserver.NewAuthority(t)
	certificate := authority.Issue(t, "127.0.0.1")
	c := &cluster{url: "https://" + addr, token: rand.Text()}
	c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool}}, Timeout: 2 * testutil.WaitTimeout}
	c.kubeconfig = harness.WriteFile(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test,
		clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}], users: [{name: test, user: {token: %q}}],
		contexts: [{name: test, context: {cluster: test, user: test}}]}`, c.url, authority.CAFile, c.token))

	server := testserver.Run(t, exec.Command(testutil.ToolPath(t, "kube-apiserver"), "--etcd-servers", etcd,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", getPort(addr), "--endpoint-reconciler-type=none",
		"--tls-cert-file", certificate.CertFile, "--tls-private-key-file", certificate.KeyFile,
		"--token-auth-file", harness.WriteFile(t, filepath.Join(dir, "tokens"), c.token+",test,test,system:masters\n"),
		"--service-account-issuer=test", "--service-account-key-file", certificate.CertFile, "--service-account-signing-key-file", certificate.KeyFile,
		"--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=ServiceAccount", "--enable-priority-and-fairness=false",
		"--feature-gates=ImageVolume=true"))
	definitions := readCRDs(t)
	server.WaitUntilReady("the API server", func() error { _, err := c.call("GET", "/readyz", ""); return err })

	for _, definition := range definitions {
		c.mustCall(t, "POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
	}
	for kind, path := range resources {
		server.WaitUntilReady(kind, func() error { _, err := c.call("GET", fmt.Sprintf(path, "default"), ""); return err })
	}
	return c
}

// openModule returns the files of a Go module, without compiling it or resolving its dependencies.
func openModule(t *testing.T, module, checksum string) fs.FS {
	download := exec.Command("go", "mod", "download", "-json", module)
	download.Dir = sharedDir
	// The command also fails for a module that requires a newer Go, so only the checksum is checked.
	out, err := download.Output()
	var result struct{ Zip, Sum string }
	if json.Unmarshal(out, &result) != nil || result.Sum != checksum {
		t.Fatalf("%s returned no archive with the checksum %s: %v\n%s", download, checksum, err, out)
	}
	archive, err := zip.OpenReader(result.Zip)
	testutil.Must(t, err)
	t.Cleanup(func() { archive.Close() })
	files, err := fs.Sub(archive, module)
	testutil.Must(t, err)
	return files
}

// readCRDs returns the definitions of the kinds in resources.
func readCRDs(t *testing.T) []string {
	var definitions []string
	for _, source := range crds {
		archive := openModule(t, source.module, source.sum)
		names, err := fs.Glob(archive, source.files)
		testutil.Must(t, err)
		for _, name := range names {
			text, err := fs.ReadFile(archive, name)
			testutil.Must(t, err)
			for _, document := range documentStart.Split(string(text), -1) {
				for kind := range resources {
					if strings.Contains(document, "\n    kind: "+kind+"\n") {
						definition, err := yaml.YAMLToJSON([]byte(document))
						testutil.Must(t, err)
						definitions = append(definitions, string(definition))
					}
				}
			}
		}
	}
	return definitions
}

func (c *cluster) call(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	if method == "PATCH" {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s: %s", method, path, response.Status, responseBody)
	}
	return responseBody, err
}

func (c *cluster) mustCall(t *testing.T, method, path, body string) []byte {
	t.Helper()
	responseBody, err := c.call(method, path, body)
	testutil.Must(t, err)
	return responseBody
}

// namespace admits only pods that meet the "restricted" Pod Security Standard.
type namespace struct {
	cluster *cluster
	t       *testing.T
	name    string
}

func (c *cluster) namespace(t *testing.T, name string) *namespace {
	c.mustCall(t, "POST", "/api/v1/namespaces", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`, name))
	return &namespace{c, t, name}
}

func (n *namespace) list(kinds ...string) objects {
	var all objects
	for _, kind := range kinds {
		for _, o := range parse[struct{ Items objects }](n.t, n.cluster.mustCall(n.t, "GET", fmt.Sprintf(resources[kind], n.name), "")).Items {
			o.Kind = kind
			all = append(all, o)
		}
	}
	return all
}

// admit submits a workload's pod for admission, as a dry run.
func (n *namespace) admit(workload object) error {
	spec := parse[struct {
		Template             struct{ Metadata, Spec map[string]any }
		VolumeClaimTemplates objects
	}](n.t, workload.Spec)
	pod := spec.Template
	pod.Metadata["name"] = "dry-run"
	for _, claim := range spec.VolumeClaimTemplates {
		pod.Spec["volumes"] = append(pod.Spec["volumes"].([]any), map[string]any{"name": claim.Metadata.Name, "emptyDir": struct{}{}})
	}
	_, err := n.cluster.call("POST", "/api/v1/namespaces/"+n.name+"/pods?dryRun=All&fieldValidation=Strict",
		toJSON(n.t, map[string]any{"metadata": pod.Metadata, "spec": pod.Spec}))
	return err
}

// tryHelm runs Helm, and meanwhile each Job that it creates. It returns the output of all.
func (n *namespace) tryHelm(args ...string) (string, error) {
	process := testserver.Run(n.t, helm(n.t, slices.Concat(args, []string{"--kubeconfig", n.cluster.kubeconfig, "--namespace", n.name})...))
	var output string
	for poll := time.Tick(100 * time.Millisecond); ; {
		select {
		case <-process.Exited():
			return output + process.Output(), process.Err()
		case <-poll:
		}
		for _, job := range n.list("Job") {
			if job.Status.StartTime == "" {
				output += n.runJob(job)
			}
		}
	}
}

func (n *namespace) helm(args ...string) string {
	n.t.Helper()
	output, err := n.tryHelm(args...)
	if err != nil {
		n.t.Fatalf("helm %q: %v\n%s", args, err, output)
	}
	return output
}

// runJob runs a Job's containers, and reports its status as the Job controller would.
func (n *namespace) runJob(job object) string {
	testutil.Must(n.t, n.admit(job))
	pod := newPod(n.t, getPodTemplate(n.t, job))
	var output []byte
	var err error
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if output, err = pod.command(c, n.list("ConfigMap")).CombinedOutput(); err != nil {
			break
		}
	}
	status := `"succeeded": 1, "completionTime": "2000-01-01T00:00:01Z",
		"conditions": [{"type": "SuccessCriteriaMet", "status": "True"}, {"type": "Complete", "status": "True"}]`
	if err != nil {
		output = fmt.Appendln(output, err)
		status = `"failed": 1, "conditions": [{"type": "FailureTarget", "status": "True"}, {"type": "Failed", "status": "True"}]`
	}
	n.cluster.mustCall(n.t, "PATCH", fmt.Sprintf(resources["Job"], n.name)+"/"+job.Metadata.Name+"/status",
		`{"status": {"startTime": "2000-01-01T00:00:00Z", `+status+`}}`)
	return string(output)
}
