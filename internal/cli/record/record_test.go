package record_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/cli/record"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

const previousSecret = "the-previous-secret-0123456789"

const settingsText = `
namespace: %s
store: {url: %q, secretsFile: %q}
policies:
  - apiVersion: idemgate/v1
    name: payments
    defaults: {scope: [{header: X-Account-Id}], maxResponseBytes: 1Ki}
    routes:
      create: {match: POST /payments}
      refund: {match: POST /refunds}
  - apiVersion: idemgate/v1
    name: hooks
    routes:
      open: {match: POST /open, scope: shared}
      tenant: {match: "POST /hooks/{p}", keyFrom: {body: /id}, scope: [path, host, {body: /team}]}
`

// fixture is one namespace of a store, accessed both directly and through the command.
type fixture struct {
	t                              *testing.T
	namespace, config, secretsFile string
	backend                        *storetest.Client
}

func newFixture(t *testing.T, server *testserver.Store) *fixture {
	w := &fixture{t: t, namespace: storetest.NewID().String()[:8] + "n", backend: storetest.Open(t, server.Settings())}
	w.secretsFile = writeFile(t, testutil.Secret+"\n"+previousSecret+"\n")
	w.config = writeFile(t, fmt.Sprintf(settingsText, w.namespace, server.URL, w.secretsFile))
	return w
}

func writeFile(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// attempt is a first attempt. Its status is 0 while it runs, and -1 if its outcome is unknown.
type attempt struct {
	policy, route, key, holder string
	scope                      httpmsg.Headers
	status                     int
	headers                    httpmsg.Headers
	body                       string
	// keyHash overrides the hash under the current secret.
	keyHash store.Hash
	timeout time.Duration
}

func account(name string) httpmsg.Headers {
	return httpmsg.Headers{{Name: "header:x-account-id", Value: name}}
}

func payment(key, caller string, status int) attempt {
	return attempt{policy: "payments", route: "create", key: key, holder: "gateway-1", scope: account(caller), status: status}
}

type claimListener struct {
	result chan store.ClaimResult
	done   chan struct{}
}

func (o claimListener) OnClaimResult(v store.ClaimResult) { o.result <- v }
func (o claimListener) OnFirstWriteAttempt()              {}
func (o claimListener) OnDone()                           { close(o.done) }

// claim claims and completes a record as the filter does, and returns the record id and the claim result.
func (w *fixture) claim(a attempt) (string, store.ClaimResult) {
	w.t.Helper()
	recordStore, err := store.New(w.backend, store.Options{Holder: a.holder, SecretsFile: w.secretsFile, Clock: clock.System{}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		w.t.Fatal(err)
	}
	identity := store.Identify(w.namespace, a.policy, a.scope, a.key)
	options := store.ClaimOptions{Namespace: w.namespace, Policy: a.policy, Route: a.route, KeyHash: cmp.Or(a.keyHash, recordStore.Secret().HashKey(a.key)), Lease: time.Hour, Retention: 24 * time.Hour, AttemptTimeout: a.timeout}
	o := claimListener{make(chan store.ClaimResult, 1), make(chan struct{})}
	recordStore.Claim(&identity, options, &store.Intent{Version: "v7"}, o)
	result := <-o.result
	switch {
	case result.Err != nil:
		w.t.Fatal(result.Err)
	case result.Claim != nil && a.status < 0:
		result.Claim.Abandon()
		<-o.done
	case result.Claim != nil && a.status > 0:
		result.Claim.Finish(&httpmsg.Response{Status: a.status, Headers: a.headers, Body: []byte(a.body)})
		<-o.done
	}
	return identity.ID.String(), result
}

func (w *fixture) add(a attempt) string {
	w.t.Helper()
	id, result := w.claim(a)
	if result.Claim == nil {
		w.t.Fatalf("key %s is already claimed", a.key)
	}
	return id
}

// run runs a command, whose words are split at spaces, and checks its exit code.
func (w *fixture) run(expectedCode int, line string, more ...string) (stdout, stderr string) {
	w.t.Helper()
	var out, diagnostics bytes.Buffer
	cmd := record.Command()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(slices.Concat(strings.Fields(line), more, []string{"--config", w.config}))
	cmd.SetIn(strings.NewReader("from stdin"))
	cmd.SetOut(&out)
	cmd.SetErr(&diagnostics)
	code := 0
	if err := cmd.Execute(); err != nil {
		fmt.Fprintln(&diagnostics, err)
		code = 2
		var coded interface{ ExitCode() int }
		if errors.As(err, &coded) {
			code = coded.ExitCode()
		}
	}
	if code != expectedCode {
		w.t.Errorf("%s: exit code %d, expected %d\n%s", line, code, expectedCode, &diagnostics)
	}
	return out.String(), diagnostics.String()
}

// expectOutput checks that a command's stdout or stderr contains each of texts.
func (w *fixture) expectOutput(expectedCode int, line string, texts ...string) {
	w.t.Helper()
	stdout, stderr := w.run(expectedCode, line)
	for _, text := range texts {
		if !strings.Contains(stdout+stderr, text) {
			w.t.Errorf("%s: expected %q in\n%s%s", line, text, stdout, stderr)
		}
	}
}

// expectIDs checks the ids that a command prints.
func (w *fixture) expectIDs(line string, expected ...string) {
	w.t.Helper()
	stdout, _ := w.run(0, line, "--json")
	var got []string
	for text := range strings.Lines(stdout) {
		var entry struct{ ID string }
		if err := json.Unmarshal([]byte(text), &entry); err != nil {
			w.t.Fatal(err)
		}
		got = append(got, entry.ID)
	}
	if slices.Sort(got); !slices.Equal(slices.Compact(got), slices.Sorted(slices.Values(expected))) {
		w.t.Errorf("%s: lists %.8s, expected %.8s", line, got, expected)
	}
}

var realStores = map[string]func(testing.TB, ...testserver.Option) *testserver.Store{
	"valkey": testserver.StartValkey, "postgres": testserver.StartPostgres,
}

func TestOnRealStores(t *testing.T) {
	for name, start := range realStores {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			otherNamespace := newFixture(t, server)
			foreign := otherNamespace.add(payment("k1", "acct_1", 500))
			for name, test := range map[string]func(*fixture){
				"list": testList, "delete": testDelete, "show": testShow, "scopes": testScopes, "resolve": testResolve,
				"control characters are escaped": testEscaping, "key hashes": testKeyHashes, "unreadable": testUnreadable,
				"attempt deadline": testAttemptDeadline, "mark executed": testMarkExecuted, "resolve from a file": testResolveFrom,
				"invalid file": testInvalidFile, "path that is not clean": testFormat1Path,
				"another namespace": func(w *fixture) {
					w.expectOutput(1, "delete --yes "+foreign, "no record "+foreign, "it is in namespace "+otherNamespace.namespace)
					w.expectOutput(1, "resolve --executed "+foreign, "it is in namespace "+otherNamespace.namespace)
					for code, line := range []string{"list", "show --policy payments --key k1 --scope acct_1"} {
						w.expectOutput(code, line, "Namespace "+w.namespace+" has no records", otherNamespace.namespace+" (1)")
					}
					w.expectIDs("delete --all --yes")
				},
			} {
				t.Run(name, func(t *testing.T) { test(newFixture(t, server)) })
			}
			otherNamespace.expectIDs("list", foreign)
			server.Kill()
			otherNamespace.expectOutput(2, "list", "connection refused")
			otherNamespace.expectOutput(2, "show --policy payments --key k1 --scope acct_1", "connection refused")
		})
	}
}
