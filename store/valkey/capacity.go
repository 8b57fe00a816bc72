package valkey

import (
	"sync/atomic"

	"github.com/idemgate/idemgate/store"
)

const (
	// refreshDivisor triggers an early health check once this process has written 1/refreshDivisor of what was free.
	refreshDivisor = 64
	// measureMargin is the number of equal writes that must fit, by the estimate, for one to skip measuring the server's memory.
	measureMargin = 1024
)

// capacity is a node's memory at its last health check, and what this process has written since.
type capacity struct{ limit, free, written atomic.Int64 }

// update reads the reply to INFO. A server that evicts is full in normal operation, so it has no limit to divide.
func (c *capacity) update(i info) {
	limit := i.parseInt("maxmemory")
	if i["maxmemory_policy"] != "noeviction" {
		limit = 0
	}
	c.free.Store(limit - i.parseInt("used_memory") + i.parseInt("mem_not_counted_for_evict"))
	c.written.Store(0)
	c.limit.Store(limit)
}

func (c *capacity) estimateFree() int64 { return c.free.Load() - c.written.Load() }

// Capacity implements store.Backend. Keys are spread evenly, so a Cluster reports the shard of id multiplied by the number of shards.
func (b *Backend) Capacity(id *store.ID) store.Capacity {
	routes := b.routes.Load()
	n := routes.findPrimary(id)
	if n == nil {
		return store.Capacity{}
	}
	shardCount := int64(len(routes.primaries))
	return store.Capacity{Limit: n.capacity.limit.Load() * shardCount, Free: n.capacity.estimateFree() * shardCount}
}

// recordWrite subtracts a completed swap from the node's free memory.
func (n *node) recordWrite(op *store.Op) {
	c, growth := &n.capacity, int64(len(op.New)-len(op.Old))
	if growth > 0 && c.limit.Load() > 0 && c.written.Add(growth) > c.free.Load()/refreshDivisor {
		n.monitor.TriggerCheck()
	}
}

// needsMeasurement reports whether op may violate its MinFreeFraction. The server itself enforces only maxmemory.
func (n *node) needsMeasurement(op *store.Op) bool {
	limit := n.capacity.limit.Load()
	return op.MinFreeFraction > 0 && op.Grows() && limit > 0 &&
		n.capacity.estimateFree()-measureMargin*int64(len(op.New)) < int64(op.FreeFloor()*float64(limit))
}
