package harness

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

// LabelHeader names the count that a request adds to. Without it, that is its Idempotency-Key.
const LabelHeader = "X-Test-Label"

// EarlyHeader makes the service answer without reading the request's body.
const EarlyHeader = "X-Test-Early"

// scriptBodyLimit is how much of a request's body a script gets.
const scriptBodyLimit = 2 << 20

// Service stands behind Envoy, speaks HTTP/1.1 and cleartext HTTP/2, and counts runs per key.
// A run counts as soon as its headers arrive.
type Service struct {
	// Addr is host:port, and URL the same with http://.
	Addr, URL string

	serial   atomic.Int64
	mu       sync.Mutex
	keys     map[string]*keyState
	fallback http.HandlerFunc
}

type keyState struct {
	runs    int
	last    *Received
	scripts []http.HandlerFunc
	hold    *Hold
}

// Received is a request as the service got it.
type Received struct {
	Method, Host, Target string
	Header, Trailer      http.Header
	Size                 int64
	SHA256               [sha256.Size]byte
}

// NewService starts a service that stops with the test. Options adjust its server first.
func NewService(t testing.TB, options ...func(*http.Server)) *Service {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	s := &Service{Addr: listener.Addr().String(), keys: map[string]*keyState{}}
	s.URL = "http://" + s.Addr
	s.fallback = s.Status(http.StatusCreated)

	server := &http.Server{Handler: s, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	for _, option := range options {
		option(server)
	}
	go server.Serve(listener) //nolint:errcheck // It ends with ErrServerClosed.
	t.Cleanup(func() { server.Close() })
	return s
}

// Status returns a script that answers with a JSON body which no other run shares.
func (s *Service) Status(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"id":"pay_%d"}`, s.serial.Add(1))
	}
}

// Drop is a script that closes the connection without an answer, or cuts an answer that has begun.
func Drop(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// On scripts a key's next runs, in order. The last script serves all further runs.
func (s *Service) On(key string, scripts ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state(key).scripts = scripts
}

// Otherwise scripts all keys that have no script. At first that is Status(201).
func (s *Service) Otherwise(script http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fallback = script
}

// Runs returns how many requests with this key have arrived.
func (s *Service) Runs(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state(key).runs
}

// AllRuns returns the count of every key that has arrived.
func (s *Service) AllRuns() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make(map[string]int, len(s.keys))
	for key, state := range s.keys {
		if state.runs > 0 {
			all[key] = state.runs
		}
	}
	return all
}

// Last returns the latest whole request with this key, or nil.
func (s *Service) Last(key string) *Received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state(key).last
}

func (s *Service) state(key string) *keyState {
	if s.keys[key] == nil {
		s.keys[key] = &keyState{}
	}
	return s.keys[key]
}

// begin counts a run and takes its script and its hold.
func (s *Service) begin(key string) (http.HandlerFunc, *Hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state, script := s.state(key), s.fallback
	state.runs++
	if len(state.scripts) > 0 {
		script = state.scripts[0]
	}
	if len(state.scripts) > 1 {
		state.scripts = state.scripts[1:]
	}
	hold := state.hold
	state.hold = nil
	return script, hold
}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key := cmp.Or(r.Header.Get(LabelHeader), r.Header.Get("Idempotency-Key"))
	script, hold := s.begin(key)
	if r.Header.Get(EarlyHeader) != "" {
		// Or else the server would wait for the body's end.
		_ = http.NewResponseController(w).EnableFullDuplex()
		script(w, r)
		w.(http.Flusher).Flush()
		return
	}

	received, body, err := receive(r)
	if err != nil {
		Drop(w, r)
	}
	s.mu.Lock()
	s.state(key).last = received
	s.mu.Unlock()

	if hold != nil {
		hold.Block()
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	script(w, r)
}

func receive(r *http.Request) (received *Received, start []byte, err error) {
	hash := sha256.New()
	body := io.TeeReader(r.Body, hash)
	if start, err = io.ReadAll(io.LimitReader(body, scriptBodyLimit)); err != nil {
		return nil, nil, err
	}
	rest, err := io.Copy(io.Discard, body)
	return &Received{
		Method: r.Method, Host: r.Host, Target: r.RequestURI, Header: r.Header, Trailer: r.Trailer,
		Size: int64(len(start)) + rest, SHA256: [sha256.Size]byte(hash.Sum(nil)),
	}, start, err
}
