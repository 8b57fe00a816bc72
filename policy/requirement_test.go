package policy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy"
)

const requirementHeader = "apiVersion: idemgate.io/v1alpha1\nkind: IdempotencyRequirement\nmetadata: {name: r, labels: {a: b}}\nspec: "

func parseRequirement(t *testing.T, spec string) *policy.Requirement {
	t.Helper()
	requirements, err := policy.ParseRequirements("r.yaml", []byte(requirementHeader+spec))
	testutil.Must(t, err)
	return requirements[0]
}

func parseRequirementRoutes(routes string) (*policy.Set, error) {
	return policy.Parse("p.yaml", []byte("{apiVersion: idemgate/v1, name: p, defaults: {scope: shared, key: required}, routes: {"+routes+"}}"))
}

func TestRequirementReportsWeakerRoutes(t *testing.T) {
	requirement := parseRequirement(t, `{rules: [{match: "POST /pay/{rest...}", key: required, minRetention: 24h}]}`)
	const base = `all: {match: "POST /pay/"}, `
	for routes, expected := range map[string]string{
		base:                  "",
		`all: {match: /}`:     "",
		`a: {match: /pay}`:    "POST /pay/x matches no route",
		`a: {match: "PUT /"}`: "POST /pay matches no route",
		base + `a: {match: "POST /pay/{id}/void", mode: off}`:    "POST /pay/x/void reaches route a, where mode is off but must be enforce",
		base + `a: {match: "POST /PAY/big", mode: observe}`:      "POST /PAY/big reaches route a, where mode is observe",
		base + `a: {match: "POST /", mode: observe}`:             "POST /Pay reaches route a, where mode is observe",
		base + `a: {match: "POST /", mode: off}`:                 "",
		base + `a: {match: "POST /other", mode: observe}`:        "",
		base + `a: {match: POST /pay/a, enforcePercent: 99}`:     "enforcePercent is 99 but must be 100",
		base + `a: {match: POST /pay/a, failurePolicy: Ignore}`:  "failurePolicy is Ignore but must be Fail",
		base + `a: {match: POST /pay/a, key: optional}`:          "key is optional but must be required",
		base + `a: {match: POST /pay/a, retention: 1h}`:          "retention is 1h but must be at least ",
		base + `a: {match: "POST /pay/a%2Fb%3F", mode: observe}`: "POST /pay/a%2Fb%3F reaches route a",
	} {
		set, err := parseRequirementRoutes(routes)
		testutil.Must(t, err)
		violations := requirement.Check(set, "shop", time.Time{})
		if len(violations) != min(1, len(expected)) || !strings.Contains(fmt.Sprint(violations), expected) {
			t.Errorf("%s: got %v, expected %q", routes, violations, expected)
		}
	}
}

func TestRequirementCoversUnlistedHosts(t *testing.T) {
	set, err := policy.Parse("p.yaml", []byte(`{apiVersion: idemgate/v1, name: p, hosts: [a.example], routes: {a: {match: /pay, scope: shared}}}`))
	testutil.Must(t, err)
	for hosts, expected := range map[string]int{"[]": 1, "[A.example]": 0, "[a.example, b.example]": 1} {
		if violations := parseRequirement(t, "{rules: [{match: /pay, hosts: "+hosts+"}]}").Check(set, "", time.Time{}); len(violations) != expected {
			t.Errorf("hosts %s: got %v, expected %d violations", hosts, violations, expected)
		}
	}
}

func TestExemptionsApplyUntilExpiry(t *testing.T) {
	set, err := parseRequirementRoutes(`a: {match: /pay/a, mode: observe}`)
	testutil.Must(t, err)
	expiry := time.Date(2027, 3, 1, 0, 0, 0, 0, time.UTC)
	// The set has two violations: route a, and the unmatched requests.
	for target, expected := range map[string]int{
		"namespace: shop": 0, "namespace: shop, policy: p": 0, "namespace: shop, route: a": 1,
		"namespace: other": 2, "namespace: shop, policy: q": 2, "namespace: shop, route: b": 2,
	} {
		requirement := parseRequirement(t, `{rules: [{match: /pay/}], exemptions: [{`+target+`, reason: rollout, expires: 2027-03-01T00:00:00Z}]}`)
		before, after := requirement.Check(set, "shop", expiry.Add(-time.Second)), requirement.Check(set, "shop", expiry)
		if len(before) != expected || len(after) != 2 {
			t.Errorf("%s: got %d violations before expiry and %d after, expected %d and 2", target, len(before), len(after), expected)
		}
	}
}

func TestInvalidRequirementNamesTheField(t *testing.T) {
	const exemption = "{rules: [{match: /a}], exemptions: [{namespace: a, reason: b"
	for spec, expected := range map[string]string{
		"{rules: []}":                          "spec.rules: expected 1 to 100 rules",
		"{rules: [{match: POTS /a}]}":          `did you mean "POST"`,
		"{rules: [{match: /a, mode: off}]}":    "spec.rules[0].mode",
		"{rules: [{match: /a, retention: 1}]}": "spec.rules[0].retention: unknown field",
		exemption + "}]}":                      "spec.exemptions[0].expires: missing",
		exemption + ", expires: tomorrow}]}":   "expected a time",
		exemption + `, route: ""}]}`:           "route: must not be empty",
	} {
		if _, err := policy.ParseRequirements("r.yaml", []byte(requirementHeader+spec)); !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("%s: got %v, expected %q", spec, err, expected)
		}
	}
}

