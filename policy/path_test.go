package policy

import (
	"strings"
	"testing"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

var inexactRoutes = policytest.WithRoutes(
	"POST /v1/payments", "POST /hooks/{provider}", "POST /v1/paymentIntents/{id}/capture", "POST /files/{rest...}",
	"POST /users/me", "POST /users/{id}", "POST /pair", "POST /Pair", "POST /café/a:b", "POST /a%2Fb",
	"POST /search/{rest...}, mode: off", "POST /search/saved/{id}", "POST /files/tmp/{name}, mode: off",
)

// cleanedPaths maps a target to its cleaned path, or to "" if no route guards it.
var cleanedPaths = map[string]string{
	"/v1/payments?a=%2F":               "/v1/payments",
	"/v1/Payments":                     "/v1/payments",
	"/V1/%50AYMENTS/":                  "/v1/payments",
	"/v1%2fPayments":                   "/v1/payments",
	"/x%2F..%2Fv1/payments":            "/v1/payments",
	"/hooks/a/":                        "/hooks/a",
	"//hooks/a":                        "/hooks/a",
	"/hooks/a;x=1":                     "/hooks/a",
	"/hooks/b/../%61":                  "/hooks/a",
	"/hooks%2Fa":                       "/hooks/a",
	"/HOOKS/A":                         "/hooks/A",
	"/Hooks/a%2fb":                     "/hooks/a%2Fb",
	"/hooks/a%3bx":                     "/hooks/a%3Bx",
	"/hooks/100%":                      "/hooks/100%25",
	"/v1/paymentintents/pi_Ab/Capture": "/v1/paymentIntents/pi_Ab/capture",
	"/files":                           "/files",
	"/Files/A%2Fb/.c/":                 "/files/A%2Fb/.c",
	"/files/tmp/a%2Fb":                 "",
	"/users/ME":                        "/users/ME",
	"/Pair":                            "/Pair",
	"/PAIR":                            "/pair",
	"/CAF%C3%89/A%3Ab":                 "/caf%C3%A9/a:b",
	"/A%2fB":                           "/a%2Fb",
	"/Search/x":                        "",
	"/search/Saved/1":                  "/search/saved/1",
	"/search/saved%2F1":                "/search/saved/1",
	"/v1/payment":                      "",

	"/FILES" + strings.Repeat("/a%20B", 200): "/files" + strings.Repeat("/a%20B", 200),
}

func TestInexactMatch(t *testing.T) {
	set := mustParse(t, inexactRoutes)
	for target, expected := range cleanedPaths {
		var got string
		if route := set.Match("POST", "", target); route != nil {
			got = route.CleanPath(target)
			if count := testing.AllocsPerRun(10, func() { set.Match("POST", "", target).CleanPath(expected) }); count > 0 {
				t.Errorf("%.80s: %v allocations to match it and to clean its clean path", target, count)
			}
		}
		if got != expected {
			t.Errorf("%.80s: got %.80q, expected %.80q", target, got, expected)
		}
	}
}

func TestHostsAreAliases(t *testing.T) {
	for hosts, expected := range map[string]struct{ areAliases, matchesOtherHost bool }{
		"":             {false, true},
		"hosts: []":    {false, true},
		"hosts: [h]":   {true, false},
		"hosts: ['*']": {true, true},
	} {
		set := mustParse(t, policytest.WithRoutes("POST /a")+hosts)
		areAliases, matchesOtherHost := set.Match("POST", "h", "/a").HostsAreAliases, set.Match("POST", "other", "/a") != nil
		if areAliases != expected.areAliases || matchesOtherHost != expected.matchesOtherHost {
			t.Errorf("%q: got {%v %v}, expected %v", hosts, areAliases, matchesOtherHost, expected)
		}
	}
}

// FuzzCleanPath checks that a cleaned path matches the same route, is a fixed point, and has its form 1 fingerprint.
func FuzzCleanPath(f *testing.F) {
	set := mustParse(f, inexactRoutes)
	for target := range cleanedPaths {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		route := set.Match("POST", "", target)
		if route == nil {
			return
		}
		path := route.CleanPath(target)
		if set.Match("POST", "", path) != route || route.CleanPath(path) != path || route.CleanPath(path+"/") != path || canon.Form1Path(path) != path {
			t.Errorf("%q was cleaned to %q, which is not a fixed point of route %s", target, path, route.Path)
		}
	})
}
