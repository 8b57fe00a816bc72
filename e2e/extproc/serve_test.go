package extproc_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
)

const (
	exampleEnvoy                            = "examples/extproc/envoy.yaml"
	publicPort, upstreamPort, processorPort = 10000, 10001, 10003
)

// example runs the two configuration files of examples/extproc on free ports.
type example struct {
	fixture
	ports    harness.Ports
	settings string
}

func newExample(t *testing.T) *example {
	upstream := harness.NewService(t)
	e := &example{
		fixture: fixture{t: t, upstream: upstream, client: harness.NewClient(t, harness.HTTP1)},
		ports:   harness.Ports{upstreamPort: upstream.Addr, processorPort: testserver.FreeAddr(t)},
	}
	shipped := harness.ReadFile(t, filepath.Join(testutil.Root(), "examples/extproc/idemgate.yaml"))
	// The generated secret is replaced by a known one, so that a test can compute the hashes in the log.
	shipped = strings.Replace(shipped, "url: memory://", "url: memory://\n  secretsFile: "+testutil.SecretsFile(t), 1)
	e.settings = harness.WriteFile(t, filepath.Join(t.TempDir(), "idemgate.yaml"), harness.MovePorts(t, shipped, e.ports))
	return e
}

func (e *example) startEnvoy(version harness.Version, replace map[string]string) {
	delete(e.ports, publicPort)
	envoy := harness.StartFile(e.t, harness.File{Path: exampleEnvoy, Ports: e.ports, Version: version, Replace: replace})
	e.Gateway = &harness.Gateway{Addr: envoy.Addr(publicPort), Envoy: envoy.Envoy}
}

func TestShippedExample(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		e := newExample(t)
		processor := harness.Serve(t, e.settings, e.ports[processorPort], nil)
		e.startEnvoy(version, nil)
		e.expectSingleExecution(newPayment("k"))
		plain, err := store.ParseHash(e.upstream.Last("k").Header.Get("Idempotency-Fingerprint"))
		testutil.Must(t, err)
		fingerprint := store.NewSecret([]byte(testutil.Secret)).HashFingerprint(canon.Fingerprint(plain)).String()
		waitForLog(t, &e.Envoy.Server, "POST /v1/payments 201 request_fingerprint="+fingerprint+" outcome=miss\n")
		waitForLog(t, &e.Envoy.Server, "POST /v1/payments 201 request_fingerprint="+fingerprint+" outcome=hit\n")

		largest := newPayment("largest")
		largest.Body += strings.Repeat(" ", 1<<20-len(largest.Body))
		e.expectSingleExecution(largest)
		expectNoDiagnostics(t, processor)

		processor.Kill()
		e.expectStatus(newPayment("late"), 500)
		e.expectExecutionCount("late", 0)
	})
}

func TestExampleBoundsEnvoysMemoryForSlowClients(t *testing.T) {
	t.Parallel()
	const maxHeapBytes, responseBytes, clientCount = 64 << 20, 1 << 20, 400
	e := newExample(t)
	harness.Serve(t, e.settings, e.ports[processorPort], nil)
	e.startEnvoy(harness.Latest, map[string]string{"536870912": fmt.Sprint(maxHeapBytes), "refresh_interval: 0.25s": "refresh_interval: 0.01s"})
	e.upstream.On("k", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, responseBytes)) })
	first := newPayment("k")
	first.Host = "shop.test"
	e.expectStatus(first, 200)

	transport := &http.Transport{Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 1 << 30}}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	for range clientCount {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+e.Addr+"/v1/payments", strings.NewReader(first.Body))
		testutil.Must(t, err)
		request.Host, request.Header = first.Host, e.upstream.Last("k").Header.Clone()
		request.Header.Del("Idempotency-Record")
		if unread, err := transport.RoundTrip(request); err == nil {
			defer unread.Body.Close()
		}
	}
	metrics := e.Envoy.Metrics(t)
	if metrics.Sum("envoy_http_downstream_rq_xx", "envoy_response_code_class=2")*responseBytes < maxHeapBytes/2 {
		t.Fatal("too few replays were sent to fill Envoy's heap")
	}
	_, text, err := harness.Get("http://" + e.Envoy.Admin + "/memory")
	testutil.Must(t, err)
	var memory struct {
		Allocated int `json:"allocated,string"`
	}
	if testutil.Must(t, json.Unmarshal([]byte(text), &memory)); memory.Allocated == 0 || memory.Allocated > 2*maxHeapBytes {
		t.Errorf("Envoy has allocated %d bytes, with a limit of %d", memory.Allocated, maxHeapBytes)
	}
}

