package policy

import (
	"flag"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "2000")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func matchRequest(set *Set, request string) string {
	method, target, _ := strings.Cut(request, " ")
	slash := max(strings.IndexByte(target, '/'), 0)
	route := set.Match(method, target[:slash], target[slash:])
	if route == nil {
		return ""
	}
	return strings.TrimSpace(route.Method + " " + route.Path)
}

var (
	sampleRoutes = policytest.WithRoutes("POST /v1/payments", "POST /v1/payments/{id}/capture", "POST /v1/{rest...}",
		"POST /v1/search, mode: off", "GET /files/a%2Fb/é", "/any/{$}", "PUT /{$}") +
		"---\nhosts: [api.example.com, '[::1]']\n" + policytest.Rename("q", policytest.WithRoutes("POST /v1/{thing}"))

	sampleRequests = map[string]string{
		"POST /v1/payments":                 "POST /v1/payments",
		"POST /v1/payments/":                "POST /v1/payments",
		"POST /v1/payments?next=/a/../b":    "POST /v1/payments",
		"POST /v1/payments#top":             "POST /v1/payments",
		"POST //v1///payments//":            "POST /v1/payments",
		"POST /v1;a=b/payments;jsessionid=": "POST /v1/payments",
		"POST /%761/p%61y%6dents":           "POST /v1/payments",
		"POST /../x/./../v1/payments/.":     "POST /v1/payments",
		"POST /v1/search/%2E%2e/payments":   "POST /v1/payments",
		"POST /v1/search/..;/payments":      "POST /v1/payments",
		"POST /v1/payments/a%2Fb/capture":   "POST /v1/payments/{id}/capture",
		"POST /v1/payments/%zz%/capture":    "POST /v1/payments/{id}/capture",
		"POST /v1/payments/.../capture":     "POST /v1/payments/{id}/capture",
		"POST /v1/payments//capture":        "POST /v1/{rest...}",
		"POST /v1/payments%3Bx":             "POST /v1/{rest...}",
		"POST /v1/%2570ayments":             "POST /v1/{rest...}",
		"POST /v1":                          "POST /v1/{rest...}",
		"POST /v1/search":                   "",
		"POST /v1/search/deeper":            "POST /v1/{rest...}",
		"POST /V1/payments":                 "POST /v1/payments",
		"PUT /v1/payments":                  "",
		"HEAD /files/a%2fb/%C3%A9":          "GET /files/a%2Fb/é",
		"GET /files/a/b/é":                  "",
		"PATCH /any":                        "/any/{$}",
		"PUT /?a":                           "PUT /{$}",
		"PUT *":                             "",

		"POST API.Example.com.:8443/v1/payments":     "POST /v1/{thing}",
		"POST [::1]:80/v1/payments":                  "POST /v1/{thing}",
		"POST [::1]/v1/payments":                     "POST /v1/{thing}",
		"POST api.example.com/v1/payments/1/capture": "POST /v1/payments/{id}/capture",
		"POST other.example.com/v1/payments":         "POST /v1/payments",

		"POST " + strings.Repeat("h", 300) + "/v1/payments":                                  "POST /v1/payments",
		"POST /v1" + strings.Repeat("/a", 100):                                               "POST /v1/{rest...}",
		"POST /v1" + strings.Repeat("/a", 100) + strings.Repeat("/..", 100) + "/payments":    "POST /v1/payments",
		"POST /v1/payments/" + strings.Repeat("%41", 1000) + "/capture?" + "query=%2F/../..": "POST /v1/payments/{id}/capture",
	}
)

func TestMatch(t *testing.T) {
	set := mustParse(t, sampleRoutes)
	for request, expected := range sampleRequests {
		if got := matchRequest(set, request); got != expected {
			t.Errorf("%.80s matches %q, expected %q", request, got, expected)
		}
		method, target, _ := strings.Cut(request, " ")
		slash := max(strings.IndexByte(target, '/'), 0)
		if n := testing.AllocsPerRun(10, func() { set.Match(method, target[:slash], target[slash:]) }); n > 0 {
			t.Errorf("%.80s allocates %v times", request, n)
		}
	}
}

