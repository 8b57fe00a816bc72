// Package grpc_test runs gRPC, gRPC-Web and Connect calls through real Envoys, on both hosts and with each relay form.
package grpc_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bufbuild/protocompile"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	chargeMethod   = "/test.Payments/Charge"
	transferMethod = "/test.Payments/Transfer"
	// opaqueMethod is guarded without a descriptor.
	opaqueMethod = "/test.Opaque/Call"
)

const policyFormat = `
apiVersion: idemgate/v1
name: payments
descriptorSet: %s
defaults: {scope: shared, key: optional}
routes:
  charge: {match: POST /test.Payments/Charge}
  transfer: {match: POST /test.Payments/Transfer, keyFrom: {body: /request_id}}
  opaque: {match: "POST /test.Opaque/{method}"}
`

const grpcRoutes = `
- {match: {path: /test.Opaque/Unreachable}, route: {cluster: unreachable}}
- {match: {path: /test.Opaque/Timeout}, route: {cluster: grpc, timeout: 0.2s}}
- {match: {prefix: /}, route: {cluster: grpc, timeout: 0s, max_stream_duration: {grpc_timeout_header_max: 0s}}}
`

const accessLog = `
access_log:
  - name: envoy.access_loggers.stdout
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
      log_format: {text_format_source: {inline_string: "%REQ(idempotency-key)% %DYNAMIC_METADATA(idemgate:outcome)% %RESPONSE_CODE_DETAILS%\n"}}
`

func compileDescriptorSet(t *testing.T, path string) *descriptorpb.FileDescriptorSet {
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{ImportPaths: []string{filepath.Dir(path)}}}
	files, err := compiler.Compile(t.Context(), filepath.Base(path))
	testutil.Must(t, err)
	return &descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(files[0])}}
}

// deployment is a gRPC server behind one Envoy.
type deployment struct {
	*harness.Gateway
	config harness.Config
	server *server
}

// startDeployment starts an Envoy in front of upstream. c.Service, if set, is another Envoy between them.
func startDeployment(t *testing.T, upstream *server, c harness.Config) *deployment {
	descriptorSet, err := proto.Marshal(compileDescriptorSet(t, "testdata/payments.proto"))
	testutil.Must(t, err)
	c.Service, c.Routes, c.Manager = cmp.Or(c.Service, upstream.addr), grpcRoutes, accessLog
	c.Policy = fmt.Sprintf(policyFormat, base64.StdEncoding.EncodeToString(descriptorSet))
	c.Clusters = harness.Cluster("grpc", c.Service, harness.HTTP2) + "- {name: unreachable, load_assignment: {cluster_name: unreachable}}\n"
	if c.Relay == harness.RelayToService {
		c.Settings += "\nrelay: {cluster: grpc}"
	}
	return &deployment{harness.Start(t, c), c, upstream}
}

func (d *deployment) isRelayed() bool { return d.config.Relay != harness.NoRelay }

// scenario is one test on a deployment that it shares. Its key is unique.
type scenario struct {
	*testing.T
	*deployment
	key  string
	conn *grpc.ClientConn
}

func (d *deployment) newScenario(t *testing.T, options ...grpc.DialOption) *scenario {
	conn, err := grpc.NewClient(d.Addr, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
	testutil.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &scenario{t, d, t.Name(), conn}
}

// withKey returns the scenario with another unique key.
func (sc *scenario) withKey(parts ...any) *scenario {
	other := *sc
	other.key += strings.ReplaceAll(fmt.Sprintf("/%v", parts), " ", "-")
	return &other
}

// result is what a client got for one call.
type result struct {
	code codes.Code
	// paymentID is that of a response, or the message of the server's error.
	paymentID         string
	info              *errdetails.ErrorInfo
	headers, trailers metadata.MD
}

func newResult(s *status.Status, paymentID string) result {
	r := result{code: s.Code(), paymentID: cmp.Or(paymentID, s.Message())}
	for _, detail := range s.Details() {
		r.info, _ = detail.(*errdetails.ErrorInfo)
	}
	return r
}

// readMetadata returns a value from the headers or the trailers, which are one frame in a trailers-only response.
func (r result) readMetadata(name string) string {
	return strings.Join(metadata.Join(r.headers, r.trailers).Get(name), ",")
}

func (r result) isReplayed() bool { return r.readMetadata("idempotent-replayed") == "true" }

func (r result) String() string {
	return fmt.Sprintf("%v %.100q %v %v %v", r.code, r.paymentID, r.info, r.headers, r.trailers)
}

// newRawMessage returns a message that is marshaled as encoded.
func newRawMessage(encoded []byte) proto.Message {
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(encoded)
	return message
}

func encodeField[T string | []byte](number protowire.Number, value T) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), []byte(value))
}

// encodeCharge returns a ChargeRequest.
func encodeCharge(amount uint64) []byte {
	return append(protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), amount), encodeField(2, "usd")...)
}

func (sc *scenario) newKeyedContext() context.Context {
	ctx, cancel := context.WithTimeout(sc.Context(), testutil.WaitTimeout)
	sc.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "idempotency-key", sc.key)
}

func (sc *scenario) invoke(ctx context.Context, method string, message []byte, options ...grpc.CallOption) result {
	var headers, trailers metadata.MD
	var payment wrapperspb.StringValue
	err := sc.conn.Invoke(ctx, method, newRawMessage(message), &payment, append(options, grpc.Header(&headers), grpc.Trailer(&trailers))...)
	r := newResult(status.Convert(err), payment.GetValue())
	r.headers, r.trailers = headers, trailers
	return r
}

func (sc *scenario) call(method string) result {
	return sc.invoke(sc.newKeyedContext(), method, encodeCharge(1200))
}

func (sc *scenario) charge() result { return sc.call(chargeMethod) }

// callUntilFinished repeats a call while its first attempt is in progress.
func (sc *scenario) callUntilFinished(method string) (r result) {
	sc.Helper()
	testutil.WaitUntil(sc, "the first attempt to finish", func() bool {
		r = sc.call(method)
		return r.info.GetReason() != "RequestInProgress"
	})
	return r
}

func (sc *scenario) expectResponse(r result, code codes.Code, paymentID string, isReplayed bool) {
	sc.Helper()
	if r.code != code || r.paymentID != paymentID || r.isReplayed() != isReplayed {
		sc.Errorf("%s: got %v, expected %v with %.100s and replayed %t", sc.key, r, code, paymentID, isReplayed)
	}
}

func (sc *scenario) expectError(r result, code codes.Code, reason string) {
	sc.Helper()
	if r.code != code || r.info.GetReason() != reason || r.info.GetDomain() != "idemgate.io" {
		sc.Errorf("%s: got %v, expected %v with the reason %s", sc.key, r, code, reason)
	}
}

func (sc *scenario) expectExecutionCount(expected int) {
	sc.Helper()
	if count, _ := sc.server.readExecutions(sc.key); count != expected {
		sc.Errorf("%s executed %d times, expected %d", sc.key, count, expected)
	}
}

// expectKeyUnbound checks that nothing has executed, and that the key still accepts any request.
func (sc *scenario) expectKeyUnbound() {
	sc.Helper()
	sc.expectExecutionCount(0)
	sc.expectResponse(sc.invoke(sc.newKeyedContext(), chargeMethod, encodeCharge(7)), codes.OK, "pay_1", false)
}
