package policy

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func TestBreakingChanges(t *testing.T) {
	one := policytest.WithRoutes("POST /a/{id}")
	for name, c := range map[string]struct{ old, next, expected string }{
		"nothing":              {one, one, ""},
		"other settings":       {one, policytest.WithRoutes("POST /a/{id}, mode: observe, retention: 1h, fingerprint: {include: [/a]}"), ""},
		"route renamed":        {one, strings.Replace(policytest.WithRoutes("POST /a/{name}"), "r0", "new", 1), ""},
		"route widened":        {one, policytest.WithRoutes("/a/"), ""},
		"route added":          {one, policytest.WithRoutes("POST /a/{id}", "POST /b, scope: [peer]"), ""},
		"scope re-encoded":     {policytest.WithRoutes("POST /a, scope: [peer, {header: A}]"), policytest.WithRoutes("POST /a, scope: [{header: a}, peer]"), ""},
		"was off":              {policytest.WithRoutes("POST /a/{id}, mode: off, scope: [peer]"), one, ""},
		"policy renamed":       {one, policytest.Rename("q", one), "f:5: routes.r0.match: the policy's name changes from p to q, which forgets the live keys of p/r0"},
		"scope":                {one, policytest.WithRoutes("POST /a/{id}, scope: [peer]"), `the scope changes from "shared" to "peer"`},
		"keyFrom":              {one, policytest.WithRoutes("POST /a/{id}, keyFrom: {body: /k}"), `keyFrom changes from "header:idempotency-key" to "body:/k"`},
		"credential":           {one, policytest.WithRoutes("POST /a/{id}, scope: [{credential: cookie}]"), "CallerChanged"},
		"switched off":         {one, policytest.WithRoutes("POST /a/{id}, mode: off"), "the mode changes to off"},
		"removed":              {one, policytest.WithRoutes("POST /b"), "no longer guarded"},
		"path narrowed":        {one, policytest.WithRoutes("POST /a/b"), "no longer guarded"},
		"subtree narrowed":     {policytest.WithRoutes("POST /a/"), policytest.WithRoutes("POST /a", "POST /a/{id}"), "no longer guarded"},
		"method narrowed":      {policytest.WithRoutes("/a"), policytest.WithRoutes("POST /a"), "no longer guarded"},
		"hosts narrowed":       {one, one + "hosts: [h]", "no longer guarded"},
		"alias dropped":        {one + "hosts: [h, i]", one + "hosts: [h]", "on i is no longer guarded"},
		"letter case":          {one, policytest.WithRoutes("POST /A/{id}"), `the cleaned path changes from "/a/{id}" to "/A/{id}", so retries of live keys of p/r0 would get 422`},
		"letter case in scope": {policytest.WithRoutes("POST /a, scope: [path]"), policytest.WithRoutes("POST /A, scope: [path]"), `to "/A", which forgets the live keys`},
		"hosts added":          {one, one + "hosts: ['*']", ""},
		"hosts widened":        {one + "hosts: [h, i]", one + "hosts: ['*']", ""},
		"only host removed":    {one + "hosts: [h]", one, ""},
		"aliases removed":      {one + "hosts: [h, i]", one, "hosts is removed"},
		"all aliases removed":  {one + "hosts: ['*']", one, "hosts is removed"},
		"part taken over":      {one, policytest.WithRoutes("POST /a/{id}", "POST /a/b, scope: [peer]"), "f:6: routes.r1.match: the scope changes"},
		"part taken by a host": {one, one + "---\nhosts: [h]\n" + policytest.Rename("q", policytest.WithRoutes("POST /{x}/b")), "the policy's name changes"},
	} {
		changes := mustParse(t, c.next).BreakingChanges(mustParse(t, c.old))
		if len(changes) != min(len(c.expected), 1) || !strings.Contains(fmt.Sprint(changes), c.expected) {
			t.Errorf("%s: got %v, expected %q", name, changes, c.expected)
		}
	}
}

// Each pattern has its own policy, so a request is affected exactly when its route or cleaned path changes.
func TestBreakingChangesCoverEveryRequest(t *testing.T) {
	paths := []string{"/"}
	for i := 0; strings.Count(paths[i], "/") <= 4; i++ {
		paths = append(paths, paths[i]+"a/", paths[i]+"b/", paths[i]+"a%2Fb/", paths[i]+"c/")
	}
	rapid.Check(t, func(t *rapid.T) {
		list := rapid.SliceOfN(patterns, 1, 4).Draw(t, "old")
		old, err := Parse("f", []byte(policiesFor(list)))
		list[0] = patterns.Draw(t, "changed")
		next, nextErr := Parse("f", []byte(policiesFor(append(list, patterns.Draw(t, "added")))))
		if err != nil || nextErr != nil {
			return
		}
		reported := map[*Route]bool{}
		for _, change := range next.BreakingChanges(old) {
			reported[change.Old] = true
		}
		affected := map[*Route]bool{}
		for _, path := range paths {
			for _, method := range []string{"POST", "GET", "HEAD", "PUT"} {
				for _, host := range []string{"h", "other"} {
					if previous, current := old.Match(method, host, path), next.Match(method, host, path); previous != nil && previous.pattern.matchesPath(path, false) &&
						(current == nil || current.Policy != previous.Policy || current.CleanPath(path) != previous.CleanPath(path)) {
						affected[previous] = true
					}
				}
			}
		}
		for _, route := range old.Routes() {
			if affected[route] != reported[route] {
				t.Fatalf("%s: lost %v, reported %v", route.Policy, affected[route], reported[route])
			}
		}
	})
}
