package chaos

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// The paths of the three routes, and of the resolver.
const (
	relayedPath  = "/v1/payments"
	directPath   = "/v1/transfers"
	resolvedPath = "/v1/refunds"
	lookupPrefix = "/v1/refunds/by-key/"
)

const (
	callerHeader  = "X-Account-Id"
	attemptHeader = "X-Attempt"
	// stallHeader requests a large response, whose last part waits for paymentUpstream.stall.
	stallHeader   = "X-Stall"
	outcomeHeader = "Idempotency-Outcome"

	// largeNoteSize makes the filter stream a response and its replays.
	largeNoteSize = 200 << 10
)

// A paymentUpstream executes and logs every request, without deduplication. Its sleeps simulate latency.
type paymentUpstream struct {
	history     *history
	maxLatency  time.Duration // the latency of the slowest executions
	chargeCount atomic.Int64
	chargeByKey sync.Map
	// stall is locked while the responses to requests with stallHeader must remain incomplete.
	stall sync.RWMutex
}

// A charge is the result of an execution.
type charge struct {
	number                   int64
	key                      key
	amount, status, noteSize int
}

func (s *paymentUpstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if name, isLookup := strings.CutPrefix(r.URL.Path, lookupPrefix); isLookup {
		s.serveLookup(w, key{r.Header.Get(callerHeader), name, resolvedPath})
		return
	}
	var payment struct{ Amount int }
	if err := json.NewDecoder(r.Body).Decode(&payment); err != nil || rand.IntN(50) == 0 {
		// 429 is a release status, so some keys are released instead of finished.
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	id, _ := strconv.ParseInt(r.Header.Get(attemptHeader), 10, 64) // An invalid ID is reported as unmatchedExecution.
	k, mustStall := key{r.Header.Get(callerHeader), r.Header.Get("Idempotency-Key"), r.URL.Path}, r.Header.Get(stallHeader) != ""
	maybeResetConnection(k)
	c := s.createCharge(k, payment.Amount, mustStall)
	appendEvent(s.history, &s.history.executions, execution{id, k, c.amount, summarizeResponse(c.status, c.formatLocation(), c.formatBody()), s.history.now()})
	maybeResetConnection(k)

	if rand.IntN(1000) == 0 {
		time.Sleep(s.maxLatency)
	} else {
		time.Sleep(rand.N(10 * time.Millisecond))
	}
	s.writeCharge(w, c, mustStall)
}

// maybeResetConnection gives the resolver unknown outcomes to settle in every run.
func maybeResetConnection(k key) {
	if k.Path == resolvedPath && rand.IntN(25) == 0 {
		panic(http.ErrAbortHandler)
	}
}

// serveLookup is the resolver. A charge is recorded as soon as its request has been read, so a key without one is safe to release.
func (s *paymentUpstream) serveLookup(w http.ResponseWriter, k key) {
	c, found := s.chargeByKey.Load(k)
	outcome := ""
	switch {
	case rand.IntN(10) == 0:
		w.WriteHeader(http.StatusNotFound)
	case found:
		outcome = "store"
		w.Header().Set(outcomeHeader, outcome)
		s.writeCharge(w, c.(charge), false)
	default:
		outcome = "release"
		w.Header().Set(outcomeHeader, outcome)
		w.WriteHeader(http.StatusNotFound)
	}
	appendEvent(s.history, &s.history.lookups, lookup{k, outcome, s.history.now()})
}

func (s *paymentUpstream) writeCharge(w http.ResponseWriter, c charge, mustStall bool) {
	w.Header().Set("Location", c.formatLocation())
	w.Header().Set("Content-Type", "application/json")
	body := c.formatBody()
	if !mustStall && len(body) > 0 && rand.IntN(2) == 0 {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(c.status)
	partSize := len(body) + 1
	if c.noteSize > 0 || rand.IntN(10) == 0 {
		// Several parts, so that a fault can occur between them.
		partSize = len(body)/4 + 1
	}
	for part := range slices.Chunk(body, partSize) {
		if _, _ = w.Write(part); len(part) == partSize {
			_ = http.NewResponseController(w).Flush()
			time.Sleep(rand.N(5 * time.Millisecond))
		}
	}
	if mustStall {
		s.stall.RLock()
		defer s.stall.RUnlock()
	}
}

func (s *paymentUpstream) createCharge(k key, amount int, isLarge bool) charge {
	c := charge{number: s.chargeCount.Add(1), key: k, amount: amount, status: http.StatusCreated}
	switch percentile := rand.IntN(100); {
	case isLarge || percentile < 2:
		c.noteSize = largeNoteSize
	case percentile < 5:
		c.noteSize = largeNoteSize / 8
	case percentile < 7:
		c.status = http.StatusNoContent
	case percentile < 9:
		c.status = http.StatusInternalServerError
	case percentile < 11:
		c.status = http.StatusPaymentRequired
	}
	s.chargeByKey.Store(k, c)
	return c
}

func (c charge) formatLocation() string { return fmt.Sprintf("/v1/charges/%d", c.number) }

// formatBody fills the note with a counter, so that a lost or repeated part changes the body.
func (c charge) formatBody() []byte {
	if c.status == http.StatusNoContent {
		return nil
	}
	body := fmt.Appendf(nil, `{"charge":%d,"caller":%q,"key":%q,"amount":%d,"note":"`, c.number, c.key.Caller, c.key.Name, c.amount)
	for i := c.number << 32; len(body) < c.noteSize; i++ {
		body = strconv.AppendInt(body, i, 16)
	}
	return append(body, `"}`...)
}
