package trace

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

const previousSecret = "the-previous-secret-0123456789"

// runTrace runs the command with two secrets.
func runTrace(t *testing.T, args ...string) (stdout string, err error) {
	t.Helper()
	secretsFile, config := filepath.Join(t.TempDir(), "secrets"), filepath.Join(t.TempDir(), "idemgate.yaml")
	testutil.Must(t, os.WriteFile(secretsFile, []byte(testutil.Secret+"\n"+previousSecret+"\n"), 0o600))
	testutil.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
store: {url: "memory://", secretsFile: %q}
policies:
  - {apiVersion: idemgate/v1, name: payments, routes: {create: {match: POST /payments, scope: [{header: x-account-id}]}}}
`, secretsFile), 0o600))
	var out bytes.Buffer
	cmd := Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(append(args, "--config", config))
	err = cmd.Execute()
	return out.String(), err
}

func TestQueriesWithoutJaeger(t *testing.T) {
	var conditions, references, scopes []string
	for _, text := range []string{testutil.Secret, previousSecret} {
		secret := store.NewSecret([]byte(text))
		reference, scope := secret.HashReference("order", "a=8812"), secret.HashScope(httpmsg.Headers{{Name: "header:x-account-id", Value: "acct_1"}})
		conditions = append(conditions, fmt.Sprintf(`(span.idempotency.ref.order = "%s" && span.idempotency.scope_hash = "%s")`, reference, scope))
		references, scopes = append(references, reference.String()), append(scopes, scope.String())
	}
	args := []string{"--ref", "order= a=8812\r", "--scope", "X-Account-Id=acct_1", "--around", "2027-01-04 15:00:00+01:00", "--window", "10m"}
	stdout, err := runTrace(t, append(args, "--json")...)
	testutil.Must(t, err)
	var got queriesView
	testutil.Must(t, json.Unmarshal([]byte(stdout), &got))
	if !strings.HasPrefix(got.TraceQL, "{ "+strings.Join(conditions, " || ")+" } | select(") ||
		got.Grep != "grep -F -e "+strings.Join(references, " -e ")+" | grep -F -e "+strings.Join(scopes, " -e ") ||
		got.periodView != (periodView{"2027-01-04T13:50:00.000Z", "2027-01-04T14:10:00.000Z"}) {
		t.Errorf("got %s", stdout)
	}
	if text, err := runTrace(t, args...); err != nil || !strings.Contains(text, got.TraceQL) || !strings.Contains(text, got.Grep) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestErrorsNameTheirCause(t *testing.T) {
	otherServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Token") != "1" {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, "<html>")
	}))
	defer otherServer.Close()
	withPassword := strings.Replace(otherServer.URL, "//", "//user:password@", 1)
	for line, expected := range map[string]string{
		"":                                      "one of --key, --ref and --scope",
		"8812":                                  "unexpected argument",
		"--key=":                                "--key is empty",
		"--ref 8812":                            "NAME=VALUE",
		"--ref a=1 --ref a=2":                   "is repeated",
		"--scope a --scope b":                   "--scope x-account-id=VALUE",
		"--key k --around yesterday":            "with its zone",
		"--key k --window 0s":                   "--window",
		"--key k --jaeger jaeger:16686":         "expected a URL",
		"--key k --jaeger " + withPassword:      "status 403",
		"--key k -H X --jaeger " + withPassword: "'Name: value'",
		"--key k -H X-Token:1 --jaeger " + withPassword: "is not Jaeger's query API",
	} {
		if _, err := runTrace(t, strings.Fields(line)...); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "password") {
			t.Errorf("%s: got %v, expected %q", line, err, expected)
		}
	}
}
