package valkey

import (
	"encoding/hex"
	"slices"

	"github.com/idemgate/idemgate/store"
)

const (
	keyPrefix = "idemgate:"
	keyLength = len(keyPrefix) + 2*len(store.ID{})
	slotCount = 16384
)

func appendKey(dst []byte, id *store.ID) []byte {
	return hex.AppendEncode(append(dst, keyPrefix...), id[:])
}

var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[i] = crc
	}
	return table
}()

// computeSlot is the Cluster's CRC-16/XMODEM of the key, which never contains a hash tag.
func computeSlot(id *store.ID) int {
	var buffer [keyLength]byte
	var crc uint16
	for _, c := range appendKey(buffer[:0], id) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^c]
	}
	return int(crc % slotCount)
}

// slotRange is a range of slots with one primary. A store that is not a Cluster has a single range.
type slotRange struct {
	first, last int
	addr        string
	// id is the primary's node id in a Cluster.
	id string
	// replicated is whether the primary is known to have replicas; replicas lists their addresses in a Cluster.
	replicated bool
	replicas   []string
}

func newFullRange(addr string, replicated bool) []slotRange {
	return []slotRange{{last: slotCount - 1, addr: addr, replicated: replicated}}
}

// routes maps keys to primaries. It is immutable.
type routes struct {
	primaries []*node
	// slots is nil unless there are several primaries.
	slots []*node
}

func (r *routes) findPrimary(id *store.ID) *node {
	switch {
	case r.slots != nil:
		return r.slots[computeSlot(id)]
	case len(r.primaries) == 1:
		return r.primaries[0]
	}
	return nil
}

// setRoutes replaces the routes with ranges, and closes the nodes that are no longer primaries.
func (b *Backend) setRoutes(ranges []slotRange) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next := &routes{}
	if len(ranges) > 1 {
		next.slots = make([]*node, slotCount)
	}
	for _, s := range ranges {
		n := b.findOrAddNodeLocked(s.addr, s.replicated)
		if !slices.Contains(next.primaries, n) {
			next.primaries = append(next.primaries, n)
		}
		for _, addr := range s.replicas {
			b.replicaAddrs[addr] = true
		}
		for slot := s.first; next.slots != nil && slot <= s.last; slot++ {
			next.slots[slot] = n
		}
	}
	b.routes.Store(next)
	for addr, n := range b.nodes {
		if !slices.Contains(next.primaries, n) {
			delete(b.nodes, addr)
			b.group.Go(n.close)
		}
	}
}

// findOrAddNode returns the node that a redirection names, or nil once the backend is closed.
func (b *Backend) findOrAddNode(addr string) *node {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.nodes == nil {
		return nil
	}
	return b.findOrAddNodeLocked(addr, false)
}

func (b *Backend) findOrAddNodeLocked(addr string, replicated bool) *node {
	// A promoted replica needs the same acknowledgements as the previous primary.
	replicated = replicated || b.replicaAddrs[addr]
	n := b.nodes[addr]
	if n == nil {
		n = b.newNode(addr, replicated)
		b.nodes[addr] = n
	} else if replicated {
		n.replicated.Store(true)
	}
	return n
}
