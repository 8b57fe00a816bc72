package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
)

// Violation is a class of requests that a rule matches and that reach a weaker route, or none.
type Violation struct {
	// Position is that of Route's match. It is zero if Route is nil.
	strict.Position
	Rule *Rule
	// Route is nil if no route matches the requests.
	Route *Route
	// Method, Host and Path are one such request. Host is empty for a host that no policy lists.
	Method, Host, Path string
	Reason             string
}

func (v Violation) String() string {
	return fmt.Sprintf("rule %s: %s", strict.Quote(v.Rule.Pattern.String()), v.Reason)
}

// Check returns the violations of s that no exemption for namespace covers at now: at most one for each rule and
// route, and one for each rule's unmatched requests.
func (r *Requirement) Check(s *Set, namespace string, now time.Time) []Violation {
	// An unmatched request belongs to no route, so only a set with one policy attributes it to a policy.
	var solePolicy string
	if len(s.routes) > 0 && !slices.ContainsFunc(s.routes, func(route *Route) bool { return route.Policy != s.routes[0].Policy }) {
		solePolicy = s.routes[0].Policy
	}
	var violations []Violation
	for i := range r.Rules {
		for _, violation := range r.Rules[i].findViolations(s) {
			route := cmp.Or(violation.Route, &Route{Policy: solePolicy})
			if !r.IsExempt(namespace, route.Policy, route.Name, now) {
				violations = append(violations, violation)
			}
		}
	}
	return violations
}

// IsExempt reports whether an exemption covers a route at now. An empty routeName asks about the whole policy, and
// an empty policyName about the whole namespace.
func (r *Requirement) IsExempt(namespace, policyName, routeName string, now time.Time) bool {
	return slices.ContainsFunc(r.Exemptions, func(e Exemption) bool {
		return e.Namespace == namespace && !e.IsExpired(now) &&
			(e.Policy == "" || e.Policy == policyName) && (e.Route == "" || e.Route == routeName)
	})
}

func (r *Rule) findViolations(s *Set) []Violation {
	hosts := r.Hosts
	if len(hosts) == 0 {
		hosts = distinctHosts(s, s)
	}
	paths, complete := enumeratePaths(&r.Pattern, s)
	if !complete {
		return []Violation{{Rule: r, Reason: "too many routes overlap the rule to check it; use fewer wildcards, and one letter case for each segment"}}
	}
	var violations []Violation
	visited := map[*entry]bool{}
	for _, method := range enumerateMethods(&r.Pattern, s) {
		for _, host := range hosts {
			for _, path := range paths {
				e := s.find(method, host, path)
				if visited[e] {
					continue
				}
				visited[e] = true
				request := method + " " + host + path
				violation := Violation{Rule: r, Method: method, Host: host, Path: path}
				if e == nil {
					if host == "" && len(s.byHost) > 0 {
						request += " on a host that is not under hosts"
					}
					violation.Reason = request + " matches no route"
				} else if weaknesses := r.listWeaknesses(&e.Route); len(weaknesses) > 0 {
					violation.Route, violation.Position = &e.Route, e.positions.match
					violation.Reason = fmt.Sprintf("%s reaches route %s, where %s", request, e.Name, strings.Join(weaknesses, ", and "))
				} else {
					continue
				}
				violations = append(violations, violation)
			}
		}
	}
	return violations
}

// listWeaknesses describes each setting of route that is below the rule's minimum.
func (r *Rule) listWeaknesses(route *Route) (weaknesses []string) {
	add := func(isWeaker bool, setting string, actual, required any) {
		if isWeaker {
			weaknesses = append(weaknesses, fmt.Sprintf("%s is %v but must be %v", setting, actual, required))
		}
	}
	enforces := r.Mode == Enforce
	add(route.Mode == Off || enforces && route.Mode != Enforce, "mode", route.Mode, r.Mode)
	add(enforces && route.EnforcePercent < 100, "enforcePercent", route.EnforcePercent, 100)
	add(enforces && route.FailOpen, "failurePolicy", "Ignore", "Fail")
	add(r.KeyRequired && !route.KeyRequired, "key", "optional", "required")
	add(route.Retention < r.MinRetention, "retention", strict.FormatDuration(route.Retention), "at least "+strict.FormatDuration(r.MinRetention))
	return weaknesses
}
