package module

import "sync"

// streams gives C a number for each guarded stream, since it may not hold a Go pointer.
// Each worker has a shard of its own, up to their number.
var streams [256]shard

type shard struct {
	mu    sync.Mutex
	slots []*stream
	free  []uint32
	_     [72]byte // keeps neighbours off this cache line and the next
}

// handle is a slot's index above its shard's, plus one so that none is 0.
type handle uint64

func registerStream(worker uint, s *stream) handle {
	number := worker % uint(len(streams))
	shard := &streams[number]
	shard.mu.Lock()
	defer shard.mu.Unlock()
	index := uint32(len(shard.slots))
	if last := len(shard.free) - 1; last >= 0 {
		index, shard.free = shard.free[last], shard.free[:last]
		shard.slots[index] = s
	} else {
		shard.slots = append(shard.slots, s)
	}
	return handle(index)*handle(len(streams)) + handle(number) + 1
}

func (h handle) shardAndIndex() (*shard, uint32) {
	return &streams[(h-1)%handle(len(streams))], uint32((h - 1) / handle(len(streams)))
}

func (h handle) stream() *stream {
	shard, index := h.shardAndIndex()
	shard.mu.Lock()
	defer shard.mu.Unlock()
	return shard.slots[index]
}

func (h handle) unregister() *stream {
	shard, index := h.shardAndIndex()
	shard.mu.Lock()
	defer shard.mu.Unlock()
	s := shard.slots[index]
	shard.slots[index], shard.free = nil, append(shard.free, index)
	return s
}
