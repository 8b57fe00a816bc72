package chaos

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// A request's result is one of these, or an idemgate error code.
const (
	statusCreated = "201 Created"
	noResponse    = "no response"
)

func buildJSONBody(size int) string {
	return `{"note":"` + strings.Repeat("x", size-len(`{"note":""}`)) + `"}`
}

// startEchoUpstream starts an upstream that responds with up to 16 KiB of the request body.
func startEchoUpstream(t *testing.T) (addr string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(io.LimitReader(r.Body, 16<<10))
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write(body)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// A countingClient sends guarded requests and counts their results.
type countingClient struct {
	url    string
	client *http.Client

	mu     sync.Mutex
	counts map[string]int
}

func newCountingClient(t *testing.T, g *harness.Gateway) *countingClient {
	client := &http.Client{Timeout: 3 * testutil.WaitTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	t.Cleanup(client.CloseIdleConnections)
	return &countingClient{url: "http://" + g.Addr + relayedPath, client: client, counts: map[string]int{}}
}

func (p *countingClient) postText(key, body string) string {
	return p.post(key, strings.NewReader(body), len(body))
}

// post sends body in chunks if length is -1.
func (p *countingClient) post(key string, body io.Reader, length int) (result string) {
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.counts[result]++
	}()
	request, err := http.NewRequest(http.MethodPost, p.url, io.NopCloser(body))
	if err != nil {
		return err.Error()
	}
	request.ContentLength = int64(length)
	request.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {key}, callerHeader: {"acct_1"}}
	response, err := p.client.Do(request)
	if err != nil {
		return noResponse
	}
	defer response.Body.Close()
	var problem struct{ Error string }
	if text, _ := io.ReadAll(response.Body); response.StatusCode >= 400 && json.Unmarshal(text, &problem) == nil {
		return problem.Error
	}
	return response.Status
}

func (p *countingClient) count(result string) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.counts[result]
}

// expectOnly fails the test if a request had a result outside results. All requests must have ended.
func (p *countingClient) expectOnly(t *testing.T, results ...string) {
	t.Helper()
	t.Logf("requests: %v", p.counts)
	for result, count := range p.counts {
		if !slices.Contains(results, result) {
			t.Errorf("%d requests got %q", count, result)
		}
	}
}

// A slowBody is a rate-limited body whose last byte is delayed until all uploads have reached their last byte.
type slowBody struct {
	rest    string
	arrived func()
	all     *sync.WaitGroup
}

func (b *slowBody) Read(into []byte) (int, error) {
	size := len(b.rest) - 1
	switch size {
	case -1:
		return 0, io.EOF
	case 0:
		b.arrived()
		b.all.Wait()
		size = 1
	}
	time.Sleep(30 * time.Millisecond)
	n := copy(into, b.rest[:size])
	b.rest = b.rest[n:]
	return n, nil
}

func newSlowUploadWorkload(uploadCount int) func(*testing.T, *harness.Gateway, *testserver.Store) {
	return func(t *testing.T, g *harness.Gateway, _ *testserver.Store) { sendSlowUploads(t, g, uploadCount) }
}

func sendSlowUploads(t *testing.T, g *harness.Gateway, uploadCount int) {
	client, body := newCountingClient(t, g), buildJSONBody(mebibyte)
	var sending, lastByteBarrier sync.WaitGroup
	lastByteBarrier.Add(uploadCount)
	for i := range uploadCount {
		sending.Go(func() {
			arrived := sync.OnceFunc(lastByteBarrier.Done)
			defer arrived()
			length := len(body)
			if i%2 == 1 {
				length = -1
			}
			client.post(fmt.Sprint("upload-", i), &slowBody{body, arrived, &lastByteBarrier}, length)
		})
	}
	sending.Wait()
	// Envoy closes the connection of a rejected upload, so the client may not receive the response.
	client.expectOnly(t, statusCreated, "Overloaded", "TooManyRequests", "StoreUnavailable", noResponse)
	testutil.WaitUntil(t, "the filter to have decided every upload", func() bool {
		return g.Metrics(t).Sum("idemgate_requests_total") > float64(uploadCount)
	})
}

func newFrozenStoreWorkload(length time.Duration) func(*testing.T, *harness.Gateway, *testserver.Store) {
	return func(t *testing.T, g *harness.Gateway, store *testserver.Store) {
		const connections = 500
		client, body := newCountingClient(t, g), buildJSONBody(16<<10)
		var keys atomic.Int64
		var stop atomic.Bool
		var sending sync.WaitGroup
		finish := func() { stop.Store(true); sending.Wait() }
		defer finish()
		for range connections {
			sending.Go(func() {
				for !stop.Load() {
					client.postText(fmt.Sprint("load-", keys.Add(1)), body)
				}
			})
		}
		waitForMoreResults := func(description string, results ...string) {
			sum := func() (n int) {
				for _, result := range results {
					n += client.count(result)
				}
				return n
			}
			expected := sum() + connections
			testutil.WaitUntil(t, description, func() bool { return sum() >= expected })
		}
		waitForMoreResults("the load to build up", statusCreated)
		store.Freeze()
		time.Sleep(length) // The duration of the outage is the test's input.
		waitForMoreResults("rejections while the store is frozen", "StoreUnavailable", "Overloaded", "TooManyRequests")
		store.Thaw()
		waitForMoreResults("keys to execute again", statusCreated)
		finish()
		client.expectOnly(t, statusCreated, "Overloaded", "TooManyRequests", "StoreUnavailable")
	}
}
