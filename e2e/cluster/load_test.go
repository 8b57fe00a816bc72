//go:build cluster

package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
)

const (
	payment = `{"amount": 1, "currency": "usd", "customer": "a"}`

	// The results of a request, besides the name of an error.
	executed, replayed = "executed", "replayed"

	loadClientCount  = 4
	maxKeysPerClient = 5000
	requestInterval  = 50 * time.Millisecond
)

func newKey() string { return rand.Text() }

func describeResult(response *harness.Response, err error) string {
	switch {
	case err != nil:
		return "connection error"
	case response.Status != http.StatusCreated:
		return cmp.Or(response.Problem().Error, fmt.Sprint(response.Status))
	case response.Replayed():
		return replayed
	}
	return executed
}

// newPayment returns a request that closes its connection, so that the next one may reach another pod.
func newPayment(key, body string) harness.Request {
	return harness.Request{Key: key, Account: "a", Body: body, Header: http.Header{"Connection": {"close"}}}
}

func sendPayment(t *testing.T, addr, key, body string) string {
	return describeResult(harness.NewClient(t, harness.HTTP1).Do(t.Context(), addr, newPayment(key, body)))
}

// load sends payments with new keys, and retries each until it has a response. It then sends that key and an earlier
// one again, if isEnforced is set.
type load struct {
	t          *testing.T
	addr       string
	upstream   *harness.Service
	isEnforced atomic.Bool
	isStopped  atomic.Bool
	clients    sync.WaitGroup
	keyCount   atomic.Int64

	mu sync.Mutex
	// resultCounts has the number of requests with each result.
	resultCounts map[string]int
	// enforcedKeys were first sent while isEnforced was set.
	enforcedKeys []string
}

func (n *node) startLoad(t *testing.T, addr string, isEnforced bool) *load {
	l := &load{t: t, addr: addr, upstream: n.upstream, resultCounts: map[string]int{}}
	l.isEnforced.Store(isEnforced)
	for range loadClientCount {
		l.clients.Go(l.runClient)
	}
	t.Cleanup(l.clients.Wait)
	l.waitForKeys(20)
	return l
}

func (l *load) runClient() {
	client := harness.NewClient(l.t, harness.HTTP1)
	var keys []string
	bodies := map[string]string{}
	for i := 0; i < maxKeysPerClient && !l.isStopped.Load() && l.t.Context().Err() == nil; i++ {
		key, isEnforced := newKey(), l.isEnforced.Load()
		body := l.sendUntilCreated(client, key)
		l.keyCount.Add(1)
		if !isEnforced {
			continue
		}
		keys, bodies[key] = append(keys, key), body
		for _, retried := range []string{key, keys[len(keys)/2]} {
			if got := l.sendUntilCreated(client, retried); got != bodies[retried] && l.t.Context().Err() == nil {
				l.t.Errorf("a retry of %s got %q, expected %q", retried, got, bodies[retried])
			}
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enforcedKeys = append(l.enforcedKeys, keys...)
}

// sendUntilCreated returns the body of the first 201 response.
func (l *load) sendUntilCreated(client *harness.Client, key string) string {
	ctx, cancel := context.WithTimeout(l.t.Context(), waitTimeout)
	defer cancel()
	var result string
	for ; ctx.Err() == nil; time.Sleep(requestInterval) {
		response, err := client.Do(ctx, l.addr, newPayment(key, payment))
		result = describeResult(response, err)
		l.mu.Lock()
		l.resultCounts[result]++
		l.mu.Unlock()
		if result == executed || result == replayed {
			time.Sleep(requestInterval)
			return response.Body
		}
		if result == "OutcomeUnknown" {
			break
		}
	}
	if l.t.Context().Err() == nil {
		l.t.Errorf("%s got no response; its last result was %s", key, result)
	}
	return ""
}

// waitForKeys returns after count more keys have got a response.
func (l *load) waitForKeys(count int64) {
	l.t.Helper()
	target := l.keyCount.Load() + count
	waitUntil(l.t, "the load to progress", func() error {
		if l.keyCount.Load() < target {
			return errors.New("too few keys have a response")
		}
		return nil
	})
}

// stop checks that each enforced key ran once, and returns the number of requests with each result.
func (l *load) stop() map[string]int {
	l.t.Helper()
	l.waitForKeys(20)
	l.isStopped.Store(true)
	l.clients.Wait()
	var violations []string
	for _, key := range l.enforcedKeys {
		if runCount := l.upstream.Runs(key); runCount != 1 {
			violations = append(violations, fmt.Sprintf("%s ran %d times", key, runCount))
		}
	}
	if len(violations) > 0 || len(l.enforcedKeys) == 0 {
		l.t.Errorf("of %d enforced keys: %s", len(l.enforcedKeys), strings.Join(violations, ", "))
	}
	l.t.Logf("%d enforced keys, %d with a run count other than 1; requests: %v", len(l.enforcedKeys), len(violations), l.resultCounts)
	return l.resultCounts
}
