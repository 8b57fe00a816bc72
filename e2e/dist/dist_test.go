package dist

import (
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/internal/version"
)

const (
	baseName      = "idemgate-" + version.Number + "-linux-" + runtime.GOARCH
	platformChart = "idemgate-" + version.Number + ".tgz"
	policyChart   = "idemgate-policy-" + version.Number + ".tgz"
)

func TestRelease(t *testing.T) {
	release := t.TempDir()
	run(t, testutil.Root(), "make", "dist", "DIST="+release, "DIST_FLAGS=")

	checked := run(t, release, "sha256sum", "--check", "--strict", "SHA256SUMS")
	for _, name := range []string{baseName + ".tar.gz", baseName + ".oci.tar", platformChart, policyChart} {
		if !strings.Contains(checked, name+": OK") {
			t.Errorf("no checksum covers %s:\n%s", name, checked)
		}
	}
	t.Run("archive", func(t *testing.T) {
		testArchive(t, filepath.Join(unpack(t, filepath.Join(release, baseName+".tar.gz")), baseName))
	})
	t.Run("image", func(t *testing.T) { testImage(t, unpack(t, filepath.Join(release, baseName+".oci.tar"))) })
	t.Run("charts", func(t *testing.T) { testCharts(t, release) })
}

func testArchive(t *testing.T, dir string) {
	run(t, dir, "sha256sum", "--check", "--strict", "SHA256SUMS")
	assertContains(t, run(t, dir, "bin/idemgate", "version"), version.Number)
	run(t, dir, "bin/idemgate", "check", "examples/policies")
	assertContains(t, harness.ReadFile(t, filepath.Join(dir, "THIRD-PARTY-NOTICES")), "==== github.com/gomodule/redigo v", "Apache License")

	envoy := runModule(t, dir, "bin")
	for line := range strings.Lines(envoy.Output()) {
		if strings.Contains(line, "[dynamic_modules]") && strings.Contains(line, "idemgate") {
			assertContains(t, line, version.Number)
			return
		}
	}
	t.Error("the filter logged nothing")
}

func testImage(t *testing.T, layout string) {
	type descriptor struct{ Digest string }
	blob := func(d descriptor) string {
		path := filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
		if sum := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(harness.ReadFile(t, path)))); sum != d.Digest {
			t.Fatalf("the blob %s has the digest %s", d.Digest, sum)
		}
		return path
	}
	index := readJSON[struct{ Manifests []descriptor }](t, filepath.Join(layout, "index.json"))
	manifest := readJSON[struct {
		Config descriptor
		Layers []descriptor
	}](t, blob(index.Manifests[0]))
	image := readJSON[struct {
		OS, Architecture string
		Config           struct {
			User       string
			Entrypoint []string
		}
	}](t, blob(manifest.Config))
	if image.OS != "linux" || image.Architecture != runtime.GOARCH || image.Config.User != "65532:65532" || len(manifest.Layers) != 1 {
		t.Fatalf("the image is %+v, with %d layers", image, len(manifest.Layers))
	}
	root := unpack(t, blob(manifest.Layers[0]))
	entrypoint, podTool := filepath.Join(root, image.Config.Entrypoint[0]), filepath.Join(root, "idemgate-pod")
	assertStaticallyLinked(t, entrypoint)
	assertStaticallyLinked(t, podTool)
	assertStaticallyLinked(t, filepath.Join(root, "idemgate-controller"))
	assertContains(t, harness.ReadFile(t, filepath.Join(root, "THIRD-PARTY-NOTICES")), "==== sigs.k8s.io/controller-runtime v")
	assertContains(t, harness.ReadFile(t, filepath.Join(root, "etc/ssl/certs/ca-certificates.crt")), "BEGIN CERTIFICATE")

	// Only the policies and configurations come from the checkout.
	examples := t.TempDir()
	run(t, testutil.Root(), "cp", "--recursive", "--parents", "envoy.yaml", "examples/policies", "examples/extproc", examples)
	t.Run("image volume", func(t *testing.T) {
		runModule(t, examples, root)
	})
	t.Run("init container", func(t *testing.T) {
		volume := t.TempDir()
		run(t, "/", podTool, "copy", volume)
		runModule(t, examples, volume)
	})
	t.Run("ext_proc server", func(t *testing.T) {
		service := harness.NewService(t)
		ports := harness.Ports{servicePort: service.Addr, serverPort: testserver.FreeAddr(t)}
		settings := harness.MovePorts(t, harness.ReadFile(t, filepath.Join(examples, "examples/extproc/idemgate.yaml")), ports)
		serve := exec.Command(entrypoint, "serve", "--listen", ports[serverPort], "--config", harness.WriteFile(t, filepath.Join(t.TempDir(), "idemgate.yaml"), settings))
		serve.Dir, serve.Env = examples, []string{}
		server := testserver.Run(t, serve)
		testutil.WaitUntil(t, "the server", func() bool { return strings.Contains(server.Output(), "listening") })
		assertReplay(t, startEnvoy(t, examples, "examples/extproc/envoy.yaml", ports), ports[listenerPort])
	})
}

