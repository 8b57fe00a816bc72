// Package filter implements the lifecycle of one request: identify, decide, record and respond.
// It has no Envoy types and does no I/O of its own. Hosts translate Envoy's events for it; see Host.
package filter

import (
	"log/slog"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// Config holds a Gate's dependencies.
type Config struct {
	Namespace string
	// Policies returns the current set.
	Policies func() *policy.Set
	Store    *store.Store
	// StoreTimeout is the timeout of one store operation.
	StoreTimeout time.Duration
	// Relay is nil if none is configured.
	Relay Relay
	// RelayCluster limits the relay to requests that Envoy routes to this cluster. It is empty for a relay listener.
	RelayCluster string
	Budget       *budget.Budget
	Observer     Observer
	Clock        clock.Clock
	Log          *slog.Logger
}

// Gate is one enforcement point. It is safe for concurrent use.
type Gate struct {
	config Config
	// recordMaps caches the decoded maps of records that were written under another map than their route's.
	recordMaps *lru.Cache[string, *canon.Map]
	pins       pinTable
	logLimiter rate.Sometimes

	openCount, reservedBytes atomic.Int64
}

const maxRecordMaps = 256

// NewGate returns a gate.
func NewGate(config Config) *Gate {
	maps, _ := lru.New[string, *canon.Map](maxRecordMaps) // Only a size below 1 is an error.
	return &Gate{config: config, recordMaps: maps, logLimiter: rate.Sometimes{Interval: time.Second}}
}

// Match returns the route that guards a request, or nil. It keeps none of the strings.
func (g *Gate) Match(method, authority, target string) *policy.Route {
	return g.config.Policies().Match(method, authority, target)
}

// Open starts an exchange on a route that Match returned.
func (g *Gate) Open(route *policy.Route, host Host) *Exchange {
	g.openCount.Add(1)
	x := &Exchange{gate: g, route: route, host: host, phase: phaseReadingRequest}
	x.report = Report{Namespace: g.config.Namespace, Route: route, Mode: route.Mode, Start: g.config.Clock.Now()}
	x.labels.exchange = x
	return x
}

// OpenExchanges counts the exchanges that still have a client, an attempt or a write.
func (g *Gate) OpenExchanges() int64 { return g.openCount.Load() }

// MemoryInUse returns how many bytes of the budget this gate has reserved.
func (g *Gate) MemoryInUse() int64 { return g.reservedBytes.Load() }

func (g *Gate) decodeRecordMap(encoded []byte) (*canon.Map, error) {
	if cached, ok := g.recordMaps.Get(string(encoded)); ok {
		return cached, nil
	}
	decoded, err := canon.Decode(encoded)
	if err == nil {
		g.recordMaps.Add(string(encoded), decoded)
	}
	return decoded, err
}

// logRateLimited logs at most one line a second, since an outage fails every request.
func (g *Gate) logRateLimited(message string, route *policy.Route, err error) {
	g.logLimiter.Do(func() { g.config.Log.Warn(message, "policy", route.Policy, "route", route.Name, "error", err) })
}
