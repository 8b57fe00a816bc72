package filesource

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/idemgate/idemgate/internal/guard"
)

const (
	// debounceInterval is how long the files must be unchanged before they are loaded.
	debounceInterval = 750 * time.Millisecond
	// deletionDebounceInterval applies while a file is missing, since tools such as git delete a file before they rewrite it.
	deletionDebounceInterval = 5 * time.Second
	// maxLoggedChanges limits the warnings for one reload, which may affect thousands of routes.
	maxLoggedChanges = 20
)

// reloader decides when the files on disk replace the active set. The caller supplies the time.
type reloader struct {
	watcher *Watcher
	path    string
	log     *slog.Logger

	// loaded holds the files of the active set.
	loaded []file
	// observed and observedErr are the result of the last read, which has not changed since observedAt.
	observed    []file
	observedErr error
	observedAt  time.Time
	// loadedDescriptors belongs to the active set. observedDescriptors has the paths that the last parse read.
	loadedDescriptors, observedDescriptors descriptorFiles
	// pending is set until observed has been loaded or rejected.
	pending bool
}

func newReloader(watcher *Watcher, path string, log *slog.Logger, now time.Time) (*reloader, error) {
	r := &reloader{watcher: watcher, path: path, log: log, observedDescriptors: descriptorFiles{}}
	files, err := r.read()
	if err != nil {
		return nil, err
	}
	set, err := parseFiles(files, r.observedDescriptors)
	if err != nil {
		return nil, err
	}
	r.loaded, r.observed, r.loadedDescriptors = files, files, r.observedDescriptors
	watcher.install(set, now, log)
	return r, nil
}

func (r *reloader) read() ([]file, error) {
	if err := checkRegular(r.path); err != nil {
		return nil, err
	}
	return readFiles(r.path)
}

func (r *reloader) poll(now time.Time) {
	defer guard.Recover(r.log, func() { r.reject(errors.New("internal error while loading the policies")) })
	if r.observe() {
		r.observedAt, r.pending = now, true
	}
	if r.pending && now.Sub(r.observedAt) >= r.debounce() {
		r.pending = false
		if err := r.reload(now); err != nil {
			r.reject(err)
		}
	}
}

func (r *reloader) debounce() time.Duration {
	isDeleted := func(f file) bool { return !f.projected && findFile(r.observed, f.name) == nil }
	if r.observedErr == nil && slices.ContainsFunc(r.loaded, isDeleted) {
		return deletionDebounceInterval
	}
	return debounceInterval
}

// observe reads the files and reports whether they changed.
func (r *reloader) observe() (changed bool) {
	files, err := r.read()
	if err != nil {
		files = nil
	}
	descriptors := r.observedDescriptors.readAgain()
	changed = !sameContent(files, r.observed) || fmt.Sprint(err) != fmt.Sprint(r.observedErr) || !descriptors.equal(r.observedDescriptors)
	for i := range files {
		f := &files[i]
		switch previous := findFile(r.observed, f.name); {
		case previous == nil:
			// It may have been deleted and created again, as git and install do.
			f.overwritten = true
		case os.SameFile(f.info, previous.info):
			f.overwritten = previous.overwritten || !bytes.Equal(f.data, previous.data)
		default:
			changed = changed || previous.overwritten
		}
	}
	r.observed, r.observedErr, r.observedDescriptors = files, err, descriptors
	return changed
}

func (r *reloader) reload(now time.Time) error {
	if r.observedErr != nil {
		return r.observedErr
	}
	if sameContent(r.observed, r.loaded) && r.observedDescriptors.equal(r.loadedDescriptors) {
		if r.watcher.Err() != nil {
			r.log.Info("policy files match the active policies again", "path", r.path)
			r.watcher.setErr(nil)
		}
		return nil
	}
	r.observedDescriptors = descriptorFiles{}
	set, err := parseFiles(r.observed, r.observedDescriptors)
	if err != nil {
		return err
	}
	changes := set.BreakingChanges(r.watcher.Current())
	if err := detectTruncation(r.loaded, r.observed, r.watcher.Current(), changes); err != nil {
		return err
	}
	r.loaded, r.loadedDescriptors = r.observed, r.observedDescriptors
	r.watcher.install(set, now, r.log)
	r.log.Info("policies reloaded", "path", r.path, "routes", len(set.Routes()))
	for _, change := range changes[:min(len(changes), maxLoggedChanges)] {
		r.log.Warn("the new policies do not honour live keys", "reason", change.String(), "affected", len(changes))
	}
	return nil
}

func (r *reloader) reject(err error) {
	r.log.Error("policies not reloaded: the last valid ones stay active", "path", r.path, "error", err.Error())
	r.watcher.setErr(err)
}
