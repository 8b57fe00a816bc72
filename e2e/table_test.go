package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// testCase is one row of the table. Each has its own policy and path.
type testCase struct {
	name string
	// draft is the section of the Idempotency-Key draft that the case checks.
	draft string
	// route holds members of a YAML flow mapping, which replace those of defaultRoute.
	route string
	// appliesTo selects the variants to run. Nil selects all.
	appliesTo func(variant) bool
	// exclusive marks a case that stops a process or reads process-wide metrics, so no other case may run concurrently.
	exclusive bool
	run       func(*scenario)
}

func (c testCase) hasVariant(v variant) bool { return c.appliesTo == nil || c.appliesTo(v) }

var table = slices.Concat(
	enforcementCases, buildFingerprintCases(), callerCases, buildBadInputCases(), responseCases, buildOutcomeCases(),
	observeCases, idleTimeoutCases, outageCases, routingCases, streamingCases, declaredOutcomeCases, resolverCases,
)

// variant is a client protocol, with or without the relay.
type variant struct {
	protocol harness.Protocol
	relayed  bool
}

var variants = []variant{{harness.HTTP1, true}, {harness.HTTP1, false}, {harness.HTTP2, true}, {harness.HTTP2, false}}

func isRelayed(v variant) bool   { return v.relayed }
func isForwarded(v variant) bool { return !v.relayed }
func isHTTP1(v variant) bool     { return v.protocol == harness.HTTP1 }

// isInReducedSet selects, for expensive cases, two variants that cover both protocols and both relay settings.
func isInReducedSet(v variant) bool { return isHTTP1(v) != v.relayed }

func (v variant) String() string {
	if v.relayed {
		return string(v.protocol) + "-relayed"
	}
	return string(v.protocol) + "-forwarded"
}

// platform is a host on a version of Envoy.
type platform struct {
	name    string
	host    harness.Host
	version harness.Version
}

var (
	platforms = []platform{
		{"module-1.40", harness.Module, harness.Latest},
		{"extproc-1.40", harness.ExtProc, harness.Latest},
		{"module-1.39", harness.Module, harness.OldestModule},
		{"extproc-1.37", harness.ExtProc, harness.OldestExtProc},
	}
	bothHosts   = platforms[:2]
	moduleHosts = []platform{platforms[0], platforms[2]}
)

// runConcurrently runs all subtests concurrently. They are I/O-bound, so t.Parallel's limit of GOMAXPROCS is too low.
func runConcurrently(t *testing.T, tests map[string]func(*testing.T)) {
	var group sync.WaitGroup
	for name, test := range tests {
		group.Go(func() { t.Run(name, test) })
	}
	group.Wait()
}

// runOnPlatforms runs test on all platforms concurrently.
func runOnPlatforms(t *testing.T, platforms []platform, test func(*testing.T, platform)) {
	tests := map[string]func(*testing.T){}
	for _, p := range platforms {
		tests[p.name] = func(t *testing.T) { test(t, p) }
	}
	runConcurrently(t, tests)
}

// maxConcurrentCases limits the cases that use a platform's two Envoys concurrently.
const maxConcurrentCases = 24

func TestTable(t *testing.T) {
	runOnPlatforms(t, platforms, func(t *testing.T, p platform) {
		env := startTableEnvironment(t, p)
		for _, exclusive := range []bool{false, true} {
			var group errgroup.Group
			group.SetLimit(maxConcurrentCases)
			if exclusive {
				group.SetLimit(1)
			}
			for i, c := range table {
				for _, v := range variants {
					if c.exclusive == exclusive && c.hasVariant(v) {
						group.Go(func() error {
							t.Run(c.title()+"/"+v.String(), func(t *testing.T) { c.run(env.newScenario(t, formatPolicyName(i, v), v)) })
							return nil
						})
					}
				}
			}
			_ = group.Wait()
			env.expectIdle(t)
		}
	})
}

func (c testCase) title() string {
	if c.draft == "" {
		return c.name
	}
	return fmt.Sprintf("%s (draft %s)", c.name, c.draft)
}

func formatPolicyName(row int, v variant) string { return fmt.Sprintf("case%d-%v", row, v) }

// probePolicy is used by no case, so its requests do not affect any case's metrics.
const probePolicy = "probe"

// startTableEnvironment starts two Envoys that share one Valkey and load the policy of every case.
func startTableEnvironment(t *testing.T, p platform) *testEnvironment {
	policies := []string{buildPolicy(t, probePolicy)}
	for i, c := range table {
		for _, v := range variants {
			if !c.hasVariant(v) {
				continue
			}
			policies = append(policies, buildPolicy(t, formatPolicyName(i, v), c.route, fmt.Sprint("relay: ", v.relayed)))
		}
	}
	env := newTestEnvironment(t, p)
	env.authority = testserver.NewAuthority(t)
	env.startGatewayPair(t, harness.Config{
		Policy: strings.Join(policies, "\n---\n"), Relay: harness.RelayToService, TLS: env.authority, AccessLog: true, Workers: 2,
		Routes: specialRoutes, After: abortFilter, Clusters: buildUnreachableClusters(t),
	})
	return env
}

const defaultRoute = `match: "POST /NAME/{rest...}", scope: [{header: x-account-id}], key: required`

// buildPolicy returns a policy with one route, which guards the paths under /name/. NAME in settings is replaced by
// name.
func buildPolicy(t *testing.T, name string, settings ...string) string {
	t.Helper()
	route := map[string]json.RawMessage{}
	for _, members := range append([]string{defaultRoute}, settings...) {
		testutil.Must(t, yaml.Unmarshal([]byte("{"+strings.ReplaceAll(members, "NAME", name)+"}"), &route))
	}
	text, err := json.Marshal(route)
	testutil.Must(t, err)
	return fmt.Sprintf("apiVersion: idemgate/v1\nname: %s\nroutes:\n  route: %s\n", name, text)
}
