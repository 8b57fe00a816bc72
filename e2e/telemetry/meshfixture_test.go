package telemetry_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// The indexes of the mesh's ports.
const (
	gatewayPort    = 0
	firstAdminPort = 5
	jaegerPort     = 9
	valkeyPort     = 10
)

var meshProxies = []string{"gateway", "orders", "payments"}

// mesh is a running examples/mesh, with a copy of its policies.
type mesh struct {
	*testserver.Process
	ports, env                      []string
	policyDirectory, stateDirectory string
	client                          *harness.Client
}

func startMesh(t *testing.T) *mesh {
	harness.CLI(t)
	m := &mesh{policyDirectory: t.TempDir(), client: harness.NewClient(t, harness.HTTP1)}
	testutil.Must(t, os.CopyFS(m.policyDirectory, os.DirFS(filepath.Join(testutil.Root(), "examples", "mesh"))))
	for range valkeyPort + 1 {
		m.ports = append(m.ports, strconv.Itoa(testserver.FreePort(t)))
	}
	m.stateDirectory = filepath.Join(testutil.Root(), ".cache", "mesh", m.ports[gatewayPort])
	m.env = append(os.Environ(), "BIN="+filepath.Dir(harness.Library(t)), "PORTS="+strings.Join(m.ports, " "), "POLICIES="+m.policyDirectory)
	// A first build takes longer than the mesh is given to start.
	runCommand(t, m.newScript("tools/jaeger/path"))
	m.Process = testserver.Run(t, m.newScript("examples/mesh/run"))
	m.WaitUntilReady("the mesh to start", func() error {
		if !strings.Contains(m.Output(), "The mesh is running") {
			return errors.New("the start-up message is not in the output")
		}
		return nil
	})
	for i := range meshProxies {
		waitForPage(t, m.address(firstAdminPort+i), "/readyz?strict", http.StatusOK)
	}
	return m
}

func (m *mesh) address(portIndex int) string { return "127.0.0.1:" + m.ports[portIndex] }
func (m *mesh) jaegerURL() string            { return "http://" + m.address(jaegerPort) }

func (m *mesh) newScript(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(testutil.Root(), path), args...)
	cmd.Env = m.env
	return cmd
}

func runCommand(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	text, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, text)
	}
	return string(text)
}

// setPolicies loads the example's policies with these pairs of old and new text replaced.
func (m *mesh) setPolicies(t *testing.T, replacements ...string) {
	t.Helper()
	version := "v" + rand.Text()[:8]
	replacer := strings.NewReplacer(append(replacements, "version: 1", "version: "+version)...)
	for _, name := range meshProxies {
		text, err := os.ReadFile(filepath.Join(testutil.Root(), "examples", "mesh", name, "policy.yaml"))
		testutil.Must(t, err)
		harness.WriteFile(t, filepath.Join(m.policyDirectory, name, "policy.yaml"), replacer.Replace(string(text)))
	}
	for i, name := range meshProxies {
		testutil.WaitUntilSuccess(t, name+" to load its policy", func() error {
			if page := waitForPage(t, m.address(firstAdminPort+i), "/policies", http.StatusOK); !strings.Contains(page, version) {
				return errors.New(page)
			}
			return nil
		})
	}
}

func (m *mesh) configureValkey(t *testing.T, setting string) {
	t.Helper()
	conn, err := net.Dial("tcp", m.address(valkeyPort))
	testutil.Must(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "CONFIG SET %s\r\n", setting)
	if reply, err := bufio.NewReader(conn).ReadString('\n'); reply != "+OK\r\n" {
		t.Fatalf("CONFIG SET %s: %q, %v", setting, reply, err)
	}
}

// orderPrefix starts every order id, so that a test can search for any of them.
const orderPrefix = "purchase-"

func newOrderID() string { return orderPrefix + rand.Text() }

// newOrder returns a request with pairs of header names and values. The account is the same for all orders.
func newOrder(id, key string, headers ...string) harness.Request {
	request := harness.Request{
		Path: "/v1/orders", Key: key, Account: "acct_1", Body: fmt.Sprintf(`{"order_id":%q,"item":"kettle","amount":1200}`, id), Header: http.Header{},
	}
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	return request
}

// submit sends a request to the gateway, and returns the payment that the response names, if any.
func (m *mesh) submit(t *testing.T, request harness.Request, expectedStatus int) (payment string) {
	t.Helper()
	response := m.client.Send(t, m.address(gatewayPort), request)
	if response.Status != expectedStatus {
		t.Fatalf("got %v, expected status %d", response, expectedStatus)
	}
	return strings.Join(findAll(`(pay_\d+)`, response.Body), ",")
}

// runCLI runs a command with the settings of a proxy, and returns its standard output and exit code.
func (m *mesh) runCLI(t *testing.T, proxy string, args ...string) (stdout string, exitCode int) {
	t.Helper()
	cmd := exec.Command(harness.CLI(t), append(args, "--config", filepath.Join(m.stateDirectory, proxy+".yaml"))...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = testutil.Root(), &stderr
	out, err := cmd.Output()
	if exitCode = cmd.ProcessState.ExitCode(); exitCode != 0 && exitCode != 1 {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return string(out), exitCode
}

// traceResult is the output of "idemgate trace --json".
type traceResult struct {
	RanTwice string `json:"ran_twice"`
	Attempts []struct {
		Namespace, Outcome, URL string
		Run                     int
		KeyHash                 string `json:"key_hash"`
		RecordID                string `json:"record_id"`
		TraceID                 string `json:"trace_id"`
	}
	Findings []struct {
		Kind, Namespace, Message string
		Attempts                 []int
	}
	Warnings []string
}

// expectTrace waits until "idemgate trace" finds attemptCount attempts and has the findings, each written as NAMESPACE:KIND.
// Spans arrive one by one, so earlier results can be incomplete.
func (m *mesh) expectTrace(t *testing.T, flags string, attemptCount int, ranTwice string, findings ...string) (result traceResult) {
	t.Helper()
	testutil.WaitUntilSuccess(t, "idemgate trace "+flags, func() error {
		stdout, exitCode := m.runCLI(t, "gateway", append(strings.Fields("trace "+flags), "--json", "--jaeger", m.jaegerURL())...)
		result = traceResult{}
		testutil.Must(t, json.Unmarshal([]byte(stdout), &result))
		var got []string
		for _, finding := range result.Findings {
			got = append(got, finding.Namespace+":"+finding.Kind)
		}
		isNegative := ranTwice != "no" || attemptCount == 0
		isIncomplete := strings.Contains(stdout, "only Envoy's span")
		if isIncomplete || len(result.Attempts) != attemptCount || result.RanTwice != ranTwice || !slices.Equal(got, findings) || (exitCode == 1) != isNegative {
			return fmt.Errorf("expected %d attempts, ran_twice %s and %q; got %d attempts, %q, exit code %d and %s",
				attemptCount, ranTwice, findings, len(result.Attempts), got, exitCode, stdout)
		}
		return nil
	})
	return result
}
