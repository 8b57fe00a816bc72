package jsondoc

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"slices"
)

const duplicateNameReason = "a JSON member name is repeated"

// filteredMembers is how many members of an object the nameFilter covers. Larger objects get a hash table.
const filteredMembers = 96

// nameFilter is a probabilistic filter for duplicate names within an object. Members are numbered across all
// scanned texts, so it needs no clearing between them.
type nameFilter struct {
	// base is the number of the text's first member.
	base uint32
	// latest holds, by hash, the number of the last member to have it.
	latest [1 << filterBits]uint32
}

const filterBits = 11

// advance starts a new text, after one with the given number of members.
func (f *nameFilter) advance(members int) {
	if f.base += uint32(members) + 1; f.base > 1<<31 {
		*f = nameFilter{base: 1}
	}
}

// add records the member at index, and reports whether a member from first on may have the same name.
func (f *nameFilter) add(hash uint64, first, index int) bool {
	slot := &f.latest[hash>>(64-filterBits)]
	before := *slot
	*slot = f.base + uint32(index)
	return before >= f.base+uint32(first)
}

// mixWord adds one word of a name to hash. The last word is padded with zeros.
func mixWord(hash, word uint64) uint64 {
	return (bits.RotateLeft64(hash, 29) ^ word) * 0x9e3779b97f4a7c15
}

// hashName hashes name with a seed that depends on the depth, since nested objects often share names.
func hashName(seed uint64, name []byte) uint64 {
	for ; len(name) >= 8; name = name[8:] {
		seed = mixWord(seed, wordAt(name, 0))
	}
	var last uint64
	for i, c := range name {
		last |= uint64(c) << (8 * i)
	}
	return mixWord(seed, last)
}

// isDuplicateName reports whether the member at index has the name of an earlier member of its object.
func (s *Scanner) isDuplicateName(first, index int) bool {
	name := s.Name(&s.Members[index])
	for i := first; i < index; i = int(s.Members[i].next) {
		if bytes.Equal(s.Name(&s.Members[i]), name) {
			return true
		}
	}
	return false
}

// Random seeds prevent clients from choosing colliding names.
var nameSeed, filterSeed = maphash.MakeSeed(), rand.Uint64()

// findDuplicateName returns the member before the first one whose name is repeated, or nil.
func (s *Scanner) findDuplicateName(first, count int) (before *Member) {
	size := 2 << bits.Len(uint(count))
	s.slots = slices.Grow(s.slots[:0], size)[:size]
	clear(s.slots)
	for i := first; i >= 0; i = before.Sibling() {
		name := s.Name(&s.Members[i])
		slot := int(maphash.Bytes(nameSeed, name) & uint64(size-1))
		for ; s.slots[slot] != 0; slot = (slot + 1) & (size - 1) {
			if bytes.Equal(s.Name(&s.Members[s.slots[slot]-1]), name) {
				return before
			}
		}
		s.slots[slot], before = uint32(i+1), &s.Members[i]
	}
	return nil
}
