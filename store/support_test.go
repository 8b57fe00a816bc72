package store_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/memory"
)

const (
	oldSecret = "the-old-secret-0123456789"
	newSecret = "the-new-secret-0123456789"
)

var (
	scope        = httpmsg.Headers{{Name: "header:x-account-id", Value: "acct_1"}}
	claimOptions = store.ClaimOptions{
		Namespace: "edge", Policy: "payments", Route: "create-payment", KeyHash: testSecret.HashKey("key-1"),
		Lease: 30 * time.Second, Retention: 5 * time.Minute,
	}
	plainIntent = store.Intent{Fingerprint: canon.Fingerprint{1, 31: 2}, Checksum: 3, Map: []byte("map"), Version: "v2", Fields: []byte("fields")}
	created     = httpmsg.Response{Status: 201, Headers: httpmsg.Headers{{Name: "location", Value: "/v1/payments/pay_1"}}, Body: []byte(`{"id":"pay_1"}`)}
)

func identifyKey(key string) store.Identity { return store.Identify("edge", "payments", scope, key) }

// backend is the memory backend, with direct access to its bytes.
type backend struct{ store.Backend }

func newBackend(t testing.TB) backend {
	b := backend{memory.Open(memory.DefaultSize, time.Minute, slog.New(slog.DiscardHandler))}
	t.Cleanup(func() { b.Backend.Close() })
	return b
}

// Close does nothing, because other replicas share the backend.
func (backend) Close() error { return nil }

func (b backend) runOp(t testing.TB, op store.Op) store.Op {
	t.Helper()
	done := make(chan struct{})
	op.Done = func(*store.Op) { close(done) }
	if err := b.Submit(&op); err != nil {
		t.Fatal(err)
	}
	if <-done; op.Err != nil {
		t.Fatal(op.Err)
	}
	return op
}

func (b backend) getValue(t testing.TB, id store.ID) []byte {
	return b.runOp(t, store.Op{Kind: store.Get, ID: id}).Current
}

// putValue replaces a value, or deletes it if value is nil.
func (b backend) putValue(t testing.TB, id store.ID, value []byte) {
	b.runOp(t, store.Op{Kind: store.Swap, ID: id, Old: b.getValue(t, id), New: value, TTL: claimOptions.Retention})
}

// replica is one process's Store.
type replica struct {
	*store.Store
	t   testing.TB
	log *logBuffer
}

func newReplica(t testing.TB, b store.Backend, options store.Options) replica {
	t.Helper()
	log := &logBuffer{}
	options.Holder, options.Clock, options.Log = "gateway-1", clock.System{}, slog.New(slog.NewTextHandler(log, nil))
	s, err := store.New(b, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return replica{s, t, log}
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) count(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), text)
}

// claimListener records a claim's result and its later callbacks.
type claimListener struct {
	store.ClaimResult
	claimed, writeAttempted, done chan struct{}
}

func newClaimListener() *claimListener {
	return &claimListener{claimed: make(chan struct{}), writeAttempted: make(chan struct{}), done: make(chan struct{})}
}

func (listener *claimListener) OnClaimResult(result store.ClaimResult) {
	listener.ClaimResult = result
	close(listener.claimed)
}
func (listener *claimListener) OnFirstWriteAttempt() { close(listener.writeAttempted) }
func (listener *claimListener) OnDone()              { close(listener.done) }

func (listener *claimListener) finishAndWait(response httpmsg.Response) {
	listener.Claim.Finish(&response)
	<-listener.done
}

func (f replica) tryClaim(key string, intent store.Intent) *claimListener {
	id, listener := identifyKey(key), newClaimListener()
	f.Claim(&id, claimOptions, &intent, listener)
	<-listener.claimed
	return listener
}

func (f replica) acquireClaim(key string, intent store.Intent) *claimListener {
	f.t.Helper()
	listener := f.tryClaim(key, intent)
	if listener.Claim == nil {
		f.t.Fatalf("%s could not be claimed: %+v", key, listener.ClaimResult)
	}
	return listener
}

func (f replica) saveResponse(key string, response httpmsg.Response) {
	f.t.Helper()
	f.acquireClaim(key, plainIntent).finishAndWait(response)
}

func (f replica) showRecord(key string) (*store.Record, error) {
	return f.Show(f.t.Context(), identifyKey(key))
}

func (f replica) isCached(key string) bool {
	id := identifyKey(key)
	return f.Cached(&id) != nil
}

func writeSecrets(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func withSecrets(t testing.TB, text string) store.Options {
	t.Helper()
	if text == "" {
		return store.Options{}
	}
	path := filepath.Join(t.TempDir(), "secrets")
	writeSecrets(t, path, text)
	return store.Options{SecretsFile: path}
}

var testSecret = store.NewSecret([]byte(oldSecret))

func checkSecrets(path string) error {
	_, err := store.ReadSecrets(path)
	return err
}
