package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

// BreakingChange is a policy change after which retries of live keys run again or are rejected.
type BreakingChange struct {
	// Position is that of the new route's match, or of the old route's if no route replaces it.
	strict.Position
	// Old is the route whose keys are affected.
	Old *Route
	// Disabled is set if the change is an explicit mode: off.
	Disabled bool
	Reason   string
}

func (l BreakingChange) String() string { return l.Position.String() + ": " + l.Reason }

// BreakingChanges compares s with the set that it replaces. It compares the requests that routes match exactly,
// not the routes' names: a rename is compatible, while a new route that overlaps an old one may not be.
func (s *Set) BreakingChanges(old *Set) []BreakingChange {
	var changes []BreakingChange
	seen := map[[2]*entry]bool{}
	hosts, depth := distinctHosts(old, s), max(old.depth, s.depth)
	for _, e := range old.entries {
		if e.Mode == Off {
			continue
		}
		candidates := e.hosts
		if len(candidates) == 0 {
			candidates = hosts
		}
		for _, host := range candidates {
			if _, distinct := slices.BinarySearch(hosts, host); !distinct {
				continue
			}
			for _, shared := range s.partition(e, host) {
				for _, path := range shared.samplePaths(depth) {
					// The method "" represents the methods that no route names.
					previous, current := old.find(shared.Method, host, path), s.find(shared.Method, host, path)
					if previous != e || seen[[2]*entry{previous, current}] {
						continue
					}
					seen[[2]*entry{previous, current}] = true
					if change, breaking := compareEntries(previous, current, host, path); breaking {
						changes = append(changes, change)
					}
				}
			}
		}
	}
	return changes
}

// distinctHosts returns, sorted, one host from each group that has the same routes in both sets. "" represents the
// unlisted hosts.
func distinctHosts(a, b *Set) (hosts []string) {
	identify := func(t table) *methodTree {
		if len(t) == 0 {
			return nil
		}
		return &t[0]
	}
	all := slices.Concat([]string{""}, slices.Collect(maps.Keys(a.byHost)), slices.Collect(maps.Keys(b.byHost)))
	slices.Sort(all)
	seen := map[[2]*methodTree]bool{}
	for _, host := range all {
		if group := [2]*methodTree{identify(a.byHost[host]), identify(b.byHost[host])}; !seen[group] {
			seen[group] = true
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// partition returns the pattern of e, a route of another set, and its intersection with each overlapping route of
// s.
func (s *Set) partition(e *entry, host string) []Pattern {
	var overlapping []*entry
	for _, t := range []table{s.byHost[host], s.anyHost} {
		t.visitOverlapping(&e.pattern, func(other *entry) { overlapping = append(overlapping, other) })
	}
	slices.SortFunc(overlapping, func(a, b *entry) int { return a.positions.order - b.positions.order })
	parts := []Pattern{e.pattern}
	for _, other := range overlapping {
		parts = append(parts, e.pattern.intersect(&other.pattern))
	}
	return parts
}

func compareEntries(previous, current *entry, host, path string) (change BreakingChange, breaking bool) {
	change = BreakingChange{Position: previous.positions.match, Old: &previous.Route}
	if current == nil {
		where := ""
		if len(previous.hosts) > 0 {
			where = " on " + host
		}
		change.Reason = fmt.Sprintf("some or all of %s%s is no longer guarded, so a retry would run again", strict.Quote(previous.pattern.String()), where)
		return change, true
	}
	change.Position = current.positions.match
	pathChanged := previous.CleanPath(path) != current.CleanPath(path)
	pathChange := fmt.Sprintf("the cleaned path changes from %s to %s", strict.Quote(previous.Path), strict.Quote(current.Path))
	var cause string
	switch {
	case current.Mode == Off:
		change.Disabled, cause = true, "the mode changes to off"
	case previous.Policy != current.Policy:
		cause = fmt.Sprintf("the policy's name changes from %s to %s", previous.Policy, current.Policy)
	case !slices.EqualFunc(previous.Scope, current.Scope, func(a, b Source) bool { return a.Name == b.Name }):
		cause = fmt.Sprintf("the scope changes from %s to %s", previous.describeScope(), current.describeScope())
	case !current.preservesKeys(&previous.Route):
		cause = fmt.Sprintf("keyFrom changes from %s to %s", previous.describeKeyFrom(), current.describeKeyFrom())
	case previous.HasKeySource(FingerprintSource) && (pathChanged || previous.Fingerprint.Map.ID() != current.Fingerprint.Map.ID()):
		cause = "the key is the fingerprint, and the fingerprint changes"
	case pathChanged && slices.ContainsFunc(current.Scope, func(s Source) bool { return s.Kind == PathSource }):
		cause = pathChange
	case pathChanged:
		change.Reason = fmt.Sprintf("%s, so retries of live keys of %s/%s would get 422", pathChange, previous.Policy, previous.Name)
		return change, true
	case previous.HostsAreAliases && len(previous.hosts) != 1 && !current.HostsAreAliases:
		change.Reason = fmt.Sprintf("hosts is removed, so retries of live keys of %s/%s under another host would get 422", previous.Policy, previous.Name)
		return change, true
	case !slices.Equal(previous.Credentials, current.Credentials):
		change.Reason = fmt.Sprintf("the scope changes from %s to %s, so retries of live keys of %s/%s would get CallerChanged",
			previous.describeScope(), current.describeScope(), previous.Policy, previous.Name)
		return change, true
	default:
		return change, false
	}
	change.Reason = fmt.Sprintf("%s, which forgets the live keys of %s/%s", cause, previous.Policy, previous.Name)
	return change, true
}

func (e *entry) describeScope() string {
	names := sourceNames(e.Scope)
	for _, name := range e.Credentials {
		names = append(names, "credential:"+name)
	}
	return strict.Quote(cmp.Or(strings.Join(names, ", "), "shared"))
}

// intersect returns the pattern of the requests that match both p and q, which must overlap.
func (p *Pattern) intersect(q *Pattern) Pattern {
	both := Pattern{Method: p.Method, Segments: make([]string, max(len(p.Segments), len(q.Segments))), Open: p.Open && q.Open}
	if coversMethod(p.Method, q.Method) {
		both.Method = q.Method
	}
	copy(both.Segments, p.Segments)
	for i, segment := range q.Segments {
		both.Segments[i] = cmp.Or(both.Segments[i], segment)
	}
	return both
}

// anySegment is longer than a literal may be, so only a wildcard matches it.
var anySegment = "/" + strings.Repeat("x", maxSegmentSize+1)

// samplePaths returns paths that represent all paths that p matches, for patterns of at most depth segments.
func (p *Pattern) samplePaths(depth int) []string {
	path := ""
	for _, segment := range p.Segments {
		if segment == Wildcard {
			path += anySegment
		} else {
			path += "/" + url.PathEscape(segment)
		}
	}
	paths := []string{cmp.Or(path, "/")}
	for length := len(p.Segments); p.Open && length <= depth; length++ {
		path += anySegment
		paths = append(paths, path)
	}
	return paths
}
