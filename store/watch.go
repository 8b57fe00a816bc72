package store

import (
	"container/list"
	"sync"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
)

const minPollInterval, maxPollInterval = 5 * time.Millisecond, 100 * time.Millisecond

// pollers holds one poller for each claim that has watchers.
type pollers struct {
	mu      sync.Mutex
	byClaim map[claimKey]*poller
}

// claimKey includes the claim, so that a watcher never receives a read of an earlier record under its id.
type claimKey struct {
	id      ID
	claimID uint64
}

// poller reads one running record repeatedly, on behalf of all its watchers.
type poller struct {
	store    *Store
	identity Identity
	claimID  uint64
	interval time.Duration
	watchers list.List
}

// Watcher is a pending call of Watch.
type Watcher struct {
	poller  *poller
	element *list.Element
	done    func(*Record, error)
}

// Watch calls done once, on another goroutine, when the attempt of the running record has ended or
// a read has failed. The record is nil if it no longer exists. All watchers of a record share each read.
func (s *Store) Watch(identity *Identity, running *Record, done func(*Record, error)) *Watcher {
	s.pollers.mu.Lock()
	defer s.pollers.mu.Unlock()
	key := claimKey{identity.ID, running.claimID}
	p := s.pollers.byClaim[key]
	if p == nil {
		p = &poller{store: s, identity: *identity, claimID: running.claimID}
		s.pollers.byClaim[key] = p
		p.scheduleRead()
	}
	w := &Watcher{poller: p, done: done}
	w.element = p.watchers.PushBack(w)
	return w
}

// Stop cancels the watch, and reports whether it prevented the callback.
func (w *Watcher) Stop() bool {
	pollers := &w.poller.store.pollers
	pollers.mu.Lock()
	defer pollers.mu.Unlock()
	if w.element == nil {
		return false
	}
	w.poller.watchers.Remove(w.element)
	w.element = nil
	return true
}

func (p *poller) scheduleRead() {
	p.interval = min(max(2*p.interval, minPollInterval), maxPollInterval)
	p.store.afterFunc(p.interval, func() { p.store.Read(&p.identity, p.handleRead) })
}

func (p *poller) handleRead(record *Record, err error) {
	unchanged := record != nil && record.State == Running && record.claimID == p.claimID
	for _, w := range p.takeWatchers(unchanged) {
		w.notify(record, err)
	}
}

// takeWatchers ends the poller and returns its watchers, unless they must keep waiting.
func (p *poller) takeWatchers(unchanged bool) (watchers []*Watcher) {
	pollers := &p.store.pollers
	pollers.mu.Lock()
	defer pollers.mu.Unlock()
	if unchanged && p.watchers.Len() > 0 {
		p.scheduleRead()
		return nil
	}
	delete(pollers.byClaim, claimKey{p.identity.ID, p.claimID})
	for element := p.watchers.Front(); element != nil; element = element.Next() {
		w := element.Value.(*Watcher)
		w.element, watchers = nil, append(watchers, w)
	}
	return watchers
}

func (w *Watcher) notify(record *Record, err error) {
	defer guard.Recover(w.poller.store.options.Log, nil)
	w.done(record, err)
}
