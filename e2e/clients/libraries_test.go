// Package clients_test runs Stripe's own libraries, with their retries on, against Envoy on loopback.
package clients_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/idemgate/idemgate/e2e/harness"
)

// call is one logical charge. If Key is empty, the library generates one.
type call struct {
	URL, Secret, Key string
	// Note is the name of a metadata field.
	Note            string
	Amount, Retries int64
	Timeout         time.Duration
}

// result is the charge, or the message and code of the error that the library gave its caller.
type result struct {
	ID          string
	Amount      int64
	Error, Code string
}

// library makes a charge. It returns an error only if the library could not run or crashed.
type library func(context.Context, call) (result, error)

var libraries = map[string]library{"go": chargeInGo, "python": chargeInPython}

func chargeInGo(ctx context.Context, c call) (result, error) {
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	backend := stripe.GetBackendWithConfig(stripe.APIBackend, &stripe.BackendConfig{
		URL: &c.URL, MaxNetworkRetries: &c.Retries, EnableTelemetry: stripe.Bool(false),
		HTTPClient:    &http.Client{Transport: transport, Timeout: c.Timeout},
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	params := &stripe.ChargeCreateParams{Amount: &c.Amount, Currency: stripe.String("usd")}
	if c.Key != "" {
		params.SetIdempotencyKey(c.Key)
	}
	if c.Note != "" {
		params.AddMetadata(c.Note, "1")
	}
	charge, err := stripe.NewClient(c.Secret, stripe.WithBackends(&stripe.Backends{API: backend})).V1Charges.Create(ctx, params)
	if typed := new(stripe.Error); errors.As(err, &typed) {
		return result{Error: typed.Msg, Code: string(typed.Code)}, nil
	}
	if err != nil {
		return result{Error: err.Error()}, nil
	}
	return result{ID: charge.ID, Amount: charge.Amount}, nil
}

func chargeInPython(ctx context.Context, c call) (r result, err error) {
	packages, err := installPythonPackages()
	if err != nil {
		return r, err
	}
	argument, err := json.Marshal(c)
	if err != nil {
		return r, err
	}
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, "python3", "-s", "testdata/charge.py", string(argument))
	// The environment is not inherited, because it could configure a proxy or a real account.
	cmd.Env, cmd.Stderr = []string{"PYTHONPATH=" + packages, "PATH=" + os.Getenv("PATH"), "NO_PROXY=*"}, &stderr
	out, err := cmd.Output()
	if err != nil {
		return r, fmt.Errorf("%w\n%s", err, &stderr)
	}
	return r, json.Unmarshal(out, &r)
}

var installPythonPackages = sync.OnceValues(func() (string, error) { return harness.InstallPythonPackages("testdata/requirements.txt") })
