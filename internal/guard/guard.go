// Package guard keeps a panic from ending the process, which may be Envoy.
package guard

import (
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
)

// Go runs work on a new goroutine and logs a panic in it.
func Go(log *slog.Logger, work func()) {
	go func() {
		defer Recover(log, nil)
		work()
	}()
}

// Recover logs a panic and then calls cleanUp, if that is not nil. It must be deferred.
func Recover(log *slog.Logger, cleanUp func()) {
	cause := recover()
	if cause == nil {
		return
	}
	Log(log, cause)
	if cleanUp != nil {
		defer Recover(log, nil)
		cleanUp()
	}
}

// Log reports what recover returned. Only the runtime's own messages are shown: another could hold a request's data.
func Log(log *slog.Logger, cause any) {
	text := fmt.Sprintf("%T", cause)
	if err, ok := cause.(runtime.Error); ok {
		text = err.Error()
	}
	log.Error("recovered from a panic", "cause", text, "stack", string(debug.Stack()))
}
