package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// traffic runs one client per variant, each repeating a step until stop is called.
type traffic struct {
	t       *testing.T
	steps   []atomic.Int64
	stopped atomic.Bool
	clients sync.WaitGroup
}

// startTraffic calls newStep once per client, and runs each step in a scenario with a new key.
func (env *testEnvironment) startTraffic(t *testing.T, newStep func() func(*scenario)) *traffic {
	load := &traffic{t: t, steps: make([]atomic.Int64, len(variants))}
	for i, v := range variants {
		load.clients.Go(func() {
			t.Run("client", func(t *testing.T) {
				sc, step := env.newScenario(t, "api", v), newStep()
				rateLimit := time.Tick(20 * time.Millisecond)
				for ; !load.stopped.Load(); load.steps[i].Add(1) {
					step(sc.withNewKey())
					<-rateLimit
				}
			})
		})
	}
	return load
}

// waitForProgress waits until every client has completed four more steps.
func (load *traffic) waitForProgress() {
	load.t.Helper()
	for i := range load.steps {
		targetCount := load.steps[i].Load() + 4
		testutil.WaitUntil(load.t, "traffic", func() bool { return load.steps[i].Load() >= targetCount || load.t.Failed() })
	}
}

func (load *traffic) stop() {
	load.stopped.Store(true)
	load.clients.Wait()
}

// waitForPolicyText waits until g's /policies page contains text.
func waitForPolicyText(t *testing.T, g *harness.Gateway, text string) {
	t.Helper()
	testutil.WaitUntil(t, "/policies to show "+text, func() bool {
		_, page, err := harness.Get("http://" + g.Admin + "/policies")
		testutil.Must(t, err)
		return strings.Contains(page, text)
	})
}

// mountConfigMap updates dir as the kubelet does: it writes a new directory and swaps a symlink.
func mountConfigMap(t *testing.T, dir, text string) {
	t.Helper()
	data, next := filepath.Join(dir, "..data"), fmt.Sprint("..", time.Now().UnixNano())
	previous, _ := os.Readlink(data)
	harness.WriteFile(t, filepath.Join(dir, next, "policy.yaml"), text)
	testutil.Must(t, os.Symlink(next, data+"_tmp"))
	testutil.Must(t, os.Rename(data+"_tmp", data))
	if previous == "" {
		testutil.Must(t, os.Symlink("..data/policy.yaml", filepath.Join(dir, "policy.yaml")))
	} else {
		testutil.Must(t, os.RemoveAll(filepath.Join(dir, previous)))
	}
}

func TestReloadDropsNoRequest(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		buildVersionedPolicy := func(label string) string { return buildPolicy(t, "api", "fingerprint: {version: "+label+"}") }
		env, dir := newTestEnvironment(t, p), t.TempDir()
		mountConfigMap(t, dir, buildVersionedPolicy("first"))
		env.a = env.startGateway(t, harness.Config{PolicyPath: dir, Relay: harness.RelayToService})
		env.b = env.a
		load := env.startTraffic(t, func() func(*scenario) {
			return func(sc *scenario) {
				sc.expectReplayOnBoth(sc.sendFirstAttempt(sc.a))
				sc.expectExecutionCount(1)
			}
		})
		defer load.stop()
		spanning := env.newScenario(t, "api", variants[0])
		call, hold := spanning.startBlockedAttempt(env.a)

		mountConfigMap(t, dir, buildVersionedPolicy("swapped"))
		waitForPolicyText(t, env.a, "swapped")
		load.waitForProgress()

		mountConfigMap(t, dir, buildPolicy(t, "api", "retenshun: 1h"))
		waitForPolicyText(t, env.a, "retenshun")
		testutil.WaitUntil(t, "the log to name the bad field", func() bool { return strings.Contains(env.a.Filter().Output(), "retenshun") })
		load.waitForProgress()

		// From here on, dir is a regular directory.
		file, start := filepath.Join(dir, "policy.yaml"), buildPolicy(t, "other")
		harness.WriteFile(t, file, start+"---\n"+buildVersionedPolicy("renamed"))
		testutil.Must(t, os.Remove(filepath.Join(dir, "..data")))
		waitForPolicyText(t, env.a, `"renamed"`)

		// Simulates a partial write: the first document is a valid policy that does not match these requests.
		testutil.Must(t, os.WriteFile(file, []byte(start), 0o600))
		waitForPolicyText(t, env.a, "cut short")
		load.waitForProgress()
		testutil.Must(t, os.WriteFile(file, []byte(start+"---\n"+buildVersionedPolicy("finished")), 0o600))
		waitForPolicyText(t, env.a, "finished")
		load.waitForProgress()

		hold.Release()
		spanning.expectReplayOnBoth(spanning.expectOriginal(call.Wait(t), created))
	})
}

