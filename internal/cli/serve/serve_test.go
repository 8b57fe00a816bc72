package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func writeFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func execute(ctx context.Context, t *testing.T, args ...string) <-chan error {
	config := writeFile(t, filepath.Join(t.TempDir(), "idemgate.yaml"), `
store: {url: "memory://"}
policies: [{apiVersion: idemgate/v1, name: test, routes: {pay: {match: POST /pay, scope: shared}}}]
`)
	cmd := Command()
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	cmd.SetArgs(append([]string{"--config", config, "--listen", "127.0.0.1:0"}, args...))
	result := make(chan error, 1)
	go func() { result <- cmd.ExecuteContext(ctx) }()
	return result
}

// start runs the server until stop is called. stop returns the command's error.
func start(t *testing.T, args ...string) (addr string, stop func() error) {
	addr = testserver.FreeAddr(t)
	ctx, cancel := context.WithCancel(t.Context())
	result := execute(ctx, t, append([]string{"--listen", addr}, args...)...)
	testutil.WaitUntilSuccess(t, "the listener", func() error {
		conn, err := net.Dial("tcp", addr)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return addr, func() error {
		cancel()
		return <-result
	}
}

func connect(t *testing.T, addr string) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestErrorsNameTheInvalidFlag(t *testing.T) {
	certificate := testserver.NewAuthority(t).Issue(t, "127.0.0.1")
	file := writeFile(t, filepath.Join(t.TempDir(), "f"), "mine")
	for expected, args := range map[string][]string{
		"neither host:port":        {"--listen", "http://127.0.0.1:1"},
		"nor unix:///path":         {"--listen", "unix://relative"},
		file:                       {"--listen", "unix://" + file},
		"missing.yaml":             {"--config", "missing.yaml"},
		"needs both":               {"--tls-client-ca", file},
		"--tls-cert and --tls-key": {"--tls-cert", file, "--tls-key", file},
		"no PEM certificate":       {"--tls-cert", certificate.CertFile, "--tls-key", certificate.KeyFile, "--tls-client-ca", file},
		"--log-level":              {"--log-level", "loud"},
		"--log-format":             {"--log-format", "xml"},
		"--drain-timeout":          {"--drain-timeout", "0"},
	} {
		if err := <-execute(t.Context(), t, args...); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%v: got %v, expected %q", args, err, expected)
		}
	}
	if text, err := os.ReadFile(file); string(text) != "mine" {
		t.Errorf("the file at the socket path: %q, %v", text, err)
	}
}

func TestActiveSocketIsNotReplaced(t *testing.T) {
	t.Chdir(t.TempDir()) // A relative path stays within the limit on socket path length.
	first, err := listenUnix("s")
	if err != nil {
		t.Fatal(err)
	}
	defer first.Close()
	if second, err := listenUnix("s"); err == nil {
		second.Close()
		t.Error("a second server replaced the socket")
	}
}

func TestHealthCheckFailsBeforeDrainAndDoesNotBlockIt(t *testing.T) {
	addr, stop := start(t, "--shutdown-delay", "2s")
	watch, err := healthv1.NewHealthClient(connect(t, addr)).Watch(t.Context(), &healthv1.HealthCheckRequest{})
	if err != nil {
		t.Fatal(err)
	}
	if health, err := watch.Recv(); health.GetStatus() != healthv1.HealthCheckResponse_SERVING {
		t.Fatalf("at first: %v, %v", health, err)
	}
	if err := stop(); err != nil {
		t.Fatal(err)
	}
	if health, err := watch.Recv(); health.GetStatus() != healthv1.HealthCheckResponse_NOT_SERVING {
		t.Errorf("after the signal: %v, %v", health, err)
	}
}

func TestDrainTimeoutFailsUndecidedStreams(t *testing.T) {
	addr, stop := start(t, "--drain-timeout", "50ms")
	stream, err := extprocv3.NewExternalProcessorClient(connect(t, addr)).Process(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	headers := &corev3.HeaderMap{}
	for name, value := range map[string]string{":method": "POST", ":authority": "a", ":path": "/pay", "idempotency-key": "k"} {
		headers.Headers = append(headers.Headers, &corev3.HeaderValue{Key: name, RawValue: []byte(value)})
	}
	err = stream.Send(&extprocv3.ProcessingRequest{
		Request: &extprocv3.ProcessingRequest_RequestHeaders{RequestHeaders: &extprocv3.HttpHeaders{Headers: headers}},
		Attributes: map[string]*structpb.Struct{"envoy.filters.http.ext_proc": {Fields: map[string]*structpb.Value{
			"xds.cluster_name": structpb.NewStringValue("service"), "has(xds.cluster_name)": structpb.NewBoolValue(true),
		}}},
	})
	if response, recvErr := stream.Recv(); err != nil || recvErr != nil || response.GetRequestHeaders() == nil {
		t.Fatal(response, err, recvErr)
	}
	if err := stop(); err == nil || !strings.Contains(err.Error(), "--drain-timeout") {
		t.Errorf("the command ended with %v", err)
	}
	if _, err := stream.Recv(); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v, so Envoy would forward the request", err)
	}
}

func TestCertificateRotates(t *testing.T) {
	authority := testserver.NewAuthority(t)
	old, renewed := authority.Issue(t, "old", "127.0.0.1"), authority.Issue(t, "renewed", "127.0.0.1")
	addr, stop := start(t, "--tls-cert", old.CertFile, "--tls-key", old.KeyFile)
	expectCertificate := func(name string) {
		t.Helper()
		conn, err := tls.Dial("tcp", addr, &tls.Config{RootCAs: authority.Pool, NextProtos: []string{"h2"}})
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		if got := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; got != name {
			t.Errorf("the certificate is %s, expected %s", got, name)
		}
	}
	expectCertificate("old")
	if err := os.Rename(renewed.CertFile, old.CertFile); err != nil {
		t.Fatal(err)
	}
	expectCertificate("old") // The key does not match yet.
	if err := os.Rename(renewed.KeyFile, old.KeyFile); err != nil {
		t.Fatal(err)
	}
	expectCertificate("renewed")
	if err := stop(); err != nil {
		t.Error(err)
	}
}
