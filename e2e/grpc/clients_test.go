package grpc_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// The libraries accept a hedging policy, and may ignore it. The slow case sends a concurrent duplicate regardless.
const (
	retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.01s", "maxBackoff": "0.1s",
		"backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"]}}]}`
	hedgingPolicy = `{"methodConfig": [{"name": [{}], "hedgingPolicy": {"maxAttempts": 3, "hedgingDelay": "0s", "nonFatalStatusCodes": ["UNAVAILABLE"]}}]}`
)

// library makes one logical call with the scenario's key.
type library func(sc *scenario, serviceConfig string, message []byte) result

func chargeInGo(sc *scenario, serviceConfig string, message []byte) result {
	return sc.newScenario(sc.T, grpc.WithDefaultServiceConfig(serviceConfig)).invoke(sc.newKeyedContext(), chargeMethod, message)
}

var installPythonPackages = sync.OnceValues(func() (string, error) { return harness.InstallPythonPackages("testdata/requirements.txt") })

// startPythonClient returns a library that makes one call at a time.
func startPythonClient(t *testing.T) library {
	packages, err := installPythonPackages()
	testutil.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "python3", "-s", "testdata/charge.py")
	// The environment is not inherited, because it could configure a proxy.
	cmd.Env, cmd.Stderr = []string{"PYTHONPATH=" + packages, "PATH=" + os.Getenv("PATH")}, os.Stderr
	input, err := cmd.StdinPipe()
	testutil.Must(t, err)
	output, err := cmd.StdoutPipe()
	testutil.Must(t, err)
	testutil.Must(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	decoder := json.NewDecoder(output)
	return func(sc *scenario, serviceConfig string, message []byte) result {
		testutil.Must(sc, json.NewEncoder(input).Encode(struct {
			Addr, ServiceConfig, Key string
			Message                  []byte
		}{sc.Addr, serviceConfig, sc.key, message}))
		var reply struct {
			Code              codes.Code
			Response, Details []byte
		}
		testutil.Must(sc, decoder.Decode(&reply))
		var payment wrapperspb.StringValue
		testutil.Must(sc, proto.Unmarshal(reply.Response, &payment))
		r := sc.decodeStatus(reply.Details)
		r.code, r.paymentID = reply.Code, payment.GetValue()
		return r
	}
}

func testClientPolicies(sc *scenario, charge library) {
	expectPayment := func(sc *scenario, r result, paymentID string, executionCount int) {
		sc.Helper()
		if sc.expectExecutionCount(executionCount); r.code != codes.OK || r.paymentID != paymentID {
			sc.Errorf("%s: got %v, expected %s", sc.key, r, paymentID)
		}
	}
	message := encodeCharge(1200)

	// The server rejects two attempts without effect, and the library's retries reach it again.
	flaky := sc.withKey("flaky")
	sc.server.setHandlers(flaky.key, respondTrailersOnly(codes.ResourceExhausted), respondTrailersOnly(codes.Unavailable, "idempotency-outcome", "release"))
	expectPayment(flaky, charge(flaky, retryPolicy, message), "pay_3", 3)
	sc.expectError(charge(flaky, retryPolicy, encodeCharge(9900)), codes.InvalidArgument, "FingerprintMismatch")

	// The server fails after it may have charged, so the library's retry must not reach it.
	crashed := sc.withKey("crashed")
	sc.server.setHandlers(crashed.key, respondTrailersOnly(codes.Unavailable))
	sc.expectError(charge(crashed, retryPolicy, message), codes.FailedPrecondition, "OutcomeUnknown")
	crashed.expectExecutionCount(1)

	// Another client's attempt is slow. The library gets UNAVAILABLE, waits for the pushback, and gets the replay.
	slow, hold, first := sc.withKey("slow"), harness.NewHold(sc), make(chan result, 1)
	sc.server.setHandlers(slow.key, respondAfter(hold))
	go func() { first <- slow.charge() }()
	hold.Arrived(sc)
	sc.expectError(charge(slow, "{}", message), codes.Unavailable, "RequestInProgress")
	retried := make(chan result, 1)
	go func() { retried <- charge(slow, retryPolicy, message) }()
	testutil.WaitUntil(sc, "the library's first attempt", func() bool { return strings.Count(sc.Envoy.Output(), slow.key+" in_progress") > 1 })
	hold.Release()
	expectPayment(slow, <-retried, "pay_1", 1)
	expectPayment(slow, <-first, "pay_1", 1)

	hedged := sc.withKey("hedged")
	expectPayment(hedged, charge(hedged, hedgingPolicy, message), "pay_1", 1)
}