func TestCleanHost(t *testing.T) {
	for authority, expected := range map[string]string{"API.example.com.:443": "api.example.com", "[::A]:1": "[::a]", "[::1]": "[::1]", "": ""} {
		if got := CleanHost(authority); got != expected {
			t.Errorf("CleanHost(%q) = %q, expected %q", authority, got, expected)
		}
	}
}

var patternErrors = map[string]string{
	"":                             "expected one method and one path",
	"POST, PUT /a":                 "expected one method and one path",
	"post /a":                      `did you mean "POST"?`,
	"POTS /a":                      `did you mean "POST"?`,
	"POST example.com/a":           "host names go under hosts",
	"POST /a?b=c":                  `remove "?b=c"`,
	"POST /a//b":                   "never matches",
	"POST /a/../b":                 "never matches",
	"POST /a/:id":                  "is no wildcard",
	"POST /a/*":                    "is no wildcard",
	"POST /a/{id}:cancel":          "must be a whole segment",
	"POST /a/{payment-id}":         "letters, digits and underscores",
	"POST /a/{}":                   "letters, digits and underscores",
	"POST /{a...}/b":               "must end the path",
	"POST /{$}/b":                  "must end the path",
	"POST /{a}/{a}":                "used twice",
	"POST /100%":                   "two hex digits",
	strings.Repeat("/a", 33):       "more than 32 segments",
	"/" + strings.Repeat("a", 256): "longer than 255 bytes",
}

func TestPatternErrors(t *testing.T) {
	for pattern, expected := range patternErrors {
		if _, err := ParsePattern(pattern); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%q returned %v, expected %s", pattern, err, expected)
		}
	}
	expectError(t, policytest.WithRoutes("POST /a/{x}/c", "POST /a/b/{y}"), `f:6: routes.r1.match: conflicts with "POST /a/{x}/c" of route p/r0 (f:5)`)
	expectError(t, policytest.WithRoutes("POST /a", "POST /a/{$}"), "f:6: routes.r1.match: conflicts")
}

// register reports whether net/http accepts a pattern.
func register(mux *http.ServeMux, pattern string) (accepted bool) {
	defer func() { accepted = recover() == nil }()
	mux.Handle(pattern, http.NotFoundHandler())
	return true
}

var patterns = rapid.Custom(func(t *rapid.T) string {
	text := rapid.SampledFrom([]string{"POST ", "POST ", "GET ", "HEAD ", ""}).Draw(t, "method") +
		rapid.SampledFrom([]string{"", "", "h"}).Draw(t, "host")
	segments := rapid.SliceOfN(rapid.SampledFrom([]string{"/a", "/b", "/a%2Fb", "/{w%d}"}), 0, 3).Draw(t, "segments")
	for i, segment := range segments {
		text += strings.Replace(segment, "%d", fmt.Sprint(i), 1)
	}
	if len(segments) == 0 || rapid.IntRange(0, 2).Draw(t, "open") == 0 {
		text += rapid.SampledFrom([]string{"/", "/{rest...}"}).Draw(t, "end")
	}
	return text
})

// policiesFor writes one policy for each pattern, named after its index.
func policiesFor(patterns []string) (text string) {
	for i, pattern := range patterns {
		text += "---\n" + policytest.Rename(fmt.Sprint("p", i), policytest.WithRoutes(strings.Replace(pattern, "h/", "/", 1)))
		if strings.Contains(pattern, "h/") {
			text += "hosts: [h]\n"
		}
	}
	return text
}

