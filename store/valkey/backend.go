// Package valkey is the backend for Valkey and Redis 7: one node, Sentinel or Cluster.
//
// redigo decodes the replies. Routing is implemented here, because a batch must go to one primary
// on one connection, followed by its WAIT, and must not wait for another shard.
package valkey

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/internal/batch"
	"github.com/idemgate/idemgate/store/internal/connection"
)

var errNoPrimary = errors.New("no primary is known for the key")

// Backend stores each value under the key "idemgate:" and its id in hex.
type Backend struct {
	options   Options
	log       *slog.Logger
	group     *connection.Group
	discovery *connection.Monitor
	routes    atomic.Pointer[routes]
	// unroutedQueue holds the operations whose primary is not known yet.
	unroutedQueue *batch.Loop
	// firstDiscoveryDone is closed when the first discovery has found the primaries or failed.
	firstDiscoveryDone chan struct{}

	mu    sync.Mutex // guards the fields below, and serializes updates of routes
	nodes map[string]*node
	// replicaAddrs holds the addresses that a Cluster has listed as replicas.
	replicaAddrs map[string]bool
}

// Open returns immediately, and connects in the background.
func Open(options Options, log *slog.Logger) *Backend {
	b := &Backend{
		options: options, log: log, group: connection.NewGroup(context.Background(), log), discovery: connection.NewMonitor(log),
		firstDiscoveryDone: make(chan struct{}), nodes: map[string]*node{}, replicaAddrs: map[string]bool{},
	}
	b.routes.Store(&routes{})
	b.unroutedQueue = batch.Start(options.Timeout, 1, b.newSender, log)
	b.group.Go(b.runDiscovery)
	return b
}

// Submit implements store.Backend.
func (b *Backend) Submit(op *store.Op) error {
	n := b.routes.Load().findPrimary(&op.ID)
	if n == nil {
		return b.unroutedQueue.Submit(op)
	}
	loop := n.smallLoop
	if batch.IsLarge(op) {
		loop = n.largeLoop
	}
	err := loop.Submit(op)
	if errors.Is(err, batch.ErrClosed) {
		// The node has just been replaced.
		return b.unroutedQueue.Submit(op)
	}
	return err
}

// Health implements store.Backend. A Cluster is healthy if all its shards are.
func (b *Backend) Health() error {
	primaries := b.routes.Load().primaries
	if len(primaries) == 0 {
		return b.routingError()
	}
	for _, n := range primaries {
		if err := n.monitor.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) routingError() error {
	if err := b.discovery.Err(); err != nil {
		return err
	}
	return errNoPrimary
}

// Close implements store.Backend.
func (b *Backend) Close() error {
	b.group.Stop()
	b.unroutedQueue.Close()
	b.mu.Lock()
	nodes := b.nodes
	b.nodes = nil
	b.mu.Unlock()
	for _, n := range nodes {
		n.close()
	}
	return nil
}

func (b *Backend) checkDeadline() time.Time { return connection.CheckDeadline(b.options.Timeout) }
