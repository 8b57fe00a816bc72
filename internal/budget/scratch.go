package budget

import (
	"runtime"
	"runtime/debug"
	"sync"
)

// largeInputSize is the input above which a computation's scratch memory is worth a garbage collection.
const largeInputSize = 4 << 20

var largeComputation sync.Mutex

// BoundScratchMemory runs a job's computation over inputSize bytes. Scratch memory grows with the input
// and is in no pool, so large computations run one at a time, and each returns its memory to the system.
func BoundScratchMemory(inputSize int, computation func()) {
	if inputSize > largeInputSize {
		largeComputation.Lock()
		defer largeComputation.Unlock()
		// Buffers in a sync.Pool survive one collection.
		defer debug.FreeOSMemory()
		defer runtime.GC()
	}
	computation()
}
