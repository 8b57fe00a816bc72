// Package budget bounds the memory and CPU that the filter uses in a process, and divides both
// between callers so that none can exhaust them.
package budget

import (
	"hash/maphash"
	"runtime"

	"github.com/idemgate/idemgate/internal/clock"
)

// Budget has one pool for each kind of work, so that no kind can take what another needs.
type Budget struct {
	// Requests covers enforced requests, waiters and replays. Work that does not fit is rejected.
	Requests Pool
	// Responses covers the responses of attempts that have run. Work that does not fit waits.
	Responses Pool
	// Observed covers unkeyed and observed requests. Work that does not fit is skipped.
	Observed Pool
	// Compute runs the computations that are too long for an Envoy worker.
	Compute Scheduler
}

// New returns a budget of memoryLimit bytes.
func New(memoryLimit int64, clock clock.Clock) *Budget {
	b := &Budget{}
	b.SetMemoryLimit(memoryLimit)
	// Half the processors stay free, since an Envoy worker needs one to enter Go at all.
	b.Compute.Init(max(runtime.GOMAXPROCS(0)/2, 1), clock)
	return b
}

// SetMemoryLimit resizes the pools. Existing reservations stay valid.
func (b *Budget) SetMemoryLimit(bytes int64) {
	eighth := bytes / 8
	b.Requests.SetLimit(4 * eighth)
	b.Responses.SetLimit(3 * eighth)
	b.Observed.SetLimit(eighth)
}

// Caller is a hash of what identifies a caller.
type Caller uint64

// callerSeed is random, so that a caller cannot choose to collide with another.
var callerSeed = maphash.MakeSeed()

// With returns the caller that is identified by c and by part.
func (c Caller) With(part string) Caller {
	const oddMultiplier = 0x9e3779b97f4a7c15
	return c*oddMultiplier + Caller(maphash.String(callerSeed, part))
}
