package harness

import (
	"net"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// Ports maps a port written in a file to the loopback host:port that takes its place.
type Ports map[int]string

var writtenPort = regexp.MustCompile(`(port_value"?: *|127\.0\.0\.1:)(\d+)`)

// MovePorts rewrites each "port_value: N" and "127.0.0.1:N" in text. It adds a free port to ports for each new N.
func MovePorts(t testing.TB, text string, ports Ports) string {
	t.Helper()
	return writtenPort.ReplaceAllStringFunc(text, func(match string) string {
		parts := writtenPort.FindStringSubmatch(match)
		written, err := strconv.Atoi(parts[2])
		testutil.Must(t, err)
		if ports[written] == "" {
			ports[written] = testserver.FreeAddr(t)
		}
		_, port, err := net.SplitHostPort(ports[written])
		testutil.Must(t, err)
		return parts[1] + port
	})
}

// File describes an Envoy that runs a given YAML configuration, from the top of the checkout.
type File struct {
	// Path is absolute, or relative to the top of the checkout.
	Path string
	// Ports says where some of the file's ports go; the others get free ones.
	Ports Ports
	// Replace swaps texts once the ports have moved. Each must occur.
	Replace map[string]string
	Version Version
	Env     []string
	Workers int
}

// FileEnvoy is an Envoy that runs a File.
type FileEnvoy struct {
	*Envoy
	// Ports has every port of the file.
	Ports Ports
}

// Addr returns the host:port to which a port of the file has moved.
func (e *FileEnvoy) Addr(written int) string { return e.Ports[written] }

// StartFile runs a configuration file until the end of the test.
func StartFile(t testing.TB, f File) *FileEnvoy {
	t.Helper()
	if f.Ports == nil {
		f.Ports = Ports{}
	}
	if !filepath.IsAbs(f.Path) {
		f.Path = filepath.Join(testutil.Root(), f.Path)
	}
	text := MovePorts(t, ReadFile(t, f.Path), f.Ports)
	for old, replacement := range f.Replace {
		if !strings.Contains(text, old) {
			t.Fatalf("%s does not hold %q", f.Path, old)
		}
		text = strings.ReplaceAll(text, old, replacement)
	}
	envoy := launch{
		version: f.Version, path: WriteFile(t, filepath.Join(t.TempDir(), "envoy.yaml"), text),
		env: f.Env, workers: f.Workers, needsLibrary: strings.Contains(text, "dynamic_module_config"),
	}
	return &FileEnvoy{envoy.start(t, listenerAddrs(t, text)...), f.Ports}
}

// listenerAddrs returns the TCP addresses of a configuration's static listeners.
func listenerAddrs(t testing.TB, config string) []string {
	t.Helper()
	var addrs []string
	listeners, _ := search(parse[object](t, config), "listeners", "")["listeners"].([]any)
	for _, listener := range listeners {
		if port, ok := search(listener.(object)["address"], "port_value", "")["port_value"].(float64); ok {
			addrs = append(addrs, "127.0.0.1:"+strconv.Itoa(int(port)))
		}
	}
	return addrs
}
