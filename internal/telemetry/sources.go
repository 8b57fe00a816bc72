package telemetry

import (
	"slices"
	"sync"
	"time"

	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// Source is one filter configuration, for the gauges and the admin pages. Sources may share a Store or a Gate.
type Source struct {
	Namespace string
	Policies  Policies
	Store     Store
	Gate      Gate
}

// Policies is the subset of *filesource.Watcher that telemetry uses.
type Policies interface {
	Current() *policy.Set
	Err() error
	LoadedAt() time.Time
}

// Store is the subset of *store.Store that telemetry uses.
type Store interface {
	Stats() store.Stats
	Health() error
}

// Gate is the subset of *filter.Gate that telemetry uses.
type Gate interface {
	MemoryInUse() int64
	OpenExchanges() int64
}

// Watch reports on source until remove is called.
func (t *Telemetry) Watch(source Source) (remove func()) {
	t.sources.add(&source)
	return sync.OnceFunc(func() { t.sources.remove(&source) })
}

type sources struct {
	mu      sync.Mutex
	watched []*Source
	// offset is added to the watched stores' sums, so that the cache counters stay continuous when a store is added or removed.
	offset store.Stats
}

func (s *sources) add(source *Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adjustOffset(source.Store, -1)
	s.watched = append(s.watched, source)
}

func (s *sources) remove(source *Source) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watched = slices.DeleteFunc(s.watched, func(other *Source) bool { return other == source })
	s.adjustOffset(source.Store, +1)
}

// adjustOffset adds sign times the counts of changed to s.offset, unless another source uses that store.
func (s *sources) adjustOffset(changed Store, sign int64) {
	if slices.ContainsFunc(s.watched, func(other *Source) bool { return other.Store == changed }) {
		return
	}
	stats := changed.Stats()
	s.offset.CacheHits += sign * stats.CacheHits
	s.offset.CacheMisses += sign * stats.CacheMisses
}

func (s *sources) list() []*Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.watched)
}

// activeRoutes yields each guarded route of the current policies, with its source's namespace.
func (s *sources) activeRoutes(yield func(string, *policy.Route) bool) {
	for _, source := range s.list() {
		for _, route := range source.Policies.Current().Routes() {
			if route.Mode != policy.Off && !yield(source.Namespace, route) {
				return
			}
		}
	}
}

// usage is the sum over all sources.
type usage struct {
	store.Stats
	memory, exchanges int64
}

func (s *sources) usage() usage {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := usage{Stats: s.offset}
	stores, gates := map[Store]bool{}, map[Gate]bool{}
	for _, source := range s.watched {
		stores[source.Store], gates[source.Gate] = true, true
	}
	for recordStore := range stores {
		stats := recordStore.Stats()
		sum.CacheHits += stats.CacheHits
		sum.CacheMisses += stats.CacheMisses
		sum.CacheBytes += stats.CacheBytes
	}
	for gate := range gates {
		sum.memory += gate.MemoryInUse()
		sum.exchanges += gate.OpenExchanges()
	}
	return sum
}

// gateStatus aggregates the sources of one namespace. Envoy has several while a listener drains.
type gateStatus struct {
	storeDown, policyInvalid bool
	// routes and loadedAt are the newest source's.
	routes   int
	loadedAt time.Time
}

func (s *sources) statusByNamespace() map[string]gateStatus {
	statusByNamespace := map[string]gateStatus{}
	for _, source := range s.list() {
		others := statusByNamespace[source.Namespace]
		statusByNamespace[source.Namespace] = gateStatus{
			storeDown:     others.storeDown || source.Store.Health() != nil,
			policyInvalid: others.policyInvalid || source.Policies.Err() != nil,
			routes:        len(source.Policies.Current().Routes()),
			loadedAt:      source.Policies.LoadedAt(),
		}
	}
	return statusByNamespace
}
