package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// curlOutput is the expected output of curl for one request of an example.
type curlOutput struct {
	// status is a gRPC code if the command is the gRPC example's client.
	status   int
	replayed bool
	text     string
}

// clientTimeout marks a request that curl aborts before the response.
var clientTimeout = curlOutput{}

var mainExample = []curlOutput{
	{201, false, "pay_1"}, {201, true, "pay_1"}, {422, false, `"changed":["/amount"]`},
	clientTimeout, {201, true, "pay_2"}, {200, false, `"payments":2`},
}

var examples = map[string][]curlOutput{
	"":        mainExample,
	"extproc": mainExample,
	"graphql": {
		{200, false, "THROTTLED"}, {200, false, "charge_1"}, {200, true, "charge_1"},
		{422, false, `"changed":["/variables/amount"]`}, {200, false, `"chargeCount":1`},
	},
	"forms": {
		{201, false, `"amount":1200`}, {201, true, "pay_1"}, {422, false, `"changed":["/card/token"]`},
		{409, false, "CallerChanged"}, {200, false, `"payments":1`},
	},
	"body-key": {{201, false, "pay_1"}, {201, true, "pay_1"}, {201, false, "pay_2"}, {400, false, "KeyMissing"}, {200, false, `"payments":2`}},
	"webhook":  {{500, false, "try again"}, {200, false, `"handled":1`}, {200, true, `"handled":1`}, {200, false, `"handled":2`}, {200, false, `"events":2`}},
	"jwt":      {{201, false, "pay_1"}, {201, true, "pay_1"}, {201, false, "pay_2"}, {401, false, "Jwt"}, {200, false, `"payments":2`}},
	"grpc": {
		{0, false, "pay_1"}, {0, true, "pay_1"}, {3, false, "changed: /amount"}, clientTimeout, {0, true, "pay_2"},
	},
	"gateway": {clientTimeout, {201, true, "pay_1"}, {503, false, "no healthy upstream"}, {503, false, "no healthy upstream"}, {200, false, `"payments":1`}},
}

// demo is a running "make run".
type demo struct {
	*testserver.Process
	ports []int
}

// reserveFourPorts returns four consecutive free ports.
func reserveFourPorts(t *testing.T) []int {
	for {
		ports := []int{testserver.FreePort(t)}
		for len(ports) < 4 && reservePort(t, ports[0]+len(ports)) {
			ports = append(ports, ports[0]+len(ports))
		}
		if len(ports) == 4 {
			return ports
		}
	}
}

// reservePort reserves a TCP port as testserver.FreePort does, by binding the UDP port with the same number.
func reservePort(t *testing.T, port int) bool {
	reservation, err := net.ListenPacket("udp", formatLoopbackAddr(port))
	if err != nil {
		return false
	}
	t.Cleanup(func() { reservation.Close() })
	return !isListening(port)
}

