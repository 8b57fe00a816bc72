package record

import (
	"errors"
	"fmt"
	"sync"

	"github.com/idemgate/idemgate/store"
)

// maxConcurrentWrites limits concurrent writes, and therefore the records in memory.
const maxConcurrentWrites = 48

// The values of the result column.
const (
	wouldDelete  = "would-delete"
	wouldMark    = "would-mark"
	wouldResolve = "would-resolve"
	deleted      = "deleted"
	marked       = "marked"
	resolved     = "resolved"
	// unchanged is a record that is already in the requested state.
	unchanged    = "unchanged"
	keptRunning  = "kept-running"
	keptMayRun   = "kept-may-run"
	keptChanged  = "kept-changed"
	keptFinished = "kept-finished"
	missing      = "missing"
	failed       = "failed"
)

// resultCounts counts the records with each result. It is safe for concurrent use.
type resultCounts struct {
	mu     sync.Mutex
	counts map[string]int
}

func (r *resultCounts) add(result string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil {
		r.counts = map[string]int{}
	}
	r.counts[result]++
}

// count returns the number of records with any of results.
func (r *resultCounts) count(results ...string) (total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, result := range results {
		total += r.counts[result]
	}
	return total
}

func (r *resultCounts) printForceNote(out *listing) {
	if count := r.count(keptMayRun); count > 0 {
		out.printNote("The service may still be processing the attempt of %s (%s), so a retry could run twice. "+
			"Check again after the time shown, or pass --force if the service has stopped.", formatRecordCount(count), keptMayRun)
	}
}

// classifyWrite returns the result of a write that returned err, and an error if the command must stop.
func classifyWrite(successResult string, id store.ID, err error) (string, error) {
	switch {
	case err == nil:
		return successResult, nil
	case errors.Is(err, store.ErrMayBeRunning):
		return keptMayRun, nil
	case isStateError(err):
		return keptChanged, nil
	}
	return failed, fmt.Errorf("writing %s: %w", id, annotateWriteError(err))
}

func isStateError(err error) bool {
	return errors.Is(err, store.ErrNoRecord) || errors.Is(err, store.ErrNotUnknown) || errors.Is(err, store.ErrChanged)
}

// annotateWriteError annotates err if the failed write may have been applied.
func annotateWriteError(err error) error {
	if errors.Is(err, store.ErrNotApplied) {
		return err
	}
	return fmt.Errorf("%w; the write may still have been applied", err)
}
