package filesource

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
	"github.com/idemgate/idemgate/policy"
)

// pollInterval is the interval between reads. Unlike inotify, polling is unaffected by symlink swaps.
const pollInterval = 400 * time.Millisecond

// Watcher holds the last valid set of an origin. It is safe for concurrent use.
type Watcher struct {
	state atomic.Pointer[watcherState]
	stop  func()
}

type watcherState struct {
	set      *policy.Set
	loadedAt time.Time
	err      error
}

// Watch loads the policies, and reloads them on every change until Close. The first load must succeed.
func Watch(o Origin, log *slog.Logger) (*Watcher, error) {
	watcher := &Watcher{stop: func() {}}
	if o.Inline != nil {
		watcher.install(o.Inline, time.Now(), log)
		return watcher, nil
	}
	r, err := newReloader(watcher, o.Path, log, time.Now())
	if err != nil {
		return nil, err
	}
	done := make(chan struct{})
	watcher.stop = sync.OnceFunc(func() { close(done) })
	guard.Go(log, func() {
		// A ticker could deliver two polls in immediate succession after a stall, so this uses a timer.
		for timer := time.NewTimer(pollInterval); ; timer.Reset(pollInterval) {
			select {
			case <-done:
				return
			case <-timer.C:
				r.poll(time.Now())
			}
		}
	})
	return watcher, nil
}

// Current returns the active set.
func (w *Watcher) Current() *policy.Set { return w.state.Load().set }

// Err returns the reason why the current files were rejected, or nil.
func (w *Watcher) Err() error { return w.state.Load().err }

// LoadedAt returns the time at which the active set was loaded.
func (w *Watcher) LoadedAt() time.Time { return w.state.Load().loadedAt }

// Close stops polling. It does not block, and Current remains usable.
func (w *Watcher) Close() { w.stop() }

func (w *Watcher) install(set *policy.Set, now time.Time, log *slog.Logger) {
	for _, warning := range set.Warnings() {
		log.Warn("policy warning", "warning", warning.Error())
	}
	w.state.Store(&watcherState{set: set, loadedAt: now})
}

func (w *Watcher) setErr(err error) {
	state := *w.state.Load()
	state.err = err
	w.state.Store(&state)
}