func TestRequirementOnLargePolicies(t *testing.T) {
	requirement := parseRequirement(t, `{rules: [{match: "POST /"}]}`)
	var ordinary, ambiguous strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&ordinary, `r%d: {match: "POST /v1/resource%d/{id}/items/{item}/capture"}, `, i, i)
	}
	for i := range 25 {
		fmt.Fprintf(&ambiguous, `r%d: {match: "POST %s/A%s"}, `, i, strings.Repeat("/a", i), strings.Repeat("/a", 25-i))
	}
	for routes, expected := range map[string]string{ordinary.String(): "[]", ambiguous.String(): "too many routes overlap"} {
		set, err := parseRequirementRoutes(routes + `all: {match: "POST /"}`)
		testutil.Must(t, err)
		if violations := fmt.Sprint(requirement.Check(set, "", time.Time{})); !strings.Contains(violations, expected) {
			t.Errorf("got %.200s, expected %q", violations, expected)
		}
	}
}

func generateRequirementPattern(random *rand.Rand) string {
	pattern := []string{"", "POST ", "POST ", "GET ", "HEAD "}[random.IntN(5)]
	for i := range random.IntN(4) {
		pattern += "/" + []string{"ab", "Ab", "c", fmt.Sprintf("{w%d}", i)}[random.IntN(4)]
	}
	if !strings.Contains(pattern, "/") || random.IntN(3) == 0 {
		pattern += "/"
	}
	return pattern
}

// matchesRule is the reference definition of the requests that a rule matches.
func matchesRule(rule policy.Pattern, method, path string) bool {
	segments := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if len(segments) < len(rule.Segments) || len(segments) > len(rule.Segments) && !rule.Open {
		return false
	}
	for i, literal := range rule.Segments {
		if literal != policy.Wildcard && !strings.EqualFold(literal, segments[i]) {
			return false
		}
	}
	return rule.Method == "" || rule.Method == method || rule.Method == "GET" && method == "HEAD"
}

func TestRequirementAgreesWithBruteForceMatching(t *testing.T) {
	paths := []string{""}
	for i := 0; strings.Count(paths[i], "/") < 4; i++ {
		for _, segment := range []string{"ab", "Ab", "aB", "c", "C", "z"} {
			paths = append(paths, paths[i]+"/"+segment)
		}
	}
	paths[0] = "/"
	// getWeakRoute returns the name of the observing route that a request reaches, "unguarded", or "".
	getWeakRoute := func(set *policy.Set, method, path string) string {
		if route := set.Match(method, "", path); route == nil {
			return "unguarded"
		} else if route.Mode == policy.Observe {
			return route.Name
		}
		return ""
	}
	random, compliantCount := rand.New(rand.NewPCG(1, 2)), 0
	const caseCount = 400
	for range caseCount {
		routes := []string{"", "all: {match: /}, "}[random.IntN(2)]
		for i := range 8 {
			mode := []string{"enforce", "enforce", "observe", "off"}[random.IntN(4)]
			extended := routes + fmt.Sprintf("r%d: {match: %q, mode: %s}, ", i, generateRequirementPattern(random), mode)
			if _, err := parseRequirementRoutes(extended); err == nil {
				routes = extended
			}
		}
		set, err := parseRequirementRoutes(routes)
		testutil.Must(t, err)
		requirement := parseRequirement(t, fmt.Sprintf("{rules: [{match: %q}]}", generateRequirementPattern(random)))
		rule := requirement.Rules[0].Pattern

		var expected, reported []string
		for _, method := range []string{"POST", "GET", "HEAD", "PUT"} {
			for _, path := range paths {
				if !matchesRule(rule, method, path) {
					continue
				}
				if name := getWeakRoute(set, method, path); name != "" && !slices.Contains(expected, name) {
					expected = append(expected, name)
				}
			}
		}
		for _, violation := range requirement.Check(set, "", time.Time{}) {
			if !matchesRule(rule, violation.Method, violation.Path) {
				t.Fatalf("%s: the rule does not match the example in %v", routes, violation)
			}
			reported = append(reported, getWeakRoute(set, violation.Method, violation.Path))
		}
		slices.Sort(expected)
		slices.Sort(reported)
		if !slices.Equal(slices.Compact(reported), expected) {
			t.Fatalf("rule %s, routes %s: got %q, expected %q", &rule, routes, reported, expected)
		}
		if len(expected) == 0 {
			compliantCount++
		}
	}
	if compliantCount < caseCount/10 || compliantCount > caseCount*9/10 {
		t.Errorf("%d of %d cases are compliant, so the generator covers only one result", compliantCount, caseCount)
	}
}

func FuzzParseRequirements(f *testing.F) {
	f.Add(requirementHeader + `{rules: [{match: "POST /pay/{id}", hosts: [a]}], exemptions: [{namespace: a, reason: b, expires: 2027-03-01T00:00:00Z}]}`)
	set, err := parseRequirementRoutes(`a: {match: "POST /pay/"}, b: {match: "POST /Pay/{id}/é", mode: off}`)
	testutil.Must(f, err)
	f.Fuzz(func(t *testing.T, text string) {
		requirements, _ := policy.ParseRequirements("r.yaml", []byte(text))
		for _, requirement := range requirements {
			for _, violation := range requirement.Check(set, "", time.Time{}) {
				if violation.Route == nil && set.Match(violation.Method, violation.Host, violation.Path) != nil {
					t.Errorf("a route matches the example in %v", violation)
				}
			}
		}
	})
}
