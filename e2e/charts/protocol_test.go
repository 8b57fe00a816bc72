package charts

import (
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// grpcCall is a unary call with an empty message.
var grpcCall = harness.Request{
	Key: "grpc", Account: "a", Path: "/shop.Payments/Create", Body: "\x00\x00\x00\x00\x00",
	Header: http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}},
}

// TestServiceProtocol checks the HTTP version that the service receives, and the trailers that gRPC depends on.
func TestServiceProtocol(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		attach, protocol string
		// The major versions that the service receives: forwarded from each client version, and relayed.
		fromHTTP1, fromHTTP2, relayed int
	}{
		{"sidecar", "http1", 1, 1, 1},
		{"sidecar", "http2", 2, 2, 2},
		{"sidecar", "client", 1, 2, 1},
		{"istio", "http2", 2, 2, 2},
		{"istio", "client", 1, 2, 1},
	} {
		t.Run(c.attach+"-"+c.protocol, func(t *testing.T) {
			t.Parallel()
			s := newTestEnvironment(t)
			s.service.Otherwise(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
				w.Header().Set("Trailer", "Grpc-Status")
				fmt.Fprint(w, r.ProtoMajor)
				w.Header().Set("Grpc-Status", "0")
			})
			rendered := render(t, parentChart(t), s.values(t, "memory://"), "--set="+route+"mode=enforce,idemgate.policy.routes.grpc.match=POST "+grpcCall.Path,
				writeValues(t, `{replicas: 1, idemgate: {replicas: 1, attach: %s, istio: {version: "1.31"}, service: {protocol: %s}}}`, c.attach, c.protocol))
			var addr string
			if c.attach == "istio" {
				addr = startIstio(t, s, rendered, "envoy@1.39").addr
			} else {
				addr = startSidecar(t, s, rendered).addr
			}
			expectVersion := func(protocol harness.Protocol, request harness.Request, expected int) {
				t.Helper()
				response, err := harness.NewClient(t, protocol).Open(t.Context(), addr, request)
				testutil.Must(t, err)
				defer response.Body.Close()
				body, err := io.ReadAll(response.Body)
				testutil.Must(t, err)
				if string(body) != fmt.Sprint(expected) || protocol == harness.HTTP2 && response.Trailer.Get("Grpc-Status") != "0" {
					t.Errorf("%s %+v: got %q with the trailers %v, expected %d", protocol, request, body, response.Trailer, expected)
				}
			}
			expectVersion(harness.HTTP1, harness.Request{Path: "/unguarded"}, c.fromHTTP1)
			expectVersion(harness.HTTP2, harness.Request{Path: "/unguarded"}, c.fromHTTP2)
			expectVersion(harness.HTTP2, harness.Request{Key: "k", Account: "a", Body: payment}, c.relayed)
			if c.protocol != "http1" {
				expectVersion(harness.HTTP2, grpcCall, 2)
				expectVersion(harness.HTTP2, grpcCall, 2)
				if runCount := s.service.Runs(grpcCall.Key); runCount != 1 {
					t.Errorf("the gRPC call ran %d times", runCount)
				}
			}
		})
	}
}
