package telemetry

import (
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/idemgate/idemgate/policy"
)

const (
	// staleSeriesTTL is how long the series of a removed route or version remain, so that their final values are collected.
	staleSeriesTTL = 10 * time.Minute
	// sweepInterval must be less than staleSeriesTTL, or a cached route could count in expired series.
	sweepInterval = time.Minute
)

// routeTable holds the counters of the routes that have received a request. They are keyed by name, so they survive a reload.
//
// They are exported through observable instruments, because the SDK's synchronous counters
// cannot delete a series, and would keep every removed route and version until the process exits.
type routeTable struct {
	// cache maps a *policy.Route to its *counters, so that requests take no lock.
	cache sync.Map

	mu         sync.Mutex
	routes     seriesMap[routeCounts]
	versions   seriesMap[versionCounts]
	candidates seriesMap[candidateCounts]
}

func newRouteTable() *routeTable {
	return &routeTable{routes: seriesMap[routeCounts]{}, versions: seriesMap[versionCounts]{}, candidates: seriesMap[candidateCounts]{}}
}

func (t *routeTable) getOrCreate(namespace string, route *policy.Route) *counters {
	if cached, ok := t.cache.Load(route); ok && cached.(*counters).namespace == namespace {
		return cached.(*counters)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	created := &counters{
		namespace: namespace,
		route:     t.routes.getOrCreate(namespace, route, "", now),
		version:   t.versions.getOrCreate(namespace, route, route.Fingerprint.Label, now),
		candidate: t.candidates.getOrCreate(namespace, route, route.Candidate.Label, now),
	}
	t.cache.Store(route, created)
	return created
}

// sweep deletes the series that for staleSeriesTTL have been neither in activeRoutes nor used by a request.
func (t *routeTable) sweep(activeRoutes iter.Seq2[string, *policy.Route], now time.Time) {
	t.cache.Clear()
	for namespace, route := range activeRoutes {
		// The lock is taken per route, so that a large policy does not delay requests.
		t.mu.Lock()
		t.routes.refresh(namespace, route, "", now)
		t.versions.refresh(namespace, route, route.Fingerprint.Label, now)
		t.candidates.refresh(namespace, route, route.Candidate.Label, now)
		t.mu.Unlock()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes.deleteExpired(now)
	t.versions.deleteExpired(now)
	t.candidates.deleteExpired(now)
}

// routeSnapshot lists the counters, so that they can be read without the table's lock.
type routeSnapshot struct {
	routes     []seriesEntry[routeCounts]
	versions   []seriesEntry[versionCounts]
	candidates []seriesEntry[candidateCounts]
}

func (t *routeTable) snapshot() routeSnapshot {
	t.mu.Lock()
	defer t.mu.Unlock()
	return routeSnapshot{
		slices.Collect(maps.Values(t.routes)), slices.Collect(maps.Values(t.versions)), slices.Collect(maps.Values(t.candidates)),
	}
}

// seriesMap holds one kind of counters.
type seriesMap[Counts any] map[seriesKey]seriesEntry[Counts]

type seriesKey struct{ namespace, policy, route, mapLabel string }

type seriesEntry[Counts any] struct {
	counts    *Counts
	namespace string
	// route is the most recently seen route with this key.
	route  *policy.Route
	seenAt time.Time
}

func (m seriesMap[Counts]) getOrCreate(namespace string, route *policy.Route, mapLabel string, now time.Time) *Counts {
	key := seriesKey{namespace, route.Policy, route.Name, mapLabel}
	counts := m[key].counts
	if counts == nil {
		counts = new(Counts)
	}
	m[key] = seriesEntry[Counts]{counts, namespace, route, now}
	return counts
}

// refresh postpones the expiry of an existing entry.
func (m seriesMap[Counts]) refresh(namespace string, route *policy.Route, mapLabel string, now time.Time) {
	key := seriesKey{namespace, route.Policy, route.Name, mapLabel}
	if entry, ok := m[key]; ok {
		m[key] = seriesEntry[Counts]{entry.counts, namespace, route, now}
	}
}

func (m seriesMap[Counts]) deleteExpired(now time.Time) {
	maps.DeleteFunc(m, func(_ seriesKey, entry seriesEntry[Counts]) bool { return now.Sub(entry.seenAt) > staleSeriesTTL })
}
