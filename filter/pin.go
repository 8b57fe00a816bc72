package filter

import (
	"sync"

	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// pinTable accounts for the stored responses that exchanges refer to. The waiters on one key, and
// the readers of one LRU entry, share a single copy, which is counted once.
type pinTable struct {
	mu sync.Mutex
	// entries is keyed by the address of the body.
	entries map[*byte]*pinEntry
}

type pinEntry struct {
	memory     budget.Reservation
	references int
}

// pin is one exchange's reference to a stored response. The zero value refers to none.
type pin struct {
	table *pinTable
	key   *byte
}

func (p *pin) acquire(gate *Gate, caller budget.Caller, response *httpmsg.Response) error {
	if len(response.Body) <= smallResponseSize {
		return nil
	}
	table, key := &gate.pins, &response.Body[0]
	table.mu.Lock()
	defer table.mu.Unlock()
	entry := table.entries[key]
	if entry == nil {
		entry = &pinEntry{}
		entry.memory.Init(&gate.config.Budget.Requests, caller, &gate.reservedBytes)
		if err := entry.memory.Grow(len(response.Body)); err != nil {
			return err
		}
		if table.entries == nil {
			table.entries = map[*byte]*pinEntry{}
		}
		table.entries[key] = entry
	}
	entry.references++
	*p = pin{table, key}
	return nil
}

func (p *pin) release() {
	if p.table == nil {
		return
	}
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	entry := p.table.entries[p.key]
	if entry.references--; entry.references == 0 {
		delete(p.table.entries, p.key)
		entry.memory.Release()
	}
	*p = pin{}
}
