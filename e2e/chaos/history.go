// Package chaos injects faults into real Envoys and stores under load from retrying clients. It records the history of
// requests and upstream executions, and checks it against the product's invariants.
package chaos

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
)

// A key is one caller's idempotency key. Callers share names on purpose.
type key struct {
	Caller, Name string
	Path         string // selects the route
}

// A responseSummary has the parts that a replay must repeat. Location is unique per execution.
type responseSummary struct {
	Status         int
	Location, Body string
}

// summarizeResponse replaces a large body by its size and hash.
func summarizeResponse(status int, location string, body []byte) responseSummary {
	if len(body) > 1<<10 {
		body = fmt.Appendf(nil, "%d bytes, SHA-256 %x", len(body), sha256.Sum256(body))
	}
	return responseSummary{status, location, string(body)}
}

// A lookup is one request to the resolver.
type lookup struct {
	Key     key
	Outcome string // empty if the response settled nothing
	At      time.Duration
}

// An execution is one side effect in the upstream.
type execution struct {
	Attempt  int64 // the request that caused it
	Key      key
	Amount   int
	Response responseSummary
	At       time.Duration
}

// An attempt is one request, as its client saw it.
type attempt struct {
	ID         int64
	Key        key
	Amount     int
	Gateway    int
	Start, End time.Duration
	Response   responseSummary // zero if no complete response arrived
	Replayed   bool
	Problem    string // idemgate's error code
	Final      bool   // the key's last retry, sent after all faults had ended
}

// A fault is one injected fault and its time interval.
type fault struct {
	Kind, Target string
	Start, End   time.Duration
}

// A history supports concurrent appends. Read it only after all writers have finished.
type history struct {
	startTime time.Time

	mu         sync.Mutex
	executions []execution
	attempts   []attempt
	lookups    []lookup
	faults     []fault
}

func newHistory() *history { return &history{startTime: time.Now()} }

func (h *history) now() time.Duration { return time.Since(h.startTime) }

func appendEvent[T any](h *history, list *[]T, event T) {
	h.mu.Lock()
	defer h.mu.Unlock()
	*list = append(*list, event)
}

// writeFile writes one JSON object per line, so that grep finds all events of a key.
func (h *history) writeFile(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	out := json.NewEncoder(buffered)
	return errors.Join(
		encodeAll(out, "fault", h.faults), encodeAll(out, "execution", h.executions), encodeAll(out, "attempt", h.attempts),
		encodeAll(out, "lookup", h.lookups), buffered.Flush(), file.Close())
}

func encodeAll[T any](out *json.Encoder, kind string, events []T) error {
	for _, event := range events {
		if err := out.Encode(map[string]T{kind: event}); err != nil {
			return err
		}
	}
	return nil
}

// hasUpstreamResponse reports whether the response appears to be the result of an execution.
func (a *attempt) hasUpstreamResponse() bool {
	return a.Replayed || a.Response.Location != "" || a.Response.Status/100 == 2
}

// isTerminal reports whether a retry cannot change the result.
func (a *attempt) isTerminal() bool {
	switch a.Problem {
	case "OutcomeUnknown":
		return a.Key.Path != resolvedPath
	case "ResponseNotStored", "FingerprintMismatch":
		return true
	}
	return a.hasUpstreamResponse()
}