// The oracle gets each path without a trailing slash. Where it would redirect, it names the pattern of the destination.
func TestAgreesWithServeMux(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		mux := http.NewServeMux()
		var accepted []string
		for _, pattern := range rapid.SliceOfN(patterns, 1, 8).Draw(t, "patterns") {
			if register(mux, pattern) {
				accepted = append(accepted, pattern)
			} else if _, err := Parse("f", []byte(policiesFor(append(accepted, pattern)))); err == nil || !strings.Contains(err.Error(), "conflicts") {
				t.Fatalf("net/http finds a conflict of %q with %q; we returned %v", pattern, accepted, err)
			}
		}
		set, err := Parse("f", []byte(policiesFor(accepted)))
		if err != nil {
			t.Fatalf("net/http accepts %q: %v", accepted, err)
		}
		for range 10 {
			method := rapid.SampledFrom([]string{"POST", "GET", "HEAD", "PUT"}).Draw(t, "method")
			host := rapid.SampledFrom([]string{"h", "h:80", "other"}).Draw(t, "host")
			target := "/" + strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "a", "b", "%62", "a%2Fb", "c", "", ".", ".."}), 0, 5).Draw(t, "path"), "/")
			cleaned, err := url.Parse(path.Clean(target))
			if err != nil {
				t.Fatal(err)
			}
			_, expected := mux.Handler(&http.Request{Method: method, Host: host, URL: cleaned})
			if expected == "" && strings.Contains(target, "%2F") {
				// net/http never treats %2F as a separator; TestInexactMatch covers that.
				continue
			}
			got := ""
			if route := set.Match(method, host, target); route != nil {
				got = accepted[route.Policy[1]-'0']
			}
			if got != expected {
				t.Fatalf("%s %s%s among %q: got %q, expected %q", method, host, target, accepted, got, expected)
			}
		}
	})
}

func FuzzPattern(f *testing.F) {
	for pattern := range patternErrors {
		f.Add(pattern)
	}
	f.Add("POST /v1/{id}/a%2Fb/{rest...}")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParsePattern(text)
		if err != nil {
			return
		}
		if !register(http.NewServeMux(), p.String()) {
			t.Errorf("net/http rejects %q", text)
		}
		e := &entry{Route: Route{Method: p.Method, pattern: p}}
		set := Set{hasOpen: p.Open}
		set.anyHost.add(e)
		for _, path := range p.samplePaths(maxSegments) {
			if set.find(p.Method, "", path) != e {
				t.Errorf("%q does not match %q", text, path)
			}
		}
	})
}

// FuzzMatch checks that a target matches as its plainly cleaned form does.
func FuzzMatch(f *testing.F) {
	set := mustParse(f, sampleRoutes)
	for request := range sampleRequests {
		f.Add(request[strings.IndexByte(request, ' ')+1:])
	}
	f.Fuzz(func(t *testing.T, target string) {
		target = "/" + target
		if urlpath.HasEncodedSlash(target) {
			return
		}
		got := set.Match("POST", "", target)
		var clean []string
		for segment := range strings.SplitSeq(target[:strings.IndexAny(target+"?", "?#")], "/") {
			segment, _, _ = strings.Cut(segment, ";")
			if decoded, err := url.PathUnescape(segment); err == nil {
				segment = decoded
			}
			clean = append(clean, url.PathEscape(segment))
		}
		if expected := set.Match("POST", "", path.Clean(strings.Join(clean, "/"))); got != expected {
			t.Errorf("%q matches %v, its clean form %v", target, got, expected)
		}
	})
}

// manyRoutes is an API of n routes, two for each resource.
func manyRoutes(n int) string {
	var routes []string
	for i := range n / 2 {
		routes = append(routes,
			fmt.Sprintf("POST /v1/resource-%04d, fingerprint: {include: [/amount, /currency, /items/*/field%[1]d]}", i),
			fmt.Sprintf("POST /v1/resource-%04d/{id}/capture, key: required", i))
	}
	return policytest.WithRoutes(routes...)
}

func BenchmarkMatch(b *testing.B) {
	for _, n := range []int{2, 2000} {
		set := mustParse(b, manyRoutes(n))
		// Requests go to every route, so a large set pays for its cache misses.
		var targets [2000]string
		for i := range targets {
			targets[i] = fmt.Sprintf("/v1/resource-%04d", i*7919%n/2) + []string{"", "/pay_3Nx8kQ2eZvKYlo2C/capture"}[i%2]
		}
		b.Run(fmt.Sprint("routes=", n), func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if set.Match("POST", "api.example.com", targets[i%len(targets)]) == nil {
					b.Fatal("no match")
				}
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{2, 2000, 10000} {
		text := manyRoutes(n)
		b.Run(fmt.Sprint("routes=", n), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				mustParse(b, text)
			}
		})
	}
}
