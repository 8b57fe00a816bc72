package grpc_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/textproto"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// An Int64Value has the wire format of a ChargeRequest with only an amount.
type connectClient = connect.Client[wrapperspb.Int64Value, wrapperspb.StringValue]

func (sc *scenario) newConnectClient(options ...connect.ClientOption) *connectClient {
	transport := &http.Transport{}
	sc.Cleanup(transport.CloseIdleConnections)
	return connect.NewClient[wrapperspb.Int64Value, wrapperspb.StringValue](&http.Client{Transport: transport}, "http://"+sc.Addr+chargeMethod, options...)
}

func (sc *scenario) newConnectRequest(amount int64) *connect.Request[wrapperspb.Int64Value] {
	request := connect.NewRequest(wrapperspb.Int64(amount))
	request.Header().Set("Idempotency-Key", sc.key)
	return request
}

func (sc *scenario) chargeWithConnect(client *connectClient, amount int64) result {
	ctx, cancel := context.WithTimeout(sc.Context(), testutil.WaitTimeout)
	defer cancel()
	response, err := client.CallUnary(ctx, sc.newConnectRequest(amount))
	if err != nil {
		return convertConnectError(err)
	}
	return result{paymentID: response.Msg.GetValue(), headers: map[string][]string{"idempotent-replayed": response.Header().Values("Idempotent-Replayed")}}
}

func convertConnectError(err error) result {
	connectErr, ok := errors.AsType[*connect.Error](err)
	if !ok {
		return result{code: codes.Unknown}
	}
	r := result{code: codes.Code(connectErr.Code()), paymentID: connectErr.Message()}
	for _, detail := range connectErr.Details() {
		value, _ := detail.Value()
		r.info, _ = value.(*errdetails.ErrorInfo)
	}
	return r
}

func testWebProtocols(sc *scenario) {
	sc.expectError(sc.chargeWithConnect(sc.newConnectClient(connect.WithGRPCWeb()), 1), codes.InvalidArgument, "ProtocolNotSupported")

	text := sc.post("application/grpc-web-text", base64.StdEncoding.EncodeToString([]byte(encodeFrame(0, encodeCharge(1)))))
	frame, err := base64.StdEncoding.DecodeString(text.Body)
	testutil.Must(sc, err)
	trailers, err := textproto.NewReader(bufio.NewReader(strings.NewReader(string(frame[5:]) + "\r\n"))).ReadMIMEHeader()
	testutil.Must(sc, err)
	sc.expectError(sc.decodeTrailers(http.Header(trailers)), codes.InvalidArgument, "ProtocolNotSupported")

	stream, err := sc.newConnectClient().CallServerStream(sc.Context(), sc.newConnectRequest(1))
	testutil.Must(sc, err)
	defer stream.Close()
	stream.Receive()
	sc.expectError(convertConnectError(stream.Err()), codes.InvalidArgument, "StreamingNotSupported")
	sc.expectKeyUnbound()
}

func (sc *scenario) expectGuarded(client *connectClient) {
	sc.Helper()
	sc.expectResponse(sc.chargeWithConnect(client, 1200), codes.OK, "pay_1", false)
	sc.expectResponse(sc.chargeWithConnect(client, 1200), codes.OK, "pay_1", true)
	sc.expectError(sc.chargeWithConnect(client, 9900), codes.InvalidArgument, "FingerprintMismatch")
}

var hostsAndRelays = map[string]harness.Config{
	"module forwarded": {}, "module service": {Relay: harness.RelayToService}, "module listener": {Relay: harness.RelayToListener},
	"extproc forwarded": {Host: harness.ExtProc}, "extproc service": {Host: harness.ExtProc, Relay: harness.RelayToService},
	"extproc listener": {Host: harness.ExtProc, Relay: harness.RelayToListener},
}

func TestGRPCWebBehindEnvoysFilter(t *testing.T) {
	t.Parallel()
	runConcurrently(t, hostsAndRelays, func(t *testing.T, c harness.Config) {
		c.Before = `[{name: envoy.filters.http.grpc_web, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.grpc_web.v3.GrpcWeb}}]`
		sc := startDeployment(t, startServer(t), c).newScenario(t)
		sc.expectGuarded(sc.newConnectClient(connect.WithGRPCWeb()))
		sc.expectExecutionCount(1)
	})
}

func TestConnectUnary(t *testing.T) {
	t.Parallel()
	runConcurrently(t, hostsAndRelays, func(t *testing.T, c harness.Config) {
		upstream := harness.NewService(t)
		upstream.Otherwise(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/proto")
			_, _ = w.Write(encodeField(1, "pay_1"))
		})
		c.Service = upstream.Addr
		sc := startDeployment(t, &server{}, c).newScenario(t)
		sc.expectGuarded(sc.newConnectClient())
		sc.expectResponse(sc.chargeWithConnect(sc.newConnectClient(connect.WithSendGzip()), 1200), codes.OK, "pay_1", true)
		if hasDeadline := upstream.Last(sc.key).Header.Get("Connect-Timeout-Ms") != ""; upstream.Runs(sc.key) != 1 || hasDeadline == sc.isRelayed() {
			t.Errorf("%d executions, the last with %v", upstream.Runs(sc.key), upstream.Last(sc.key).Header)
		}
	})
}