func testCharts(t *testing.T, release string) {
	helm := testutil.ToolPath(t, "helm")
	assertContains(t, run(t, release, helm, "template", platformChart, "--set=envoyGateway.enabled=true,monitoring.alerts.enabled=true"),
		"image: idemgate:"+version.Number, "alert: ", `"panels"`)
	example := filepath.Join(testutil.Root(), "charts", "idemgate-policy", "ci", "sidecar-values.yaml")
	assertContains(t, run(t, release, helm, "template", policyChart, "--values", example), `image: "idemgate:`+version.Number)
	if out, err := exec.Command(helm, "template", filepath.Join(release, policyChart), "--values", example, "--set=atach=istio").CombinedOutput(); err == nil {
		t.Errorf("the package accepted a misspelt value:\n%s", out)
	}
}

// The ports in the shipped examples.
const listenerPort, servicePort, serverPort = 10000, 10001, 10003

// runModule runs the envoy.yaml in dir, with the library in modules, and checks a replay.
func runModule(t *testing.T, dir, modules string) *testserver.Process {
	ports := harness.Ports{servicePort: harness.NewService(t).Addr}
	envoy := startEnvoy(t, dir, "envoy.yaml", ports, "ENVOY_DYNAMIC_MODULES_SEARCH_PATH="+modules)
	assertReplay(t, envoy, ports[listenerPort])
	return envoy
}

func startEnvoy(t *testing.T, dir, config string, ports harness.Ports, env ...string) *testserver.Process {
	cmd := exec.Command(testutil.ToolPath(t, "envoy"), "--disable-hot-restart", "--concurrency", "1",
		"--config-yaml", harness.MovePorts(t, harness.ReadFile(t, filepath.Join(dir, config)), ports))
	cmd.Dir, cmd.Env = dir, append([]string{}, env...)
	return testserver.Run(t, cmd)
}

// assertReplay waits for process to serve addr, then makes one payment twice.
func assertReplay(t *testing.T, process *testserver.Process, addr string) {
	t.Helper()
	process.WaitUntilReady("Envoy", func() error { _, _, err := harness.Get("http://" + addr); return err })
	client := harness.NewClient(t, harness.HTTP1)
	payment := harness.Request{Key: "k", Account: "a", Body: `{"amount": 1, "currency": "usd"}`}
	first, retry := client.Send(t, addr, payment), client.Send(t, addr, payment)
	if first.Status != http.StatusCreated || first.Replayed() || !retry.Replayed() || retry.Body != first.Body {
		t.Errorf("the payment got %v, and its retry %v", first, retry)
	}
}

// assertStaticallyLinked fails for a program that needs a dynamic loader, which the image lacks.
func assertStaticallyLinked(t *testing.T, path string) {
	program, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Errorf("%s is not linked statically", path)
	}
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%.1000s", part, text)
		}
	}
}

func unpack(t *testing.T, archive string) string {
	dir := t.TempDir()
	run(t, dir, "tar", "--extract", "--file", archive)
	return dir
}

func readJSON[T any](t *testing.T, path string) T {
	var value T
	if err := json.Unmarshal([]byte(harness.ReadFile(t, path)), &value); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	return value
}

func run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}
