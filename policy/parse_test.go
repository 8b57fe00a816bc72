package policy

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func mustParse(t testing.TB, text string) *Set {
	t.Helper()
	set, err := Parse("f", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func readFullPolicy(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/full.yaml")
	testutil.Must(t, err)
	return string(data)
}

func compileMap(t testing.TB, options canon.Options) *canon.Map {
	t.Helper()
	compiled, err := canon.Compile(options)
	testutil.Must(t, err)
	return compiled
}

func compareRoutes(t *testing.T, expected Route, got *Route) {
	t.Helper()
	if diff := cmp.Diff(&expected, got, cmpopts.IgnoreUnexported(Route{}),
		cmp.Comparer(func(a, b *canon.Map) bool { return a == b || a != nil && b != nil && a.ID() == b.ID() }),
		cmp.Comparer(func(a, b *canon.Pointer) bool { return a == b || a != nil && b != nil && a.String() == b.String() }),
	); diff != "" {
		t.Error(diff)
	}
}

func TestEverySetting(t *testing.T) {
	set := mustParse(t, readFullPolicy(t))
	body := func(pointer string) Source {
		parsed, err := canon.ParsePointer(pointer)
		testutil.Must(t, err)
		return Source{Kind: BodySource, Name: "body:" + pointer, Pointer: parsed}
	}
	release := statusesOf(307, 7, 8, 16)
	release.add(400, 499)
	compareRoutes(t, Route{
		Policy: "payments", Name: "create", Method: "POST", Path: "/v1/payments", HostsAreAliases: true,
		Scope: []Source{
			body("/account"), {Kind: HeaderSource, Name: "header:x-tenant", Header: "x-tenant"},
			{Kind: HostSource, Name: "host"}, {Kind: PathSource, Name: "path"}, {Kind: PeerSource, Name: "peer"},
		},
		Credentials: []string{"authorization"},
		KeyFrom:     []Source{body("/key")}, KeyRequired: true, Mode: Observe, EnforcePercent: 10,
		Fingerprint: Version{"2", compileMap(t, canon.Options{
			Include: []string{"/amount", "/items/*"}, Exclude: []string{"/items/*/note"}, Headers: []string{"stripe-account"},
			IgnoreQuery: []string{"trace"}, Missing: "distinct", Numbers: "double", Normalize: map[string]string{"/amount": "decimal"}, Keys: []string{"/key"},
		})},
		Retention: time.Hour, Lease: 5 * time.Second, Wait: time.Second, Timeout: 10 * time.Second, DuplicateWindow: time.Minute,
		Release: release, Unknown: statusesOf(500, 1, 4, 14), CompletionTimeout: 10 * time.Minute, RetryUnknown: true, FailOpen: true, ReplayCookies: true,
		MaxRequestBytes: 64 << 10, MaxResponseBytes: 2048,
	}, set.Route("payments", "create"))

	defaultMap, candidate := compileMap(t, canon.Options{}), compileMap(t, canon.Options{Exclude: []string{"/metadata"}})
	compareRoutes(t, Route{
		Policy: "payments", Name: "refund", Method: "POST", Path: "/v1/refunds", HostsAreAliases: true,
		Scope:   []Source{{Name: "header:x-account-id", Header: "x-account-id"}},
		KeyFrom: []Source{{Name: "header:idempotency-key", Header: "idempotency-key"}}, Mode: Enforce, EnforcePercent: 100,
		Fingerprint: Version{defaultMap.ID().String()[:8], defaultMap}, Candidate: Version{candidate.ID().String()[:8], candidate},
		Retention: 7 * 24 * time.Hour, Lease: 30 * time.Second, Timeout: time.Minute,
		Release: statusesOf(307, 308, 401, 403, 408, 425, 429, 7, 8, 16), Unknown: statusesOf(502, 503, 504, 1, 4, 14), CompletionTimeout: 10 * time.Minute, Relay: true,
		MaxRequestBytes: 1 << 20, MaxResponseBytes: 1 << 20,
	}, set.Route("payments", "refund"))
}

func TestSettingSyntaxVariants(t *testing.T) {
	for settings, check := range map[string]func(*Route) bool{
		"mode: off":                    func(r *Route) bool { return r.Mode == Off },
		"mode: 'off'":                  func(r *Route) bool { return r.Mode == Off },
		"mode: false":                  func(r *Route) bool { return r.Mode == Off },
		"mode: null":                   func(r *Route) bool { return r.Mode == Enforce },
		"fingerprint: {version: 1.10}": func(r *Route) bool { return r.Fingerprint.Label == "1.10" },
		"fingerprint: {missing: null}": func(r *Route) bool { return r.Fingerprint.Map.Options().Missing == "null" },
		"candidate: {}":                func(r *Route) bool { return r.Candidate.Map != nil },
		"retention: 5s":                func(r *Route) bool { return r.Lease == 5*time.Second },
		"release: [4XX, 5xx]":          func(r *Route) bool { return r.Release.Has(503) && !r.Unknown.Has(503) },
		"unknown: [429]":               func(r *Route) bool { return r.Unknown.Has(429) && !r.Release.Has(429) && r.Release.Has(401) },
		"release: [UNAVAILABLE], unknown: [500]": func(r *Route) bool {
			return r.Release.HasGRPC(14) && !r.Release.HasGRPC(16) && r.Release.Has(401) && !r.Unknown.HasGRPC(14) && r.Unknown.HasGRPC(4) && !r.Release.Has(14)
		},
		"echoHeaders: [X-B, x-a, x-b]":              func(r *Route) bool { return fmt.Sprint(r.EchoHeaders) == "[x-a x-b]" },
		"bodyFormat: jwt":                           func(r *Route) bool { return r.Fingerprint.Map.Options().BodyFormat == canon.JWTFormat },
		"correlate: {b: {query: q}, a: {body: /a}}": func(r *Route) bool { return r.Correlate[0].Name == "a" && r.Correlate[1].Source.Parameter == "q" },
		"release: []":                               func(r *Route) bool { return r.Release == Statuses{} },
		"keyFrom: {header: X-Request-Id}":           func(r *Route) bool { return r.KeyFrom[0].Header == "x-request-id" },
		"keyFrom: {header: null, body: /}":          func(r *Route) bool { return r.KeyFrom[0].Name == "body:/" },
	} {
		if route := mustParse(t, policytest.WithRoutes("POST /a, "+settings)).Routes()[0]; !check(route) {
			t.Errorf("%s returned %+v", settings, route)
		}
	}
}

func TestInheritedMapExcludesEachRoutesKey(t *testing.T) {
	set := mustParse(t, policytest.WithRoutes("POST /a, keyFrom: {body: /a}", "POST /b, keyFrom: {body: /b}", "POST /c"))
	for i, expected := range []string{"/a", "/b", ""} {
		if got := strings.Join(set.Routes()[i].Fingerprint.Map.Options().Keys, " "); got != expected {
			t.Errorf("route %d leaves out %q, expected %q", i, got, expected)
		}
	}
}

// expectError checks for exactly one error, so that one mistake causes no follow-on errors.
func expectError(t *testing.T, text, expected string) {
	t.Helper()
	set, err := Parse("f", []byte(text))
	if _, located := errors.AsType[*Error](err); set != nil || !located || !strings.HasPrefix(err.Error(), expected) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%s\n got %v\nexpected %s", text, err, expected)
	}
}

var settingErrors = map[string]string{
	"retension: 1h":                                 `retension: unknown field; did you mean "retention"?`,
	"mode: Enforce":                                 `mode: unknown value "Enforce"; did you mean "enforce"?`,
	"mode: true":                                    `mode: unknown value "true"; expected enforce, observe or off`,
	"key: ":                                         "key: expected optional or required, found no value",
	"enforcePercent: 101":                           "enforcePercent: expected a whole number from 0 to 100",
	"scope: []":                                     "scope: expected shared or a list of 1 to 16",
	"scope: peer":                                   "scope: expected shared or a list",
	"scope: [shared]":                               "scope[0]: shared stands alone",
	"scope: [x-account-id]":                         `scope[0]: unknown value "x-account-id"; expected peer, host, path, {header: NAME}`,
	"scope: [{header: Authorization}]":              "scope[0].header: authorization can change between attempts, and a retry would then run again as a new caller; write {credential: authorization}",
	"scope: [{header: cookie}]":                     "scope[0].header: cookie can change between attempts",
	"scope: [{header: x-request-id}]":               "scope[0].header: x-request-id differs on every attempt",
	"scope: [{header: Host}]":                       "scope[0].header: host is not read as a header",
	"scope: [{header: a b}]":                        `scope[0].header: "a b" is not a header name`,
	"scope: [{headr: a}]":                           `scope[0].headr: unknown field; did you mean "header"?`,
	"scope: [{header: a, body: /b}]":                "scope[0]: expected exactly one of header, body, credential",
	"scope: [{header: a}, {header: A}]":             `scope[1]: "header:a" is listed twice`,
	"scope: [{body: /a/*}]":                         `scope[0].body: "/a/*" `,
	"scope: [{header: idempotency-key}]":            `scope: "header:idempotency-key" is the key`,
	"keyFrom: X-Key":                                "keyFrom: expected {header: NAME}, {body: POINTER}, ",
	"keyFrom: {body: id}":                           `keyFrom.body: "id" `,
	"keyFrom: {body: ''}":                           `keyFrom.body: `,
	"keyFrom: {header: cookie}":                     "keyFrom.header: cookie names a caller",
	"keyFrom: {header: idempotency-record}":         "keyFrom.header: idempotency-record is set by idemgate",
	"keyFrom: []":                                   "keyFrom: expected a list of 1 to 8",
	"keyFrom: [{query: a}, {query: a}]":             `keyFrom[1]: "query:a" is listed twice`,
	"keyFrom: {path: id}":                           `keyFrom: "POST /a" has no segment {id}`,
	"keyFrom: {path: '{id}'}":                       "keyFrom.path: expected the name of a wildcard",
	"correlate: {Order: {query: a}}":                "correlate.Order: a reference's name must be",
	"correlate: {order: /id}":                       "correlate.order: expected {body: POINTER}",
	"correlate: {order: {path: id}}":                `correlate: "POST /a" has no segment {id}`,
	"echoHeaders: [Cookie]":                         "echoHeaders[0]: cookie is a credential",
	"echoHeaders: [content-length]":                 "echoHeaders[0]: content-length controls",
	"resolver: {path: /a}":                          `resolver.path: "/a" contains neither`,
	"resolver: {path: '/a/{id}'}":                   "resolver.path: expected a percent-encoded path",
	"resolver: {path: '/{key}'}, relay: false":      "resolver: lookups use the relay",
	"resolver: {path: '/{key}'}, retention: 1m":     "resolver: after (2m) is not shorter",
	"retention: 1m, completionTimeout: 2m":          "completionTimeout: 2m is longer",
	"release: [OK]":                                 "release[0]: OK means success",
	"release: [unavailable]":                        `release[0]: unknown gRPC status "unavailable"; did you mean UNAVAILABLE?`,
	"release: [ABORTED], unknown: [ABORTED]":        "release: ABORTED is also under unknown",
	"release: [201]":                                "release[0]: 201 means success",
	"release: [2xx]":                                "release[0]: 2xx means success",
	"unknown: [600]":                                "unknown[0]: expected a status from 300 to 599",
	"release: 401":                                  "release: expected a list",
	"release: [5xx], unknown: [504]":                "release: 504 is also under unknown",
	"retention: 1m, lease: 2m":                      "lease: 2m is longer than the retention of 1m",
	"retention: 1m, timeout: 2m":                    "timeout: 2m is longer than the retention of 1m",
	"retention: 1m, wait: 2m":                       "wait: 2m is longer than the retention of 1m",
	"resolver: {path: '/{key}'}, onUnknown: retry":  "resolver: route r0 also has onUnknown: retry",
	"lease: 0s":                                     "lease: expected a duration from 100ms to 1h",
	"maxRequestBytes: 1Gi":                          "maxRequestBytes: expected a size from 1 to 256Mi",
	"fingerprint: {include: []}":                    "fingerprint.include: is empty",
	"fingerprint: {include: [/a, b]}":               `fingerprint.include[1]: "b" `,
	"candidate: {exclude: [/a~2]}":                  `candidate.exclude[0]: "/a~2" `,
	"fingerprint: {normalize: {/a: lower}}":         `fingerprint.normalize./a: unknown value "lower"; did you mean "lowercase"?`,
	"fingerprint: {normalize: {a: trim}}":           `fingerprint.normalize.a: "a" `,
	"fingerprint: {headers: [Date]}":                "fingerprint.headers[0]: date differs on every attempt",
	"fingerprint: {headers: [authorization]}":       "fingerprint.headers[0]: authorization can change",
	"fingerprint: {version: 'a b'}":                 "fingerprint.version: expected a number",
	"fingerprint: {include: [/a/b], exclude: [/a]}": `fingerprint.include[0]: "/a/b" would not count`,
}

func TestSettingErrors(t *testing.T) {
	for settings, expected := range settingErrors {
		expectError(t, policytest.WithRoutes("POST /a, "+settings), "f:5: routes.r0."+expected)
	}
}

func TestDocumentErrors(t *testing.T) {
	const route = "routes: {r: {match: POST /a, scope: shared}}\n"
	for text, expected := range map[string]string{
		"":                  "f: holds no policy",
		"# soon\n---\n":     "f: holds no policy",
		"- a":               "f:1: expected a mapping, found a list",
		"name: p\n" + route: "f:1: apiVersion: missing",
		"apiVersion: idemgate/v2\nname: p\n" + route:   `f:1: apiVersion: unknown value "idemgate/v2"`,
		"apiVersion: idemgate/v1\nname: a b\n" + route: "f:2: name: expected up to 128",
		policytest.Header:                                               "f:1: routes: missing",
		policytest.Header + "routes:\n":                                 "f:3: routes: expected a mapping, found no value",
		policytest.Header + "routes:\n  r:\n":                           "f:4: routes.r: expected a mapping, found no value",
		policytest.Header + "routes: [{match: POST /a}]":                "f:3: routes: expected a mapping, found a list",
		policytest.Header + "routes: {r: {match: POST /a}}":             "f:3: routes.r: no scope",
		policytest.Header + "routes: {r: {scope: shared}}":              "f:3: routes.r.match: missing",
		policytest.Header + "routes: {r: {mach: POST /a}}":              "f:3: routes.r.mach: unknown field",
		policytest.Header + "hosts: [a:443]\n" + route:                  "f:3: hosts[0]: expected a host name",
		policytest.Header + "hosts: ['*.a']\n" + route:                  "f:3: hosts[0]: wildcards are not supported",
		policytest.Header + "hosts: [a, '*']\n" + route:                 `f:3: hosts[1]: "*" matches every host`,
		policytest.Header + "defaults: {match: /a}\n" + route:           "f:3: defaults.match: unknown field",
		policytest.Header + route + "---\n" + policytest.Header + route: "f:6: name: policy p is already defined at f:2",
		policytest.WithRoutes("POST /a") + "  r0: {}":                   "f:6: routes.r0: stated twice",

		strings.Replace(policytest.WithRoutes("POST /a", "POST /b"), "shared", "shared, fingerprint: {include: [x]}", 1): "f:3: defaults.fingerprint.include[0]",
		policytest.Header + "defaults: {fingerprint: {include: [x]}}\nroutes: {}":                                        "f:3: defaults.fingerprint.include[0]",
	} {
		expectError(t, text, expected)
	}
}

func TestWarnings(t *testing.T) {
	for text, expected := range map[string]string{
		policytest.WithRoutes("POST /a"):                                                                    "[]",
		policytest.WithRoutes("POST /a, scope: [{credential: cookie}]"):                                     "a credential alone",
		policytest.WithRoutes("POST /a, scope: [peer, {credential: cookie}]"):                               "[]",
		policytest.WithRoutes("/a"):                                                                         "has no method",
		policytest.WithRoutes("/a, mode: off"):                                                              "[]",
		policytest.WithRoutes("POST /a, candidate: {}"):                                                     "the same map",
		policytest.WithRoutes("POST /a, retention: 10s"):                                                    "shorter than an attempt may take",
		policytest.WithRoutes("POST /a, fingerprint: {version: 1}, candidate: {version: 1, exclude: [/a]}"): "share the version 1",
		policytest.Header + "routes: {removed: null}":                                                       "guards nothing",
	} {
		if got := fmt.Sprint(mustParse(t, text).Warnings()); !strings.Contains(got, expected) {
			t.Errorf("%s\n got %s\nexpected %s", text, got, expected)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(readFullPolicy(f)))
	for settings := range settingErrors {
		f.Add([]byte(policytest.WithRoutes("POST /a/{b}, "+settings, "/a/")))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		set, err := Parse("f", data)
		if (set == nil) == (err == nil) {
			t.Fatalf("set %v with error %v", set, err)
		}
		if err != nil {
			return
		}
		for _, r := range set.Routes() {
			if r.Fingerprint.Map == nil || len(r.KeyFrom) == 0 || r.Lease <= 0 || r.Lease > r.Retention || r.Release.Has(200) {
				t.Errorf("accepted %+v", r)
			}
		}
		if changes := set.BreakingChanges(set); len(changes) > 0 {
			t.Errorf("a set loses keys to itself: %v", changes)
		}
	})
}

func statusesOf(statuses ...int) (set Statuses) {
	for _, status := range statuses {
		set.add(status, status)
	}
	return set
}