func TestUnixSocket(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		dir, err := os.MkdirTemp("", "idemgate") //nolint:usetesting // A socket's path has at most 107 bytes.
		if err != nil {
			t.Fatal(err)
		}
		defer os.RemoveAll(dir)
		e, socket := newExample(t), filepath.Join(dir, "s")
		serve := func() *harness.Server {
			cmd := exec.Command(harness.CLI(t), "serve", "--config", e.settings, "--listen", "unix://"+socket)
			cmd.Dir = testutil.Root()
			processor := &harness.Server{Process: testserver.Run(t, cmd)}
			waitForLog(t, processor, "listening")
			return processor
		}
		serve().Kill() // The socket file remains.
		serve()
		_, port, _ := strings.Cut(e.ports[processorPort], ":")
		e.startEnvoy(version, map[string]string{
			"socket_address: {address: 127.0.0.1, port_value: " + port + "}": "pipe: {path: " + socket + "}",
		})
		e.expectSingleExecution(newPayment("k"))
	})
}

func TestMutualTLS(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		e, authority := newExample(t), testserver.NewAuthority(t)
		server := authority.Issue(t, "127.0.0.1")
		harness.Serve(t, e.settings, e.ports[processorPort], nil, "--tls-cert", server.CertFile, "--tls-key", server.KeyFile, "--tls-client-ca", authority.CAFile)
		connectAs := func(client testserver.Certificate) {
			const cluster = "    - name: idemgate\n"
			e.startEnvoy(version, map[string]string{cluster: cluster + fmt.Sprintf(`      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificates: [{certificate_chain: {filename: %q}, private_key: {filename: %q}}]
            validation_context: {trusted_ca: {filename: %q}}
`, client.CertFile, client.KeyFile, authority.CAFile)})
		}
		connectAs(testserver.NewAuthority(t).Issue(t, "untrusted"))
		e.expectStatus(newPayment("k"), 500)
		connectAs(authority.Issue(t, "envoy"))
		e.expectSingleExecution(newPayment("k"))
	})
}

func TestDrainCompletesAndSavesAttempts(t *testing.T) {
	runOnEachEnvoy(t, func(t *testing.T, version harness.Version) {
		r := startFixture(t, version, harness.Config{Policy: allModesPolicy, Relay: harness.RelayToService, Store: testserver.StartValkey(t).URL})
		requests := []harness.Request{newPayment("relayed"), {Path: "/forwarded", Key: "forwarded", Body: "{}"}, newPayment("disconnected")}
		var holds []*harness.Hold
		var calls []*harness.Call
		for i, request := range requests {
			holds = append(holds, r.upstream.Hold(t, request.Key))
			calls = append(calls, r.client.Start(t, r.Addr, request))
			holds[i].Arrived(t)
		}
		calls[2].Disconnect()

		r.Processor.Signal(syscall.SIGTERM)
		testutil.WaitUntil(t, "new requests to be rejected", func() bool {
			return r.client.Send(t, r.Addr, harness.Request{Path: "/other"}).Status == 500
		})
		for i := range 2 {
			holds[i].Release()
			if response := calls[i].Wait(t); response.Status != 201 {
				t.Errorf("%s: %v", requests[i].Key, response)
			}
		}
		holds[2].Release()
		if err := r.Processor.Err(); err != nil {
			t.Fatal(err)
		}

		r.Processor.Start()
		for _, request := range requests {
			if response := r.expectStatus(request, 201); !response.Replayed() {
				t.Errorf("%s: %v", request.Key, response)
			}
			r.expectExecutionCount(request.Key, 1)
		}
	})
}
