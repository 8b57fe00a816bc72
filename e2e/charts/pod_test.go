package charts

import (
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

type podTemplate struct {
	Metadata metadata
	Spec     struct {
		InitContainers, Containers    []container
		Volumes                       []volume
		TerminationGracePeriodSeconds int
	}
}

type container struct {
	Name, RestartPolicy          string
	Command, Args                []string
	VolumeMounts                 []mount
	StartupProbe, ReadinessProbe action
	Resources                    struct{ Limits struct{ Memory string } }
	Lifecycle                    struct{ PreStop action }
}

type action struct {
	Exec    struct{ Command []string }
	HTTPGet struct {
		Path string
		Port int
	}
}

type mount struct{ Name, MountPath string }

type volume struct {
	Name      string
	ConfigMap *configMapSource
	Projected struct {
		Sources []struct{ ConfigMap configMapSource }
	}
	Secret *struct {
		SecretName string
		Items      []struct{ Key, Path string }
	}
	Image *struct{ Reference string }
}

type configMapSource struct {
	Name     string
	Optional bool
}

func getPodTemplate(t *testing.T, workload object) podTemplate {
	t.Helper()
	return parse[struct{ Template podTemplate }](t, workload.Spec).Template
}

func (p podTemplate) findInitContainer(t *testing.T, name string) container {
	t.Helper()
	i := slices.IndexFunc(p.Spec.InitContainers, func(c container) bool { return c.Name == name })
	if i < 0 {
		t.Fatalf("the pod has no init container %s", name)
	}
	return p.Spec.InitContainers[i]
}

var buildImage sync.Once

// imageDir holds the programs that are in the root directory of idemgate's image.
func imageDir(t *testing.T) string {
	t.Helper()
	dir := filepath.Join(sharedDir, "image")
	buildImage.Do(func() {
		run(t, exec.Command("go", "build", "-C", testutil.Root(), "-o", dir+"/", "./tools/idemgate-pod"))
		testutil.Must(t, os.Symlink(harness.CLI(t), filepath.Join(dir, "idemgate")))
		testutil.Must(t, os.Symlink(harness.Library(t), filepath.Join(dir, "libidemgate.so")))
	})
	return dir
}

// password contains the characters that are special in a shell or a configuration file.
const password = `p "a$s' #\w0rd`

// storeSecret is the Secret that users create, here from a file saved on Windows.
var storeSecret = map[string]string{"password": "\ufeff" + password + "\r\n", "seal": testutil.Secret}

// pod simulates the kubelet. A container is a process whose mount paths are rewritten to test
// directories, so a path that it did not mount does not exist.
type pod struct {
	podTemplate
	t   *testing.T
	dir string
	// envoy names the release of Envoy in scripts/tools.txt.
	envoy string
	// edits are pairs of old and new text for ConfigMaps' files; they keep servers on loopback.
	edits []string
}

func newPod(t *testing.T, template podTemplate) *pod {
	return &pod{podTemplate: template, t: t, dir: t.TempDir(), envoy: "envoy", edits: []string{`"admin": ":`, `"admin": "127.0.0.1:`, "--listen=:", "--listen=127.0.0.1:"}}
}

func (p *pod) rewriter(c container) *strings.Replacer {
	pairs := slices.Clone(p.edits)
	for _, m := range c.VolumeMounts {
		pairs = append(pairs, m.MountPath, p.volumeDir(m.Name))
	}
	return strings.NewReplacer(pairs...)
}

func (p *pod) volume(name string) volume {
	i := slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == name })
	if i < 0 {
		p.t.Fatalf("the pod has no volume %s", name)
	}
	return p.Spec.Volumes[i]
}

func (p *pod) volumeDir(name string) string {
	if p.volume(name).Image != nil {
		return imageDir(p.t)
	}
	return filepath.Join(p.dir, name)
}

// mount fills a container's volumes from a namespace's objects, or updates them.
func (p *pod) mount(c container, namespace objects) {
	for _, m := range c.VolumeMounts {
		dir := p.volumeDir(m.Name)
		testutil.Must(p.t, os.MkdirAll(dir, 0o755))
		if files := p.files(p.volume(m.Name), namespace); len(files) > 0 {
			p.project(dir, files, p.rewriter(c))
		}
	}
}

func (p *pod) files(v volume, namespace objects) map[string]string {
	if v.Secret != nil && v.Secret.Items == nil {
		return storeSecret
	}
	files := map[string]string{}
	if v.Secret != nil {
		for _, item := range v.Secret.Items {
			files[item.Path] = storeSecret[item.Key]
		}
	}
	var sources []configMapSource
	if v.ConfigMap != nil {
		sources = append(sources, *v.ConfigMap)
	}
	for _, source := range v.Projected.Sources {
		sources = append(sources, source.ConfigMap)
	}
	configMaps := namespace.ofKind("ConfigMap")
	for _, source := range sources {
		if i := slices.IndexFunc(configMaps, func(o object) bool { return o.Metadata.Name == source.Name }); i >= 0 {
			maps.Copy(files, configMaps[i].Data)
		} else if !source.Optional {
			p.t.Fatalf("there is no ConfigMap %s", source.Name)
		}
	}
	return files
}

// project writes files as the kubelet does: into a new directory, behind a link that is swapped.
func (p *pod) project(dir string, files map[string]string, rewriter *strings.Replacer) {
	updated, err := os.MkdirTemp(dir, "..2000_01_01_")
	testutil.Must(p.t, err)
	for name, text := range files {
		testutil.Must(p.t, os.WriteFile(filepath.Join(updated, name), []byte(rewriter.Replace(text)), 0o644))
	}
	testutil.Must(p.t, os.Symlink(filepath.Base(updated), filepath.Join(dir, "..data_tmp")))
	testutil.Must(p.t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	for name := range files {
		if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
			testutil.Must(p.t, err)
		}
	}
}

// exec prepares a command inside a container.
func (p *pod) exec(c container, command []string) *exec.Cmd {
	argv := make([]string, len(command))
	for i, arg := range command {
		argv[i] = p.rewriter(c).Replace(arg)
	}
	path := os.Getenv("PATH")
	switch {
	case argv[0] == "envoy":
		argv[0] = testutil.ToolPath(p.t, p.envoy)
	case c.Name == "valkey":
		path = filepath.Dir(testutil.ToolPath(p.t, "valkey-server")) + ":" + path
	case filepath.Dir(argv[0]) == "/":
		argv[0] = imageDir(p.t) + argv[0]
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = p.dir, []string{"PATH=" + path}
	return cmd
}

func (p *pod) command(c container, namespace objects) *exec.Cmd {
	p.mount(c, namespace)
	return p.exec(c, slices.Concat(c.Command, c.Args))
}

// initialize runs the init containers in sequence. It leaves the native sidecars running, and returns the filter's, if any.
func (p *pod) initialize(namespace objects) (sidecar container, process *testserver.Process) {
	for _, c := range p.Spec.InitContainers {
		if c.RestartPolicy != "Always" {
			run(p.t, p.command(c, namespace))
		} else if started := testserver.Run(p.t, p.command(c, namespace)); c.Name == "idemgate" {
			sidecar, process = c, started
		}
	}
	return sidecar, process
}

func waitForPort(process *testserver.Process, addr string) {
	process.WaitUntilReady("it to listen on "+addr, func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
}

func getPort(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }
