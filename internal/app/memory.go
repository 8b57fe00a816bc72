package app

import (
	"os"
	"runtime/debug"
	"sync"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/settings"
)

const (
	// ballastSize makes Go collect a small heap as seldom as one of this size. Its pages are never
	// touched, so it costs at most that much garbage.
	ballastSize = 32 << 20
	// runtimeOverhead is what Go's memory limit allows for policies, telemetry, connections and goroutines.
	runtimeOverhead = 64 << 20
)

// processMemory is the one budget of the process, and the configurations that size it.
var processMemory struct {
	mu      sync.Mutex
	budget  *budget.Budget
	ballast []byte
	users   map[*settings.Settings]struct{}
}

// acquireBudget returns the process's budget. It is as large as the largest setting among the live configurations.
func acquireBudget(s *settings.Settings) (shared *budget.Budget, release func()) {
	m := &processMemory
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.budget == nil {
		m.budget, m.ballast, m.users = budget.New(s.Memory, clock.System{}), make([]byte, ballastSize), map[*settings.Settings]struct{}{}
	}
	user := new(*s)
	m.users[user] = struct{}{}
	applyMemoryLimits()
	return m.budget, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if delete(m.users, user); len(m.users) > 0 {
			applyMemoryLimits()
		}
	}
}

func applyMemoryLimits() {
	var budgetSize, retainedSize int64
	caches, memoryStores := map[storeKey]bool{}, map[string]bool{}
	for s := range processMemory.users {
		budgetSize = max(budgetSize, s.Memory)
		if key := (storeKey{s.Store, s.Cache}); !caches[key] {
			caches[key] = true
			retainedSize += s.Cache.Size
		}
		if IsMemoryStore(s.Store) && !memoryStores[s.Store.URL] {
			memoryStores[s.Store.URL] = true
			retainedSize += memoryStoreSize(s.Store)
		}
	}
	processMemory.budget.SetMemoryLimit(budgetSize)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(budgetSize + retainedSize + ballastSize + runtimeOverhead)
	}
}
