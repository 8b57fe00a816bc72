package memory

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

var scale = flag.Int("scale", 1, "multiplies the number of clients")

const (
	mebibyte = 1 << 20
	// containerLimit is what the formula in docs/settings.md gives for the default settings.
	containerLimit = 768 * mebibyte
	// heavyCaller sends each test's load.
	heavyCaller = "acct_heavy"
)

// buffers is a configuration of Envoy's own buffer limits.
type buffers struct{ name, listener, manager string }

var (
	sidecarBuffers = buffers{"sidecar", "per_connection_buffer_limit_bytes: 32768", "http2_protocol_options: {initial_stream_window_size: 65536}"}
	defaultBuffers = buffers{name: "default"}
)

// proxy is the module with a direct relay, in front of a service and a Valkey.
type proxy struct {
	*harness.Gateway
	service *harness.Service
	store   *testserver.Store
	// idleBytes is the resident memory before the load.
	idleBytes int
}

// startProxy adds routeSettings, members of a YAML flow mapping, to the one route.
func startProxy(t *testing.T, b buffers, routeSettings, settings string) *proxy {
	p := &proxy{service: harness.NewService(t), store: testserver.StartValkey(t, testserver.Volatile())}
	p.Gateway = harness.Start(t, harness.Config{
		Service: p.service.Addr, Relay: harness.RelayToService, Workers: 2, Listener: b.listener, Manager: b.manager,
		Store: p.store.URL, Settings: "store: {allowVolatile: true}\n" + settings,
		Policy: "{apiVersion: idemgate/v1, name: payments, routes: {create: {match: POST /v1/payments, scope: [{header: x-account-id}], " + routeSettings + "}}}\n",
	})
	client := harness.NewClient(t, harness.HTTP1)
	testutil.WaitUntil(t, "the filter to reach its store", func() bool {
		return client.Send(t, p.Addr, newRequest("acct_probe", "{}")).Status == http.StatusCreated
	})
	p.idleBytes = p.readStatus(t, "VmRSS")
	return p
}

func newRequest(account, body string) harness.Request {
	return harness.Request{Key: rand.Text(), Account: account, Body: body}
}

// readStatus returns a size from the process's /proc status, in bytes.
func (p *proxy) readStatus(t *testing.T, field string) int {
	_, rest, _ := strings.Cut(harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", p.Envoy.Pid())), field+":")
	kibibytes, err := strconv.Atoi(strings.Fields(rest)[0])
	testutil.Must(t, err)
	return kibibytes << 10
}

// expectPeakBelow checks the highest resident memory that the process has had.
func (p *proxy) expectPeakBelow(t *testing.T, limit int) {
	t.Helper()
	peak := p.readStatus(t, "VmHWM")
	t.Logf("resident memory: %d MiB idle, %d MiB at its peak, limit %d MiB", p.idleBytes/mebibyte, peak/mebibyte, limit/mebibyte)
	if peak > limit {
		t.Error("the peak exceeds the limit")
	}
}

// expectOtherCallerSucceeds sends first attempts and replays with small and large bodies, as another caller.
func (p *proxy) expectOtherCallerSucceeds(t *testing.T) {
	t.Helper()
	client := harness.NewClient(t, harness.HTTP1)
	for _, size := range []int{100, 20 << 10, 200 << 10} {
		request := newRequest("acct_other", generateJSON(size))
		p.service.On(request.Key, respondWithBytes(size))
		for _, isRetry := range []bool{false, true} {
			if r := client.Send(t, p.Addr, request); r.Status != http.StatusCreated || len(r.Body) != size || r.Replayed() != isRetry {
				t.Errorf("another caller's request of %d bytes got %v", size, r)
			}
		}
	}
}

// Envoy's counters of the traffic with its clients.
const sentBytes, receivedBytes = "envoy_http_downstream_cx_tx_bytes_total", "envoy_http_downstream_cx_rx_bytes_total"

// waitUntilStalled waits until the counter has not changed for several polls in a row.
func (p *proxy) waitUntilStalled(t *testing.T, counter string) {
	t.Helper()
	var lastBytes float64
	var unchangedCount int
	testutil.WaitUntil(t, "the traffic to stall", func() bool {
		total := p.Envoy.Metrics(t).Sum(counter, "envoy_http_conn_manager_prefix=public")
		if unchangedCount++; total == 0 || total != lastBytes {
			lastBytes, unchangedCount = total, 0
		}
		return unchangedCount == 8
	})
}

func generateJSON(size int) string {
	const item = `{"sku":"0123456789abcdef","quantity":12},`
	return "[" + strings.Repeat(item, size/len(item)-1) + "0]"
}

// block is random, so that it does not compress.
var block = func() []byte {
	data := make([]byte, mebibyte)
	rand.Read(data)
	return data
}()

// respondWithBytes declares the length of bodies below 1 MiB, and sends larger ones in chunks.
func respondWithBytes(size int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if size < mebibyte {
			w.Header().Set("Content-Length", strconv.Itoa(size))
		}
		w.WriteHeader(http.StatusCreated)
		for remaining := size; remaining > 0; remaining -= len(block) {
			if _, err := w.Write(block[:min(remaining, len(block))]); err != nil {
				return
			}
		}
	}
}

func compressBytes(data []byte) []byte {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write(data)
	writer.Close()
	return compressed.Bytes()
}

// runClients calls client count times concurrently, and counts the results.
func runClients(count int, client func(index int) (result string)) map[string]int {
	var mu sync.Mutex
	var group sync.WaitGroup
	results := map[string]int{}
	for i := range count {
		group.Go(func() {
			result := client(i)
			mu.Lock()
			defer mu.Unlock()
			results[result]++
		})
	}
	group.Wait()
	return results
}

// The results of a request.
const (
	original = "201"
	replayed = "201 replayed"
	// overShare is the rejection of a caller that uses more than its share.
	overShare = "429 with Retry-After"
)

func describeHead(status int, header http.Header) string {
	switch {
	case header.Get("Idempotent-Replayed") != "":
		return fmt.Sprint(status, " replayed")
	case header.Get("Retry-After") != "":
		return fmt.Sprint(status, " with Retry-After")
	}
	return strconv.Itoa(status)
}

// describeResponse also checks the size of a successful response.
func describeResponse(r *harness.Response, err error, expectedSize int) string {
	switch {
	case err != nil:
		return err.Error()
	case r.Status == http.StatusCreated && len(r.Body) != expectedSize:
		return fmt.Sprint(len(r.Body), " bytes")
	}
	return describeHead(r.Status, r.Header)
}

// expectOnly checks that results has the first of the allowed results, and none that is not allowed.
func expectOnly(t *testing.T, results map[string]int, allowed ...string) {
	t.Helper()
	t.Logf("results: %v", results)
	for result := range results {
		if !slices.Contains(allowed, result) {
			t.Errorf("expected only %q", allowed)
			return
		}
	}
	if results[allowed[0]] == 0 {
		t.Errorf("expected some %q", allowed[0])
	}
}