func TestMapsRollForwardAndBack(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		maps := map[string]string{"narrow": "include: [/amount]", "wide": "include: [/amount, /currency]", "rest": "exclude: [/sent]"}
		buildMapPolicy := func(label string) string {
			return buildPolicy(t, "api", "fingerprint: {version: "+label+", "+maps[label]+"}")
		}
		env := newTestEnvironment(t, p)
		env.startGatewayPair(t, harness.Config{Policy: buildMapPolicy("narrow")})
		load := env.startTraffic(t, newRetryStep)
		defer load.stop()

		early := env.newScenario(t, "api", variants[0])
		first := early.sendFirstAttempt(env.a)
		for _, step := range [][2]string{{"wide", "narrow"}, {"rest", "wide"}, {"narrow", "rest"}, {"narrow", "narrow"}} {
			load.waitForProgress()
			harness.WriteFile(t, env.a.PolicyPath, buildMapPolicy(step[0]))
			harness.WriteFile(t, env.b.PolicyPath, buildMapPolicy(step[1]))
			waitForPolicyText(t, env.a, step[0])
			waitForPolicyText(t, env.b, step[1])

			// The map stored in the record applies, whether or not the replica's current map includes /currency.
			early.expectReplayOnBoth(first, withBody(`{"amount":1200,"currency":"eur"}`))
			if p := early.expectMismatch(early.sendRequest(env.a, withBody(`{"amount":1}`)), "/amount"); p.Version != "narrow" {
				t.Errorf("version is %q, expected the record's", p.Version)
			}
		}
		load.waitForProgress()
	})
}

// newRetryStep returns a step that sends a new payment and retries an earlier one, possibly recorded under another map.
func newRetryStep() func(*scenario) {
	var scenarios []*scenario
	var responses []*harness.Response
	random := rand.New(rand.NewPCG(1, 2))
	sent := func(amount int) requestOption {
		return withBody(fmt.Sprintf(`{"amount":%d,"currency":"usd","sent":%d}`, amount, random.Int()))
	}
	return func(sc *scenario) {
		pickGateway := func() *harness.Gateway { return []*harness.Gateway{sc.a, sc.b}[random.IntN(2)] }
		scenarios, responses = append(scenarios, sc), append(responses, sc.sendFirstAttempt(pickGateway(), sent(5)))
		i := random.IntN(len(scenarios))
		old := scenarios[i]
		old.expectReplay(old.sendRequest(pickGateway(), sent(5)), responses[i])
		old.expectMismatch(old.sendRequest(pickGateway(), sent(6)), "/amount")
		old.expectExecutionCount(1)
	}
}

func TestObservedRecordsCountOnceEnforced(t *testing.T) {
	t.Parallel()
	runOnPlatforms(t, bothHosts, func(t *testing.T, p platform) {
		env := newTestEnvironment(t, p)
		env.a = env.startGateway(t, harness.Config{Policy: buildPolicy(t, "api", "mode: observe")})
		sc := env.newScenario(t, "api", variants[0])
		first := sc.sendFirstAttempt(env.a)
		sc.waitForMetric(env.a, 1, "idemgate_attempts_total", "ending=stored")
		// An observed duplicate writes nothing.
		sc.sendFirstAttempt(env.a, withBody(`{"amount":1}`))
		sc.sendFirstAttempt(env.a)

		harness.WriteFile(t, env.a.PolicyPath, buildPolicy(t, "api"))
		waitForPolicyText(t, env.a, `"enforce"`)
		sc.expectReplay(sc.sendRequest(env.a), first)
		sc.expectExecutionCount(3)
	})
}
