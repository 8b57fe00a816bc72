//go:build cluster

package cluster

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// The network namespace is private, so its addresses and ports are fixed.
const (
	nodeIP       = "10.88.0.1"
	apiURL       = "https://" + nodeIP + ":6443"
	upstreamAddr = nodeIP + ":8000"
	kubeconfig   = "/root/.kube/config"
	// dnsmasq reloads this file when it changes.
	hostsFile = "/etc/cluster-hosts/services"
	// waitTimeout bounds the wait for a rollout on a loaded machine.
	waitTimeout = 5 * time.Minute
)

var nodeFiles = map[string]string{
	"/etc/containerd/config.toml": `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:test"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
containerd.snapshotter = "overlayfs"
cni.bin_dir = "/inputs/cni"`,
	"/etc/cni/net.d/bridge.conflist": `{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
		"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipMasq": false,
		"ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}`,
	"/etc/kubelet.json": `{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
		"featureGates": {"KubeletInUserNamespace": true}, "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
		"authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
		"cgroupsPerQOS": false, "enforceNodeAllocatable": [], "failSwapOn": false, "localStorageCapacityIsolation": false,
		"makeIPTablesUtilChains": false, "evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100,
		"resolvConf": "", "clusterDomain": "cluster.local", "clusterDNS": ["10.88.0.1"]}`,
	"/etc/kube-proxy.json": `{"apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
		"clientConnection": {"kubeconfig": "/root/.kube/config"}, "mode": "nftables", "nftables": {"masqueradeAll": true},
		"conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"}}`,
	hostsFile: "",
}

// node is a one-node cluster, and the upstream to which its pods' services forward.
type node struct {
	client   *http.Client
	token    string
	upstream *harness.Service
}

func startNode(t *testing.T) *node {
	checkContainment(t)
	authority := testserver.NewAuthority(t)
	certificate := authority.Issue(t, nodeIP, "10.96.0.1")
	n := &node{token: rand.Text(), upstream: harness.NewService(t)}
	n.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authority.Pool}}, Timeout: testutil.WaitTimeout}
	listener, err := net.Listen("tcp", upstreamAddr)
	testutil.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go http.Serve(listener, n.upstream) //nolint:errcheck // It ends when the listener closes.

	for path, content := range nodeFiles {
		writeFile(t, path, content)
	}
	writeFile(t, "/etc/tokens", n.token+",admin,admin,system:masters\n")
	writeFile(t, kubeconfig, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: test,
		clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}], users: [{name: test, user: {token: %q}}],
		contexts: [{name: test, context: {cluster: test, user: test}}]}`, apiURL, authority.CAFile, n.token))

	startDaemon(t, "containerd")
	startDaemon(t, "etcd", "--data-dir=/var/lib/etcd", "--unsafe-no-fsync")
	startDaemon(t, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--advertise-address="+nodeIP, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file", certificate.CertFile, "--tls-private-key-file", certificate.KeyFile, "--token-auth-file=/etc/tokens", "--authorization-mode=RBAC",
		"--service-account-issuer=test", "--service-account-key-file", certificate.CertFile, "--service-account-signing-key-file", certificate.KeyFile,
		"--kubelet-preferred-address-types=InternalIP", "--enable-priority-and-fairness=false")
	importImages(t)
	waitUntil(t, "the API server", func() error { return n.get("/readyz", nil) })
	startDaemon(t, "kube-controller-manager", "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--service-account-private-key-file", certificate.KeyFile, "--root-ca-file", authority.CAFile,
		"--flex-volume-plugin-dir=/var/lib/plugins", "--node-monitor-grace-period=10m")
	startDaemon(t, "kube-scheduler", "--kubeconfig", kubeconfig, "--leader-elect=false", "--secure-port=0")
	startDaemon(t, "kubelet", "--kubeconfig", kubeconfig, "--config=/etc/kubelet.json", "--node-ip", nodeIP, "--volume-plugin-dir=/var/lib/plugins")
	waitUntil(t, "the node to register", func() error { return n.get("/api/v1/nodes/node", nil) })
	startDaemon(t, "kube-proxy", "--config=/etc/kube-proxy.json")
	startDaemon(t, "dnsmasq", "--no-daemon", "--user=root", "--no-resolv", "--no-hosts", "--local=/#/",
		"--hostsdir", filepath.Dir(hostsFile), "--listen-address", nodeIP, "--bind-interfaces")
	go n.publishServices(t)
	runCommand(t, "kubectl", "wait", "--for=condition=Ready", "node/node", "--timeout", waitTimeout.String())
	return n
}

// checkContainment stops the test before it starts anything, unless it runs under ./contain.
func checkContainment(t *testing.T) {
	idMap, err := os.ReadFile("/proc/self/uid_map")
	testutil.Must(t, err)
	interfaces, err := net.Interfaces()
	testutil.Must(t, err)
	if strings.Join(strings.Fields(string(idMap)), " ") != "0 200000 65536" || len(interfaces) != 2 || interfaces[1].Name != "cni0" {
		t.Fatalf("run this test with make test-cluster: the uid map is %q, and the interfaces are %v", idMap, interfaces)
	}
	for line := range strings.Lines(harness.ReadFile(t, "/proc/self/mounts")) {
		fields := strings.Fields(line)
		if isShared := strings.HasPrefix(fields[2], "cgroup") || fields[1] == "/usr"; isShared && !strings.HasPrefix(fields[3], "ro,") {
			t.Fatalf("a mount of the host is writable: %s", line)
		}
	}
}

func importImages(t *testing.T) {
	waitUntil(t, "containerd", func() error { _, err := tryCommand("ctr", "version"); return err })
	archives, err := filepath.Glob("/inputs/images/*.tar")
	testutil.Must(t, err)
	for _, archive := range archives {
		runCommand(t, "ctr", "--namespace=k8s.io", "images", "import", archive)
	}
}

// publishServices keeps a DNS record for each Service, until the test ends.
func (n *node) publishServices(t *testing.T) {
	var published string
	for ticks := time.Tick(500 * time.Millisecond); t.Context().Err() == nil; <-ticks {
		var services list[service]
		if n.get("/api/v1/services", &services) != nil {
			continue
		}
		var hosts strings.Builder
		for _, s := range services.Items {
			fmt.Fprintf(&hosts, "%s %s.%s.svc.cluster.local\n", s.Spec.ClusterIP, s.Metadata.Name, s.Metadata.Namespace)
		}
		if hosts.String() != published && os.WriteFile(hostsFile, []byte(hosts.String()), 0o644) == nil {
			published = hosts.String()
		}
	}
}

// createVolume adds a local PersistentVolume for one claim.
func createVolume(t *testing.T) {
	name := strings.ToLower(rand.Text())
	testutil.Must(t, os.MkdirAll("/volumes/"+name, 0o755))
	runCommand(t, "kubectl", "create", "-f", writeManifest(t, `{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": %q}, "spec": {
		"capacity": {"storage": "4Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/volumes/%[1]s"},
		"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}}}}`, name))
}

// get decodes a resource of the API server into result, unless that is nil.
func (n *node) get(path string, result any) error {
	request, err := http.NewRequest(http.MethodGet, apiURL+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+n.token)
	response, err := n.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode != http.StatusOK:
		return fmt.Errorf("GET %s: %s: %s", path, response.Status, body)
	case result == nil:
		return nil
	}
	return json.Unmarshal(body, result)
}

func startDaemon(t *testing.T, program string, args ...string) *testserver.Process {
	log, err := os.Create("/var/log/" + program + ".log")
	testutil.Must(t, err)
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	return testserver.Run(t, cmd)
}
