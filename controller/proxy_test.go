package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/idemgate/idemgate/controller/api"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// buildPrograms builds the module and the idemgate program in bin.
var buildPrograms = sync.OnceValue(func() error {
	if output, err := exec.Command("make", "-C", testutil.Root(), "library", "cli").CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
})

func sendRequest(request *http.Request) (*http.Response, string, error) {
	request.Close = true
	response, err := (&http.Client{Timeout: testutil.WaitTimeout}).Do(request)
	if err != nil {
		return nil, "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return response, string(body), err
}

// startService returns the port of a service whose response is the number of requests that it has received.
func startService(t *testing.T) int {
	var requestCount atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, requestCount.Add(1)) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

// proxy is a real Envoy. The paths of a pod's volumes and its fixed ports are replaced in its files.
type proxy struct {
	*testserver.Process
	directory                    string
	port, adminPort, metricsPort int
}

func newProxy(t *testing.T) *proxy {
	testutil.Must(t, buildPrograms())
	p := &proxy{directory: t.TempDir(), port: testserver.FreePort(t), adminPort: testserver.FreePort(t), metricsPort: testserver.FreePort(t)}
	testutil.Must(t, os.Mkdir(filepath.Join(p.directory, "drain"), 0o755))
	return p
}

// writeVolume updates the volume at /etc/idemgate/NAME atomically, as the kubelet does.
func (p *proxy) writeVolume(t *testing.T, name string, files map[string]string) {
	replacer := strings.NewReplacer("/etc/idemgate", p.directory, "/opt/idemgate", filepath.Join(testutil.Root(), "bin"), "0.0.0.0", "127.0.0.1",
		"port_value: 10000", "port_value: "+strconv.Itoa(p.port), "port_value: 9901", "port_value: "+strconv.Itoa(p.adminPort), `":9464`, `"127.0.0.1:`+strconv.Itoa(p.metricsPort))
	version, link := t.TempDir(), filepath.Join(p.directory, name)
	for fileName, content := range files {
		writeFile(t, version, fileName, replacer.Replace(content))
	}
	testutil.Must(t, os.MkdirAll(link, 0o755))
	testutil.Must(t, os.Symlink(version, filepath.Join(link, "..data_tmp")))
	testutil.Must(t, os.Rename(filepath.Join(link, "..data_tmp"), filepath.Join(link, "..data")))
	for fileName := range files {
		if err := os.Symlink(filepath.Join("..data", fileName), filepath.Join(link, fileName)); !os.IsExist(err) {
			testutil.Must(t, err)
		}
	}
}

func (p *proxy) start(t *testing.T) {
	p.Process = testserver.Run(t, exec.Command(testutil.ToolPath(t, "envoy"), "--config-path", filepath.Join(p.directory, "config/envoy.yaml"),
		"--concurrency", "1", "--disable-hot-restart", "--log-level", "warn"))
	for _, url := range []string{fmt.Sprintf("http://127.0.0.1:%d/ready", p.adminPort), fmt.Sprintf("http://127.0.0.1:%d/readyz?strict", p.metricsPort)} {
		p.WaitUntilReady(url, func() error { _, err := fetchPage(url); return err })
	}
}

// expectNoFindings fails the test if `idemgate doctor` has a finding.
func (p *proxy) expectNoFindings(t *testing.T) {
	t.Helper()
	if output, err := exec.Command(filepath.Join(testutil.Root(), "bin/idemgate"), "doctor", fmt.Sprintf("http://127.0.0.1:%d", p.adminPort)).CombinedOutput(); err != nil {
		t.Errorf("idemgate doctor: %v\n%s", err, output)
	}
}

// sendPayment returns the body of the response, which identifies the service's execution.
func (p *proxy) sendPayment(t *testing.T, host, key string) string {
	t.Helper()
	request, err := http.NewRequest(http.MethodPost, fmt.Sprintf("http://127.0.0.1:%d/v1/payments", p.port), strings.NewReader(`{"amount": 1}`))
	testutil.Must(t, err)
	request.Host, request.Header = host, http.Header{"Idempotency-Key": {key}, "X-Account-Id": {"account"}, "Content-Type": {"application/json"}}
	response, body, err := sendRequest(request) //nolint:bodyclose // sendRequest closes the body.
	testutil.Must(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("got %s: %s", response.Status, body)
	}
	return body
}

func (p *proxy) expectEnforcement(t *testing.T, host, key string, expected bool) {
	t.Helper()
	if first, retry := p.sendPayment(t, host, key), p.sendPayment(t, host, key); (first == retry) != expected {
		t.Errorf("%s, key %s: got executions %s and %s, expected enforcement to be %t", host, key, first, retry, expected)
	}
}

// newPod returns a pod of the Service named app.
func newPod(t *testing.T, namespace, app, proxyKind string, port int) *corev1.Pod {
	var pod corev1.Pod
	testutil.Must(t, runtime.DefaultUnstructuredConverter.FromUnstructured(parseObjects(t, fmt.Sprintf(`{
  metadata: {namespace: %s, generateName: pod-, labels: {app: %s, idemgate.io/inject: %s}},
  spec: {securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}, containers: [{
    name: service, image: service, ports: [{name: http, containerPort: %d}], livenessProbe: {httpGet: {port: http}},
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}]}}`, namespace, app, proxyKind, port))[0].Object, &pod))
	return &pod
}

// mountVolumes writes the ConfigMap, Secret and downward API volumes of pod. A volume idemgate-NAME is mounted at /etc/idemgate/NAME.
func (c *cluster) mountVolumes(t *testing.T, pod *corev1.Pod, p *proxy) {
	for _, volume := range pod.Spec.Volumes {
		files := map[string]string{}
		switch {
		case volume.ConfigMap != nil:
			var configMap corev1.ConfigMap
			c.waitForObject(t, pod.Namespace, volume.ConfigMap.Name, &configMap)
			files = configMap.Data
		case volume.Secret != nil:
			files = c.readSecret(t, pod.Namespace)
		case volume.DownwardAPI != nil:
			for _, item := range volume.DownwardAPI.Items {
				files[item.Path] = pod.Annotations[strings.Split(item.FieldRef.FieldPath, "'")[1]]
			}
		default:
			continue
		}
		p.writeVolume(t, strings.TrimPrefix(volume.Name, "idemgate-"), files)
	}
}

// reportReady sets the status that a kubelet would, with the proxy's actual metrics port.
func (c *cluster) reportReady(t *testing.T, pod *corev1.Pod, p *proxy) {
	original := pod.DeepCopy()
	pod.Labels[api.MetricsPortLabel] = strconv.Itoa(p.metricsPort)
	pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, "127.0.0.1"
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	testutil.Must(t, c.Status().Patch(t.Context(), pod, client.MergeFrom(original)))
}

// injectedPod is a pod that the webhook injected, with its running sidecar.
type injectedPod struct {
	*proxy
	pod *corev1.Pod
}

func (c *cluster) startSidecarPod(t *testing.T, namespace string, servicePort int) injectedPod {
	p := injectedPod{newProxy(t), newPod(t, namespace, "payments", "sidecar", servicePort)}
	testutil.Must(t, c.Create(t.Context(), p.pod))
	c.waitForNewRevision(t, p)
	p.start(t)
	c.reportReady(t, p.pod, p.proxy)
	return p
}

// waitForNewRevision updates the pod's volumes when its annotations change, as the kubelet does.
func (c *cluster) waitForNewRevision(t *testing.T, p injectedPod) {
	t.Helper()
	previous := p.pod.Annotations[api.RevisionAnnotation]
	testutil.WaitUntil(t, "a change of the pod's annotations", func() bool {
		testutil.Must(t, c.Get(t.Context(), client.ObjectKeyFromObject(p.pod), p.pod))
		return p.pod.Annotations[api.RevisionAnnotation] != previous
	})
	c.mountVolumes(t, p.pod, p.proxy)
}

func findContainer(containers []corev1.Container, name string) corev1.Container {
	return containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })]
}
