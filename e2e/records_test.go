package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
)

const noCache = "cache: {size: 0}\n"

func TestSecretsRotate(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		old, next := strings.Repeat("old-secret", 4), strings.Repeat("new-secret", 4)
		startWithSecrets := func(secrets ...string) *harness.Gateway {
			file := harness.WriteFile(t, filepath.Join(t.TempDir(), "secrets"), strings.Join(secrets, "\r\n")+"\r\n")
			return env.startGateway(t, harness.Config{Settings: "store: {secretsFile: " + file + "}"})
		}
		before, during, after := startWithSecrets(old), startWithSecrets(next, old), startWithSecrets(next)

		for _, c := range []struct {
			writer                *harness.Gateway
			open, unableToDecrypt []*harness.Gateway
		}{
			{before, []*harness.Gateway{during}, []*harness.Gateway{after}},
			{during, []*harness.Gateway{after}, []*harness.Gateway{before}},
		} {
			sc := env.newScenario(t, "api", variants[1])
			first := sc.sendFirstAttempt(c.writer)
			for _, g := range c.open {
				sc.expectReplay(sc.sendRequest(g), first)
			}
			for _, g := range c.unableToDecrypt {
				sc.expectRejection(sc.sendRequest(g), "StoreUnavailable")
			}
			sc.expectExecutionCount(1)
		}
	})
}

// An unreadable record must not be treated as absent, even with failurePolicy: Ignore.
func TestUnreadableRecordIsNotAMiss(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.a = env.startGateway(t, harness.Config{Settings: noCache, Policy: buildPolicy(t, "api", "onUnknown: retry, failurePolicy: Ignore")})
		node := env.store.Nodes[0]
		record := func(sc *scenario) (key, value string) {
			sc.sendFirstAttempt(env.a)
			key = formatRecordKey(env.upstream.Last(sc.key).Header.Get("Idempotency-Record"))
			return key, node.Do("GET", key)
		}
		_, foreign := record(env.newScenario(t, "api", variants[1]))
		for name, corrupt := range map[string]func(string) string{
			"garbage":          func(string) string { return "not a record" },
			"truncated":        func(v string) string { return v[:len(v)-1] },
			"one bit flipped":  func(v string) string { return v[:len(v)-20] + string([]byte{v[len(v)-20] ^ 1}) + v[len(v)-19:] },
			"another's record": func(string) string { return foreign },
		} {
			t.Run(name, func(t *testing.T) {
				sc := env.newScenario(t, "api", variants[1])
				key, value := record(sc)
				node.Do("SET", key, corrupt(value), "KEEPTTL")
				sc.expectRejection(sc.sendRequest(env.a), "StoreUnavailable")
				sc.expectExecutionCount(1)
			})
		}
	})
}

func TestOperatorRepairsRecords(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, platforms[0])
	env.a = env.startGateway(t, harness.Config{Settings: noCache})
	env.b = env.a
	record := func(sc *scenario, command string, args ...string) string {
		t.Helper()
		return sc.runRecordCommand(0, command, append([]string{"--policy", "api", "--route", "route", "--key", sc.key, "--scope", account}, args...)...)
	}

	wrong, unrelated := env.newScenario(t, "api", variants[1]), env.newScenario(t, "api", variants[1])
	wrong.setHandlers(respondWith(500, nil, "a wrong response"), env.upstream.Status(created))
	first, other := wrong.expectOriginal(wrong.sendRequest(env.a), 500), unrelated.sendFirstAttempt(env.a)
	if shown := record(wrong, "show"); !strings.Contains(shown, "a wrong response") || !strings.Contains(shown, "500") {
		t.Errorf("record show printed:\n%s", shown)
	}
	record(wrong, "delete")
	wrong.expectReplay(wrong.sendRequest(env.a), first)
	record(wrong, "delete", "--yes")
	wrong.sendFirstAttempt(env.a)
	unrelated.expectReplay(unrelated.sendRequest(env.a), other)

	lost := env.newScenario(t, "api", variants[1])
	lost.expectStatusLeavesUnknown(503)
	record(lost, "resolve", "--status", "201", "-H", "Location: /payments/7", "--body", harness.WriteFile(t, filepath.Join(t.TempDir(), "body"), "found"))
	resolved := lost.expectReplay(lost.sendRequest(env.a), &harness.Response{Status: created, Body: "found"})
	lost.expectHeader(resolved.Header, "Location", "/payments/7")
	lost.expectExecutionCount(1)
}

// runRecordCommand runs "idemgate record" with the settings of the first Envoy, and checks its exit code.
func (sc *scenario) runRecordCommand(expectedCode int, command string, args ...string) string {
	sc.Helper()
	cmd := exec.Command(harness.CLI(sc), append([]string{"record", command, "--config", sc.a.SettingsPath}, args...)...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != expectedCode {
		sc.Fatalf("idemgate record %s: %v, expected exit code %d\n%s", command, err, expectedCode, out)
	}
	return string(out)
}

func TestRecordMarkedExecutedNeverRuns(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, platforms[0])
	env.startGatewayPair(t, harness.Config{})
	retrying := env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "onUnknown: retry")})
	sc := env.newScenario(t, "api", variants[1])
	sc.expectStatusLeavesUnknown(503)
	sc.runRecordCommand(0, "resolve", "--executed", env.upstream.Last(sc.key).Header.Get("Idempotency-Record"))
	for _, g := range []*harness.Gateway{env.a, env.b, env.b, retrying} {
		sc.expectRejection(sc.sendRequest(g), "ResponseNotStored")
	}
	sc.expectMismatch(sc.sendRequest(env.b, withBody(`{"amount":1,"currency":"usd"}`)), "/amount")
	sc.expectExecutionCount(1)
}

// An operator follows the runbook while the upstream is still processing an attempt that the proxy has given up on.
func TestDeleteKeepsAttemptThatMayStillRun(t *testing.T) {
	t.Parallel()
	env := newTestEnvironment(t, platforms[0])
	env.a = env.startGateway(t, harness.Config{Relay: harness.RelayToService, Policy: buildPolicy(t, "api", "relay: true, timeout: 200ms")})
	env.b = env.a
	deleteRecord := func(sc *scenario, expectedCode int, expectedResult string, flags ...string) {
		t.Helper()
		id := env.upstream.Last(sc.key).Header.Get("Idempotency-Record")
		if out := sc.runRecordCommand(expectedCode, "delete", append(flags, "--yes", id)...); !strings.Contains(out, expectedResult) {
			t.Errorf("record delete printed:\n%s\nexpected %s", out, expectedResult)
		}
	}

	timedOut, response, hold := env.newScenario(t, "api", variants[0]).sendUntilTimeout()
	timedOut.expectRejection(response, "UpstreamTimeout")
	deleteRecord(timedOut, 1, "kept-running")
	hold.Release()
	if retry := timedOut.retryWhileInProgress(env.a); retry.Status != created || !retry.Replayed() {
		t.Errorf("a retry after the late response got %v", retry)
	}
	timedOut.expectExecutionCount(1)

	// A proxy closer to the upstream responds with 504 instead.
	unknown := timedOut.withNewKey()
	unknown.setHandlers(env.upstream.Status(504))
	unknown.sendRequest(env.a)
	unknown.expectRejection(unknown.retryWhileInProgress(env.a), "OutcomeUnknown")
	deleteRecord(unknown, 1, "kept-may-run")
	unknown.expectRejection(unknown.sendRequest(env.a), "OutcomeUnknown")
	unknown.expectExecutionCount(1)
	deleteRecord(unknown, 0, "Deleted 1 record", "--force")
}
