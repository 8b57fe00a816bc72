// Package storetest is the test suite that every backend must pass.
package storetest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

// Client drives a backend from a test.
type Client struct {
	store.Backend
	t   testing.TB
	log *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

// Open opens a backend that is closed with the test. A recovered panic in it fails the test.
func Open(t testing.TB, s settings.Store) *Client {
	t.Helper()
	c := &Client{t: t, log: &logBuffer{}}
	var err error
	if c.Backend, err = app.OpenBackend(s, slog.New(slog.NewTextHandler(c.log, nil))); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		c.Close()
		if strings.Contains(c.Log(), "runtime error") || t.Failed() {
			t.Errorf("the backend's log:\n%s", c.Log())
		}
	})
	return c
}

// OpenReady is Open, and then waits until claims succeed.
func OpenReady(t testing.TB, s settings.Store) *Client {
	t.Helper()
	c := Open(t, s)
	c.WaitUntilWritable()
	return c
}

// Log returns what the backend has logged.
func (c *Client) Log() string {
	c.log.mu.Lock()
	defer c.log.mu.Unlock()
	return c.log.text.String()
}

// NewID returns an id that no other test uses.
func NewID() store.ID { return store.ID(RandomBytes(len(store.ID{}))) }

// RandomBytes returns n random bytes.
func RandomBytes(n int) []byte {
	value := make([]byte, n)
	rand.Read(value)
	return value
}

// Claim is a durable write of a value where there is none.
func Claim(id store.ID, value []byte) *store.Op { return Swap(id, nil, value) }

// Claims returns claims of n new ids.
func Claims(n int) []*store.Op {
	ops := make([]*store.Op, n)
	for i := range ops {
		ops[i] = Claim(NewID(), RandomBytes(100))
	}
	return ops
}

// Swap replaces old with a value that lives for an hour.
func Swap(id store.ID, old, value []byte) *store.Op {
	return &store.Op{Kind: store.Swap, ID: id, Old: old, New: value, TTL: time.Hour, Durable: old == nil}
}

// Get reads a value.
func Get(id store.ID) *store.Op { return &store.Op{Kind: store.Get, ID: id} }

// Execute submits all ops, waits for them and returns the first error. An error from Submit is stored in op.Err.
func (c *Client) Execute(ops ...*store.Op) error {
	var done sync.WaitGroup
	done.Add(len(ops))
	for _, op := range ops {
		op.Done = func(*store.Op) { done.Done() }
		if err := c.Submit(op); err != nil {
			op.Err = err
			done.Done()
		}
	}
	done.Wait()
	for _, op := range ops {
		if op.Err != nil {
			return op.Err
		}
	}
	return nil
}

// MustExecute is Execute, and fails the test on an error.
func (c *Client) MustExecute(ops ...*store.Op) {
	c.t.Helper()
	if err := c.Execute(ops...); err != nil {
		c.t.Fatal(err)
	}
}

// MustSwap fails the test unless all ops write.
func (c *Client) MustSwap(ops ...*store.Op) {
	c.t.Helper()
	c.MustExecute(ops...)
	for _, op := range ops {
		if !op.Swapped || op.Current != nil {
			c.t.Fatalf("swapped = %v with a current value of %d bytes, expected a write", op.Swapped, len(op.Current))
		}
	}
}

// MustReturn fails the test unless op writes nothing and returns expected.
func (c *Client) MustReturn(op *store.Op, expected []byte) {
	c.t.Helper()
	c.MustExecute(op)
	if err := checkCurrent(op, expected); err != nil {
		c.t.Fatal(err)
	}
}

func checkCurrent(op *store.Op, expected []byte) error {
	if op.Swapped || !bytes.Equal(op.Current, expected) || (expected == nil) != (op.Current == nil) {
		return fmt.Errorf("swapped = %v, current = %.20x, expected no write and %.20x", op.Swapped, op.Current, expected)
	}
	return nil
}

// MustRetain fails the test unless new claims of the ids that ops wrote all return those values.
func (c *Client) MustRetain(ops []*store.Op) {
	c.t.Helper()
	retries := make([]*store.Op, len(ops))
	for i, op := range ops {
		retries[i] = Claim(op.ID, []byte("retry"))
	}
	c.MustExecute(retries...)
	for i, op := range ops {
		if err := checkCurrent(retries[i], op.New); err != nil {
			c.t.Fatal(err)
		}
	}
}

// MustReject fails the test unless op fails with ErrNotApplied and an error that contains text.
func (c *Client) MustReject(op *store.Op, text string) {
	c.t.Helper()
	if err := c.Execute(op); !errors.Is(err, store.ErrNotApplied) || !strings.Contains(err.Error(), text) {
		c.t.Fatalf("error = %v, expected ErrNotApplied and %q", err, text)
	}
}

// WaitUntilWritable waits until the backend is healthy and claims succeed on every shard.
func (c *Client) WaitUntilWritable() {
	c.t.Helper()
	testutil.WaitUntilSuccess(c.t, "claims to succeed", func() error { return errors.Join(c.Health(), c.Execute(Claims(64)...)) })
}

// WaitForHealthError waits until Health returns an error that contains text.
func (c *Client) WaitForHealthError(text string) {
	c.t.Helper()
	testutil.WaitUntilSuccess(c.t, "Health to report "+text, func() error {
		if err := c.Health(); err == nil || !strings.Contains(err.Error(), text) {
			return fmt.Errorf("it reports %w", err)
		}
		return nil
	})
}

// findLeakedGoroutines waits for the backends' and their clients' goroutines to end, and returns the stacks of any that do not.
func findLeakedGoroutines() string {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		stacks := make([]byte, 4<<20)
		var leaked []string
		for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
			if strings.Contains(stack, "internal/guard.") || strings.Contains(stack, "internal/connection.") || strings.Contains(stack, "valkey-go") || strings.Contains(stack, "jackc/") {
				leaked = append(leaked, stack)
			}
		}
		if leaked == nil || time.Now().After(deadline) {
			return strings.Join(leaked, "\n\n")
		}
	}
}

// Main runs a package's tests, and fails if they leak a backend's goroutine.
func Main(m *testing.M) {
	// These tests mostly wait for servers, so more can run at once than there are cores. An explicit -parallel overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
	if leaked := findLeakedGoroutines(); leaked != "" {
		panic("goroutines outlived their backend:\n" + leaked)
	}
}
