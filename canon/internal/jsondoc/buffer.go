package jsondoc

import "slices"

// GrowIfNearlyFull doubles the capacity of a nearly full list. append alone grows a long slice by a quarter, which
// produces four times its size in garbage.
func GrowIfNearlyFull[T any](list []T) []T {
	if cap(list)-len(list) <= len(list)/16 {
		return slices.Grow(list, len(list)+16)
	}
	return list
}

// Push is append with the growth policy of GrowIfNearlyFull.
func Push[T any](list []T, item T) []T { return append(GrowIfNearlyFull(list), item) }
