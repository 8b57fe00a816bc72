package jsondoc

import (
	"cmp"
	"math/bits"
	"slices"
)

// CompareNames orders UTF-8 names by their UTF-16 code units (RFC 8785, section 3.2.3).
func CompareNames(a, b []byte) int {
	n, i := min(len(a), len(b)), 0
	for i+8 <= n && wordAt(a, i) == wordAt(b, i) {
		i += 8
	}
	for ; i < n; i++ {
		if a[i] != b[i] {
			return cmp.Compare(utf16Rank(a[i]), utf16Rank(b[i]))
		}
	}
	return len(a) - len(b)
}

// utf16Rank moves the lead bytes of U+E000 to U+FFFF after those of the characters that
// UTF-16 writes as surrogates. That is the only difference between the two orders.
func utf16Rank(c byte) byte {
	switch {
	case c < 0xEE:
		return c
	case c < 0xF0:
		return c + 0x10
	}
	return c - 2
}

// SortKey packs the first eight bytes of name, so that most comparisons use one word.
func SortKey(name []byte) uint64 {
	if cap(name) >= 8 {
		if key := plainKey(wordAt(name[:8], 0), uint32(len(name))); key&highBits == 0 {
			return key
		}
	}
	var key uint64
	for i, c := range name[:min(len(name), 8)] {
		key |= uint64(utf16Rank(c)) << (56 - 8*i)
	}
	return key
}

// plainKey returns the SortKey of an ASCII name, given its first word and its length.
func plainKey(word uint64, length uint32) uint64 {
	return bits.ReverseBytes64(word) &^ (^uint64(0) >> (8 * uint64(length)))
}

// SortItem is the index of a member or form field, with the SortKey of its name.
type SortItem struct {
	Key   uint64
	Index int
}

// SortByKey orders list by key and then by index. Items with equal keys must already be in index order. Most lists
// are short or nearly sorted, so it uses insertion sort until a move budget is exhausted.
func SortByKey(list []SortItem) {
	moves := 1024 + 8*len(list)
	for i := 1; i < len(list) && moves > 0; i++ {
		item, j := list[i], i
		for ; j > 0 && list[j-1].Key > item.Key; j-- {
			list[j] = list[j-1]
		}
		list[j], moves = item, moves-(i-j)
	}
	if moves <= 0 {
		slices.SortFunc(list, func(a, b SortItem) int { return cmp.Or(cmp.Compare(a.Key, b.Key), a.Index-b.Index) })
	}
}

// RunLength returns how many items at the start of list have the same key.
func RunLength(list []SortItem) int {
	n := 1
	for n < len(list) && list[n].Key == list[0].Key {
		n++
	}
	return n
}

// SortByName puts list in canonical order, and equal names in index order. The names must be equal before offset,
// and the keys must start at offset.
func SortByName(list []SortItem, offset int, name func(index int) []byte) {
	SortByKey(list)
	for i := 1; i < len(list); i++ {
		if list[i].Key == list[i-1].Key {
			run := list[i-1:][:RunLength(list[i-1:])]
			breakTie(run, offset+8, name)
			i += len(run) - 1
		}
	}
}

// breakTie sorts names that are equal up to offset: a long run by the next word, a short run by direct comparison.
func breakTie(run []SortItem, offset int, name func(index int) []byte) {
	const maxOffset = 64
	length := len(name(run[0].Index))
	switch {
	case length <= offset && !slices.ContainsFunc(run, func(item SortItem) bool { return len(name(item.Index)) != length }):
	case len(run) <= 4 || offset > maxOffset:
		slices.SortFunc(run, func(a, b SortItem) int { return cmp.Or(CompareNames(name(a.Index), name(b.Index)), a.Index-b.Index) })
	default:
		key := run[0].Key
		for i := range run {
			text := name(run[i].Index)
			run[i].Key = SortKey(text[min(offset, len(text)):])
		}
		SortByName(run, offset, name)
		for i := range run {
			run[i].Key = key
		}
	}
}
