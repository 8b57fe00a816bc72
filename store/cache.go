package store

import (
	"encoding/binary"
	"math"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// shardSize keeps a shard large enough for a response of the default limit.
	shardSize = 2 << 20
	maxShards = 256
	// entryOverhead is what the LRU's list and map take for each record.
	entryOverhead = 208
)

// cache is the LRU of finished records. It holds each as one plaintext slice, which the
// garbage collector need not scan, and is sharded to reduce lock contention.
type cache struct {
	shards []cacheShard
	limit  int64 // for each shard
	maxAge time.Duration
}

type cacheShard struct {
	mu                  sync.Mutex
	entries             *simplelru.LRU[ID, cacheEntry]
	bytes, hits, misses int64
	_                   [24]byte // fills the cache line
}

type cacheEntry struct {
	plaintext []byte
	// expires counts from the store's epoch.
	expires time.Duration
}

func (c cacheEntry) size() int64 { return int64(cap(c.plaintext)) + entryOverhead }

func newCache(size int64, maxAge time.Duration) cache {
	if size <= 0 || maxAge <= 0 {
		return cache{}
	}
	c := cache{shards: make([]cacheShard, min(max(size/shardSize, 1), maxShards)), maxAge: maxAge}
	c.limit = size / int64(len(c.shards))
	for i := range c.shards {
		shard := &c.shards[i]
		// The bound is in bytes, so the count is unlimited. Only a count below 1 is an error.
		shard.entries, _ = simplelru.NewLRU(math.MaxInt, func(_ ID, evicted cacheEntry) { shard.bytes -= evicted.size() })
	}
	return c
}

func (c *cache) enabled() bool { return len(c.shards) > 0 }

func (c *cache) shard(id *ID) *cacheShard {
	// The id's first bytes decide enforcePercent, so its last bytes select the shard.
	return &c.shards[binary.BigEndian.Uint32(id[len(id)-4:])%uint32(len(c.shards))]
}

func (c *cache) get(id *ID, now time.Duration) []byte {
	if !c.enabled() {
		return nil
	}
	shard := c.shard(id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	entry, ok := shard.entries.Get(*id)
	if ok && now < entry.expires {
		shard.hits++
		return entry.plaintext
	}
	if ok {
		shard.entries.Remove(*id)
	}
	shard.misses++
	return nil
}

// add caches a record whose TTL was remaining in the reply to an operation sent at sentAt.
func (c *cache) add(id *ID, plaintext []byte, sentAt, remaining time.Duration) {
	entry := cacheEntry{plaintext: plaintext, expires: sentAt + min(remaining, c.maxAge)}
	if plaintext == nil || entry.size() > c.limit {
		return
	}
	shard := c.shard(id)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	shard.entries.Remove(*id)
	for {
		_, oldest, ok := shard.entries.GetOldest()
		if !ok || shard.bytes+entry.size() <= c.limit && sentAt < oldest.expires {
			break
		}
		shard.entries.RemoveOldest()
	}
	shard.entries.Add(*id, entry)
	shard.bytes += entry.size()
}

// Stats describes the LRU.
type Stats struct {
	CacheHits, CacheMisses, CacheBytes int64
}

// Stats returns the LRU's counts so far.
func (s *Store) Stats() Stats {
	var stats Stats
	for i := range s.cache.shards {
		shard := &s.cache.shards[i]
		shard.mu.Lock()
		stats.CacheHits += shard.hits
		stats.CacheMisses += shard.misses
		stats.CacheBytes += shard.bytes
		shard.mu.Unlock()
	}
	return stats
}

// Cached returns the finished record from the LRU, or nil.
func (s *Store) Cached(identity *Identity) *Record {
	plaintext := s.cache.get(&identity.ID, s.sinceEpoch())
	if plaintext == nil {
		return nil
	}
	entry, summarySize := decodeEntry(identity.ID, plaintext, 0)
	record := &Record{Entry: entry}
	if entry.Unreadable != nil || decodeContent(plaintext[summarySize+nonceSize:], record) != nil {
		return nil
	}
	return record
}
