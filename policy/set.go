// Package policy parses, validates and matches the documents that define the guarded routes. It does no I/O;
// package filesource reads policies from files.
package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/internal/strict"
)

// Error is a policy error with its file, line and field. Parsing returns up to twenty, one per line.
type Error = strict.Error

// Set holds the routes of one or more policies. It is immutable and safe for concurrent use.
type Set struct {
	entries []*entry
	routes  []*Route
	byName  map[routeName]*entry

	byHost  map[string]table
	anyHost table
	// hasOpen is set if some pattern ends in {name...} or a slash.
	hasOpen bool
	// depth is the maximum number of segments in a pattern.
	depth int

	warnings []*Error
}

type routeName struct{ policy, route string }

// Match returns the route that guards a request. It returns nil if there is none, or if the most specific one is
// off. It does not allocate or retain its arguments.
func (s *Set) Match(method, authority, target string) *Route {
	if e := s.find(method, authority, target); e.isGuarded() {
		return &e.Route
	}
	return nil
}

// find tries an exact match, then any letter case, then %2F as a separator. An exact match with
// mode: off does not end the search: otherwise a change of letter case could bypass a more specific route.
func (s *Set) find(method, authority, target string) *entry {
	if !strings.HasPrefix(target, "/") {
		return nil
	}
	var hostRoutes table
	if len(s.byHost) > 0 {
		hostRoutes = s.hostTable(authority)
	}
	var path requestPath
	path.parse(target, false)
	found := s.findPath(hostRoutes, method, &path)
	if found.isGuarded() {
		return found
	}
	path.ignoreCase = true
	if e := s.findPath(hostRoutes, method, &path); e.isGuarded() {
		return e
	} else if found == nil {
		found = e
	}
	if urlpath.HasEncodedSlash(target) {
		path.parse(target, true)
		// A route that also matches the unsplit path has already lost to a more specific one.
		if e := s.findPath(hostRoutes, method, &path); e.isGuarded() && !e.pattern.matchesPath(target, false) {
			return e
		}
	}
	return found
}

func (e *entry) isGuarded() bool { return e != nil && e.Mode != Off }

func (s *Set) findPath(hostRoutes table, method string, path *requestPath) *entry {
	path.trailingSlash = false
	found := s.findIn(hostRoutes, method, path)
	if !s.hasOpen || found != nil && !found.pattern.Open {
		return found
	}
	// /v1/{rest...} matches /v1/, and therefore /v1, where net/http would redirect.
	path.trailingSlash = true
	if e := s.findIn(hostRoutes, method, path); e != nil && len(e.pattern.Segments) == path.length {
		return e
	}
	return found
}

func (s *Set) findIn(hostRoutes table, method string, path *requestPath) *entry {
	if hostRoutes != nil {
		if e := hostRoutes.find(method, path); e != nil {
			return e
		}
	}
	return s.anyHost.find(method, path)
}

func (s *Set) hostTable(authority string) table {
	var buffer [maxHostSize]byte
	host := trimHost(authority)
	if len(host) > len(buffer) {
		return nil
	}
	for i := range len(host) {
		if buffer[i] = host[i]; 'A' <= host[i] && host[i] <= 'Z' {
			buffer[i] += 'a' - 'A'
		}
	}
	return s.byHost[string(buffer[:len(host)])]
}

// Routes returns every route, including those that are off, in document order. Callers must not modify the slice.
func (s *Set) Routes() []*Route { return s.routes }

// Route returns a route by its policy's name and its own, or nil.
func (s *Set) Route(policy, name string) *Route {
	if e := s.byName[routeName{policy, name}]; e != nil {
		return &e.Route
	}
	return nil
}

// Warnings returns the settings that are valid but probably unintended.
func (s *Set) Warnings() []*Error { return s.warnings }

// newSet indexes the documents' routes and reports those that conflict.
func newSet(documents []*document, report *strict.Report) *Set {
	s := &Set{byName: map[routeName]*entry{}, byHost: map[string]table{}}
	byHost := map[string][]*document{}
	for _, d := range documents {
		for _, e := range d.entries {
			e.positions.order = len(s.entries)
			s.entries, s.routes = append(s.entries, e), append(s.routes, &e.Route)
			s.byName[routeName{e.Policy, e.Name}] = e
			s.hasOpen, s.depth = s.hasOpen || e.pattern.Open, max(s.depth, len(e.pattern.Segments))
		}
		s.warnings = append(s.warnings, d.warnings()...)
		if len(d.hosts) == 0 {
			s.anyHost.addAll(d, report)
		}
		for _, host := range d.hosts {
			byHost[host] = append(byHost[host], d)
		}
	}
	// Aliases share one table.
	shared := map[string]table{}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		var names strings.Builder
		for _, d := range byHost[host] {
			names.WriteString(d.name + " ")
		}
		t, built := shared[names.String()]
		if !built {
			for _, d := range byHost[host] {
				t.addAll(d, report)
			}
			shared[names.String()] = t
		}
		s.byHost[host] = t
	}
	return s
}

func (t *table) addAll(d *document, report *strict.Report) {
	for _, e := range d.entries {
		if report.Full() {
			return
		}
		if other := t.add(e); other != nil {
			position := other.positions.match
			report.Add(e.positions.match.Errorf("conflicts with %s of route %s/%s (%s:%d): some request matches both, and neither is more specific",
				strict.Quote(other.pattern.String()), other.Policy, other.Name, position.File, position.Line))
		}
	}
}
