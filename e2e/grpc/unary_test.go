package grpc_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

var scenarios = map[string]func(*scenario){
	"replay": testReplay, "large response": testLargeResponse, "statuses": testStatuses, "outcome": testOutcomeOverride,
	"deadline": testDeadline, "duplicate and mismatch": testDuplicateAndMismatch, "encodings": testEquivalentEncodings,
	"request_id": testKeyInMessage, "local replies": testLocalReplies, "interrupted": testInterruptedResponse,
	"invalid bodies": testInvalidBodies, "streaming": testStreamingCalls, "web": testWebProtocols,
	"grpc-go": func(sc *scenario) { testClientPolicies(sc, chargeInGo) },
	"grpcio":  func(sc *scenario) { testClientPolicies(sc, startPythonClient(sc.T)) },
}

// runConcurrently runs subtests regardless of -parallel, since they mostly wait.
func runConcurrently[T any](t *testing.T, cases map[string]T, test func(*testing.T, T)) {
	var group sync.WaitGroup
	for name, c := range cases {
		group.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	group.Wait()
}

func TestUnaryCalls(t *testing.T) {
	t.Parallel()
	configs := maps.Clone(hostsAndRelays)
	configs["oldest module"] = harness.Config{Version: harness.OldestModule}
	runConcurrently(t, configs, func(t *testing.T, c harness.Config) {
		d := startDeployment(t, startServer(t), c)
		runConcurrently(t, scenarios, func(t *testing.T, test func(*scenario)) { test(d.newScenario(t)) })
		if log := d.Filter().Output(); strings.Contains(log, "panic") {
			t.Error(log)
		}
	})
}

func testReplay(sc *scenario) {
	for _, method := range []string{chargeMethod, opaqueMethod} {
		sc := sc.withKey(method)
		for _, isReplayed := range []bool{false, true} {
			r := sc.call(method)
			if sc.expectResponse(r, codes.OK, "pay_1", isReplayed); !slices.Equal(r.trailers.Get("receipt"), []string{"pay_1"}) {
				sc.Errorf("the trailers lack the receipt: %v", r)
			}
		}
		sc.expectExecutionCount(1)
	}
}

func testLargeResponse(sc *scenario) {
	for size, isStored := range map[int]bool{300 << 10: true, 3 << 20: false} {
		sc, paymentID := sc.withKey(size), strings.Repeat("x", size)
		sc.server.setHandlers(sc.key, func(stream grpc.ServerStream, _ string) error { return stream.SendMsg(wrapperspb.String(paymentID)) })
		sc.expectResponse(sc.charge(), codes.OK, paymentID, false)
		if isStored {
			sc.expectResponse(sc.charge(), codes.OK, paymentID, true)
		} else {
			sc.expectError(sc.charge(), codes.FailedPrecondition, "ResponseNotStored")
		}
		sc.expectExecutionCount(1)
	}
}

// keyState is what a retry finds.
type keyState uint8

const (
	stored keyState = iota
	released
	unknown
)

var responseShapes = map[string]func(codes.Code, ...string) handler{"trailers-only": respondTrailersOnly, "trailers": respondInTrailers}

// expectKeyState makes a first call that fails with code, and checks its retry.
func (sc *scenario) expectKeyState(first handler, code codes.Code, expected keyState) {
	sc.Helper()
	sc.server.setHandlers(sc.key, first)
	r := sc.charge()
	sc.expectResponse(r, code, "pay_1", false)
	retry := sc.charge()
	switch expected {
	case stored:
		sc.expectResponse(retry, code, "pay_1", true)
	case released:
		sc.expectResponse(retry, codes.OK, "pay_2", false)
	case unknown:
		sc.expectError(retry, codes.FailedPrecondition, "OutcomeUnknown")
	}
	if r.readMetadata("idempotency-outcome")+retry.readMetadata("idempotency-outcome") != "" {
		sc.Errorf("%s: the client received idempotency-outcome: %v and %v", sc.key, r, retry)
	}
}

func testStatuses(sc *scenario) {
	for code, expected := range map[codes.Code]keyState{
		codes.NotFound: stored, codes.Internal: stored,
		codes.Unauthenticated: released, codes.PermissionDenied: released, codes.ResourceExhausted: released,
		codes.Unavailable: unknown, codes.DeadlineExceeded: unknown, codes.Canceled: unknown,
	} {
		for shape, respond := range responseShapes {
			sc.withKey(code, shape).expectKeyState(respond(code), code, expected)
		}
	}
}

func testOutcomeOverride(sc *scenario) {
	for outcome, test := range map[string]struct {
		code     codes.Code
		expected keyState
	}{"store": {codes.Unavailable, stored}, "release": {codes.InvalidArgument, released}, "unknown": {codes.ResourceExhausted, unknown}} {
		for shape, respond := range responseShapes {
			sc.withKey(outcome, shape).expectKeyState(respond(test.code, "idempotency-outcome", outcome), test.code, test.expected)
		}
		sc.withKey(outcome, "headers").expectKeyState(func(stream grpc.ServerStream, paymentID string) error {
			_ = stream.SetHeader(metadata.Pairs("idempotency-outcome", outcome))
			return respondInTrailers(test.code)(stream, paymentID)
		}, test.code, test.expected)
	}
}

func testDeadline(sc *scenario) {
	// On a loaded machine, a short deadline can pass before the call has reached the server.
	hold := harness.NewHold(sc)
	for timeout := time.Second; ; timeout *= 2 {
		sc = sc.withKey(timeout)
		sc.server.setHandlers(sc.key, respondAfter(hold))
		ctx, cancel := context.WithTimeout(sc.newKeyedContext(), timeout)
		r := sc.invoke(ctx, chargeMethod, encodeCharge(1200))
		<-ctx.Done()
		cancel()
		// Envoy enforces the deadline too, and may report it as UNAVAILABLE.
		if r.code != codes.DeadlineExceeded && r.code != codes.Unavailable {
			sc.Fatalf("got %v, expected the deadline to pass", r)
		}
		if count, _ := sc.server.readExecutions(sc.key); count > 0 {
			break
		}
	}
	if sc.isRelayed() {
		hold.Release()
		sc.expectResponse(sc.callUntilFinished(chargeMethod), codes.OK, "pay_1", true)
	} else {
		sc.expectError(sc.callUntilFinished(chargeMethod), codes.FailedPrecondition, "OutcomeUnknown")
	}
	sc.expectExecutionCount(1)
}

// The client disconnects between the response's headers and its trailers.
func testInterruptedResponse(sc *scenario) {
	if sc.isRelayed() {
		return // A disconnect does not interrupt a relayed attempt.
	}
	sc.server.setHandlers(sc.key, func(stream grpc.ServerStream, _ string) error {
		_ = stream.SendHeader(nil)
		<-stream.Context().Done()
		return nil
	})
	ctx, cancel := context.WithCancel(sc.newKeyedContext())
	defer cancel()
	stream, err := sc.conn.NewStream(ctx, &grpc.StreamDesc{}, chargeMethod)
	testutil.Must(sc, err)
	testutil.Must(sc, stream.SendMsg(newRawMessage(encodeCharge(1200))))
	_, err = stream.Header()
	testutil.Must(sc, err)
	cancel()
	sc.expectError(sc.callUntilFinished(chargeMethod), codes.FailedPrecondition, "OutcomeUnknown")
}

func testDuplicateAndMismatch(sc *scenario) {
	hold, first := harness.NewHold(sc), make(chan result, 1)
	sc.server.setHandlers(sc.key, respondAfter(hold))
	go func() { first <- sc.charge() }()
	hold.Arrived(sc)

	duplicate := sc.charge()
	sc.expectError(duplicate, codes.Unavailable, "RequestInProgress")
	if len(duplicate.headers) > 0 || duplicate.readMetadata("grpc-retry-pushback-ms") != "1000" {
		sc.Errorf("expected a trailers-only response with pushback, got %v", duplicate)
	}
	mismatch := sc.invoke(sc.newKeyedContext(), chargeMethod, encodeCharge(9900))
	sc.expectError(mismatch, codes.InvalidArgument, "FingerprintMismatch")
	_, received := sc.server.readExecutions(sc.key)
	if details := mismatch.info.GetMetadata(); details["changed"] != "/amount" || details["record"] != received.Get("idempotency-record")[0] {
		sc.Errorf("expected the changed field and the record's id, got %v", mismatch)
	}
	hold.Release()
	sc.expectResponse(<-first, codes.OK, "pay_1", false)
	sc.expectExecutionCount(1)
}

func testEquivalentEncodings(sc *scenario) {
	encodeLabel := func(name string) []byte {
		return encodeField(3, slices.Concat(encodeField(1, name), encodeField(2, "x")))
	}
	message := slices.Concat(encodeCharge(1200), encodeLabel("a"), encodeLabel("b"))
	reordered := slices.Concat(encodeLabel("b"), encodeLabel("a"), encodeCharge(1200))
	sc.expectResponse(sc.invoke(sc.newKeyedContext(), chargeMethod, message), codes.OK, "pay_1", false)
	sc.expectResponse(sc.invoke(sc.newKeyedContext(), chargeMethod, reordered), codes.OK, "pay_1", true)
	sc.expectResponse(sc.invoke(sc.newKeyedContext(), chargeMethod, message, grpc.UseCompressor("gzip")), codes.OK, "pay_1", true)
	withUnknownField := slices.Concat(message, encodeField(99, "x"))
	sc.expectError(sc.invoke(sc.newKeyedContext(), chargeMethod, withUnknownField), codes.InvalidArgument, "FingerprintMismatch")
}

func testKeyInMessage(sc *scenario) {
	ctx := metadata.AppendToOutgoingContext(sc.Context(), "test-id", sc.key)
	keyed := slices.Concat(encodeCharge(1200), encodeField(4, sc.key))
	sc.expectResponse(sc.invoke(ctx, transferMethod, keyed), codes.OK, "pay_1", false)
	sc.expectResponse(sc.invoke(ctx, transferMethod, keyed), codes.OK, "pay_1", true)
	sc.expectResponse(sc.invoke(ctx, transferMethod, encodeCharge(1200)), codes.OK, "pay_2", false)
}

func testLocalReplies(sc *scenario) {
	for range 2 {
		if r := sc.call("/test.Opaque/Unreachable"); r.code != codes.Unavailable || r.info != nil || r.isReplayed() {
			sc.Errorf("got %v, expected Envoy's UNAVAILABLE", r)
		}
	}
	sc.expectKeyUnbound()
	if sc.config.Relay == harness.RelayToService {
		return // That relay does not apply the route's timeout.
	}
	sc = sc.withKey("timeout")
	sc.server.setHandlers(sc.key, respondAfter(harness.NewHold(sc)))
	if r := sc.call("/test.Opaque/Timeout"); r.code != codes.Unavailable && r.code != codes.DeadlineExceeded || r.info != nil {
		sc.Errorf("got %v, expected Envoy's timeout", r)
	}
	sc.expectError(sc.call("/test.Opaque/Timeout"), codes.FailedPrecondition, "OutcomeUnknown")
}

// The outer filter must release its key whenever the inner one has, whatever status the client gets.
func TestNestedFilters(t *testing.T) {
	t.Parallel()
	upstream := startServer(t)
	inner := startDeployment(t, upstream, harness.Config{Settings: "namespace: inner"})
	runConcurrently(t, map[string]harness.Relay{"forwarded": harness.NoRelay, "relayed": harness.RelayToService}, func(t *testing.T, relay harness.Relay) {
		outer := startDeployment(t, upstream, harness.Config{Host: harness.ExtProc, Service: inner.Addr, Relay: relay}).newScenario(t)
		direct := inner.newScenario(t)
		direct.expectResponse(direct.charge(), codes.OK, "pay_1", false)
		outer.expectError(outer.invoke(outer.newKeyedContext(), chargeMethod, encodeCharge(9900)), codes.InvalidArgument, "FingerprintMismatch")
		if r := outer.charge(); r.paymentID != "pay_1" {
			t.Errorf("the outer filter kept the inner filter's error: %v", r)
		}
		for shape, respond := range responseShapes {
			outer.withKey(shape).expectKeyState(respond(codes.InvalidArgument, "idempotency-outcome", "release"), codes.InvalidArgument, released)
		}
	})
}

func TestOldEnvoyRejectsKeyedCallsToProcessor(t *testing.T) {
	t.Parallel()
	sc := startDeployment(t, startServer(t), harness.Config{Host: harness.ExtProc, Version: harness.OldestExtProc}).newScenario(t)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "test-id", sc.key)
	sc.expectError(sc.charge(), codes.InvalidArgument, "ProtocolNotSupported")
	sc.expectError(sc.invoke(ctx, transferMethod, encodeField(4, "k")), codes.InvalidArgument, "ProtocolNotSupported")
	sc.expectResponse(sc.invoke(ctx, chargeMethod, encodeCharge(1)), codes.OK, "pay_1", false)
	sc.expectResponse(sc.invoke(ctx, transferMethod, encodeCharge(1)), codes.OK, "pay_2", false)
}

func TestUnreachableServiceIsRetryable(t *testing.T) {
	t.Parallel()
	sc := startDeployment(t, startServer(t), harness.Config{Service: testserver.FreeAddr(t), Relay: harness.RelayToService}).newScenario(t)
	for range 2 {
		sc.expectError(sc.charge(), codes.Unavailable, "ServiceUnreachable")
	}
}

func TestExampleDescriptorSetIsCurrent(t *testing.T) {
	dir := testutil.Root() + "/examples/grpc/"
	var shipped descriptorpb.FileDescriptorSet
	testutil.Must(t, proto.Unmarshal([]byte(harness.ReadFile(t, dir+"demo/payments.binpb")), &shipped))
	if !proto.Equal(&shipped, compileDescriptorSet(t, dir+"payments.proto")) {
		t.Error("demo/payments.binpb differs from payments.proto; see examples/grpc/README.md")
	}
}