func isListening(port int) bool {
	conn, err := net.Dial("tcp", formatLoopbackAddr(port))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

func formatLoopbackAddr(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// startDemo runs "make run" in its own process group, as a terminal does. It skips the build, because the examples run
// concurrently.
func startDemo(t *testing.T, example string, ports []int) demo {
	cmd := exec.Command("make", "-C", testutil.Root(), "--assume-old=build", "--assume-old=demo-service", "run", "EXAMPLE="+example, "PORT="+strconv.Itoa(ports[0]))
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	d := demo{testserver.Run(t, cmd), ports}
	t.Cleanup(d.interrupt)
	return d
}

// interrupt sends SIGINT to the process group, as Ctrl-C does, and waits for the exit.
func (d demo) interrupt() {
	select {
	case <-d.Exited():
	default:
		_ = syscall.Kill(-d.Pid(), syscall.SIGINT)
		<-d.Exited()
	}
}

func (d demo) waitForOutput(text string) {
	d.WaitUntilReady("make run to print "+text, func() error {
		if !strings.Contains(d.Output(), text) {
			return os.ErrNotExist
		}
		return nil
	})
}

// readCommands returns the shell commands that the demo has printed.
func (d demo) readCommands() []string {
	d.waitForOutput("Ctrl-C")
	var paragraphs []string
	for paragraph := range strings.SplitSeq(d.Output(), "\n\n") {
		if strings.HasPrefix(paragraph, "# ") {
			paragraphs = append(paragraphs, paragraph)
		}
	}
	return paragraphs
}

func (d demo) runCommand(t *testing.T, command string, expected curlOutput) {
	t.Helper()
	countCharges := func() int { return strings.Count(d.Output(), "service: charged") }
	before, out := countCharges(), ""
	// On a loaded machine, curl can time out before it sends the request, or retry before the response.
	testutil.WaitUntil(t, "a response to "+command, func() bool {
		cmd := exec.Command("bash", "-c", command)
		cmd.Dir, cmd.Env = testutil.Root(), append(os.Environ(), "no_proxy=127.0.0.1")
		data, _ := cmd.Output()
		out = string(data)
		return !strings.Contains(out, "RequestInProgress") && (expected != clientTimeout || countCharges() > before)
	})
	if expected == clientTimeout {
		return
	}
	hasStatus := strings.HasPrefix(out, fmt.Sprint("HTTP/1.1 ", expected.status)) || strings.HasPrefix(out, fmt.Sprintf("status: %d ", expected.status))
	if !hasStatus || !strings.Contains(out, expected.text) ||
		strings.Contains(out, "idempotent-replayed: true") != expected.replayed {
		t.Errorf("%s\nexpected %+v, got:\n%s", command, expected, out)
	}
}

func TestMakeRun(t *testing.T) {
	t.Parallel()
	harness.Library(t)
	harness.CLI(t)
	if out, err := exec.Command("make", "-C", testutil.Root(), "demo-service").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	scripts, err := filepath.Glob(filepath.Join(testutil.Root(), "examples", "*", "requests.sh"))
	testutil.Must(t, err)
	for _, script := range scripts {
		if examples[filepath.Base(filepath.Dir(script))] == nil {
			t.Errorf("%s is not tested", script)
		}
	}

	tests := map[string]func(*testing.T){"a port is in use": testPortInUse, "no such example": func(t *testing.T) {
		expectExit(t, startDemo(t, "nothing", reserveFourPorts(t)).Process, false, "nothing", "webhook")
	}}
	for example, responses := range examples {
		tests["EXAMPLE="+example] = func(t *testing.T) { runExample(t, example, responses) }
	}
	runConcurrently(t, tests)
}

func runExample(t *testing.T, example string, responses []curlOutput) {
	d := startDemo(t, example, reserveFourPorts(t))
	requests := d.readCommands()
	if len(requests) != len(responses) {
		t.Fatalf("%d requests are printed, expected %d", len(requests), len(responses))
	}
	for i, command := range requests {
		d.runCommand(t, command, responses[i])
	}
	d.waitForOutput(" outcome=hit")
	// The fingerprint is keyed with a secret that the process generates, so only its form is known.
	if logged := regexp.MustCompile(`request_fingerprint=[0-9a-f]{64} outcome=miss`); !logged.MatchString(d.Output()) {
		t.Errorf("the access log does not match %v", logged)
	}

	d.interrupt()
	for _, port := range d.ports {
		if isListening(port) {
			t.Errorf("port %d is still open after Ctrl-C", port)
		}
	}
}

func testPortInUse(t *testing.T) {
	ports := reserveFourPorts(t)
	listener, err := net.Listen("tcp", formatLoopbackAddr(ports[1]))
	testutil.Must(t, err)
	defer listener.Close()
	expectExit(t, startDemo(t, "", ports).Process, false, fmt.Sprintf("port %d is taken", ports[1]), "PORT=")
}

func TestShippedConfiguration(t *testing.T) {
	t.Parallel()
	for _, version := range []harness.Version{harness.Latest, harness.OldestModule} {
		env := &testEnvironment{upstream: harness.NewService(t)}
		envoy := harness.StartFile(t, harness.File{Path: "envoy.yaml", Version: version, Ports: harness.Ports{10001: env.upstream.Addr}})
		env.a = &harness.Gateway{Addr: envoy.Addr(10000), Admin: envoy.Addr(10002), Envoy: envoy.Envoy}
		env.b = env.a
		for _, text := range loadSampleBodies(t) {
			sc := env.newScenario(t, "v1", variants[0])
			sc.expectReplayOnBoth(sc.sendFirstAttempt(env.a, withBody(text), withHost("any.host")), withBody(text), withHost("any.host"))
			sc.expectUpstreamBody(text)
		}
		env.newScenario(t, "v1", variants[0]).expectSeparateRecords(withAccount("alice"), withAccount("bob"))
		env.expectIdle(t)
	}
}
