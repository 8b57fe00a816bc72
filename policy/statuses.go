package policy

import (
	"slices"
	"strconv"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

// grpcStatusNames is indexed by gRPC status code.
var grpcStatusNames = []string{
	"OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
	"PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE", "UNIMPLEMENTED",
	"INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
}

// Statuses is a bit set. Its first word holds gRPC status codes, and the others hold HTTP statuses below 640.
type Statuses [10]uint64

// Has reports whether the HTTP status is in the set.
func (s *Statuses) Has(status int) bool { return status >= 64 && s.hasBit(status) }

// HasGRPC reports whether the gRPC status code is in the set.
func (s *Statuses) HasGRPC(code int) bool { return code < 64 && s.hasBit(code) }

func (s *Statuses) hasBit(index int) bool {
	return index >= 0 && index/64 < len(s) && s[index/64]&(1<<(index%64)) != 0
}

func (s *Statuses) add(first, last int) {
	for status := first; status <= last; status++ {
		s[status/64] |= 1 << (status % 64)
	}
}

// override replaces the statuses of each protocol that list names. An empty list clears both protocols.
func (s *Statuses) override(list Statuses) {
	hasGRPC, hasHTTP := list[0] != 0, list != Statuses{list[0]}
	if hasGRPC || !hasHTTP {
		s[0] = list[0]
	}
	if hasHTTP || !hasGRPC {
		copy(s[1:], list[1:])
	}
}

// readStatuses reads a list of HTTP statuses, status classes and gRPC status names. consequence explains in the
// error why a success is not allowed.
func readStatuses(value strict.Value, consequence string) (set Statuses) {
	const expected = "a status from 300 to 599, 4xx, 5xx or a gRPC status name such as UNAVAILABLE"
	for _, item := range value.Items() {
		word := strings.ToLower(item.RawText())
		status, err := strconv.Atoi(word)
		switch code := slices.Index(grpcStatusNames, item.RawText()); {
		case !item.IsScalar():
			item.Expected(expected)
		case word == "4xx":
			set.add(400, 499)
		case word == "5xx":
			set.add(500, 599)
		case code > 0:
			set.add(code, code)
		case code == 0 || word == "2xx" || err == nil && status/100 == 2:
			item.Errorf("%s means success: %s", item.RawText(), consequence)
		case err != nil || len(word) != 3 || status < 300 || status > 599:
			if name := strict.ClosestMatch(item.RawText(), grpcStatusNames[1:]); name != "" {
				item.Errorf("unknown gRPC status %s; did you mean %s?", strict.Quote(item.RawText()), name)
			} else {
				item.Errorf("expected %s, found %s", expected, strict.Quote(item.RawText()))
			}
		default:
			set.add(status, status)
		}
	}
	return set
}

// separateStatuses makes Release and Unknown disjoint. An explicit status takes precedence over a built-in one.
func (d *routeBuilder) separateStatuses() {
	for i := range d.Release {
		d.Release[i] &^= d.explicitUnknown[i]
		d.Unknown[i] &^= d.explicitRelease[i]
	}
	for index := range 64 * len(d.Release) {
		if !d.explicitRelease.hasBit(index) || !d.explicitUnknown.hasBit(index) {
			continue
		}
		name := strconv.Itoa(index)
		if index < len(grpcStatusNames) {
			name = grpcStatusNames[index]
		}
		d.explicit("release").Errorf("%s is also under unknown (line %d); a status either frees the key or holds it", name, d.explicit("unknown").Position().Line)
		return
	}
}
