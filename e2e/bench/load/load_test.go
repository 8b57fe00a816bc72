package load

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func newTestPlan(t *testing.T, size int, handle func(w http.ResponseWriter, key string, receipt []byte)) Plan {
	receipt, body := NewReceipt(size), bytes.Repeat([]byte("b"), size)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got, err := io.ReadAll(r.Body); err != nil || !bytes.Equal(got, body) {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		key := r.Header.Get("Idempotency-Key")
		handle(w, key, receipt.Append(nil, []byte(key)))
	}))
	t.Cleanup(server.Close)
	return Plan{
		Addr: netip.MustParseAddrPort(server.Listener.Addr().String()), Connections: 4, Count: 21,
		Requests: []Request{{Path: "/", Body: body}}, Status: http.StatusOK, Accept: receipt.Matches,
	}
}

func TestRunCountsRequestsAndKeys(t *testing.T) {
	for name, c := range map[string]struct{ size, cycle, repeat, keys int }{
		"distinct":          {200, 0, 0, 21},
		"cycle":             {200, 5, 0, 5},
		"repeat":            {200, 0, 4, 6},
		"large and chunked": {4 << 20, 2, 0, 2},
	} {
		t.Run(name, func(t *testing.T) {
			var seen sync.Map
			var keys atomic.Int64
			plan := newTestPlan(t, c.size, func(w http.ResponseWriter, key string, receipt []byte) {
				if _, again := seen.LoadOrStore(key, true); !again && len(receipt) == c.size {
					keys.Add(1)
				}
				_, _ = w.Write(receipt)
			})
			plan.Cycle, plan.Repeat = c.cycle, c.repeat
			result, err := Run(plan)
			if err != nil || result.Requests != 21 || result.Keys != c.keys || keys.Load() != int64(c.keys) {
				t.Errorf("got %+v, %v, and the server saw %d keys; expected 21 requests, %d keys", result, err, keys.Load(), c.keys)
			}
		})
	}
}

func TestRunFailsOnOneWrongResponse(t *testing.T) {
	for name, corrupt := range map[string]func(w http.ResponseWriter, receipt []byte){
		"status":      func(w http.ResponseWriter, receipt []byte) { w.WriteHeader(409); _, _ = w.Write(receipt) },
		"another key": func(w http.ResponseWriter, receipt []byte) { receipt[10] = 'z'; _, _ = w.Write(receipt) },
		"last byte":   func(w http.ResponseWriter, receipt []byte) { _, _ = w.Write(receipt[:len(receipt)-1]) },
		"truncated": func(w http.ResponseWriter, receipt []byte) {
			w.Header().Set("Content-Length", strconv.Itoa(len(receipt)))
			_, _ = w.Write(receipt[:10])
		},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int64
			_, err := Run(newTestPlan(t, 200, func(w http.ResponseWriter, _ string, receipt []byte) {
				if requests.Add(1) == 10 {
					corrupt(w, receipt)
				} else {
					_, _ = w.Write(receipt)
				}
			}))
			if err == nil {
				t.Error("the run passed")
			}
		})
	}
}

func TestLatencyIncludesQueueingDelay(t *testing.T) {
	var once sync.Once
	plan := newTestPlan(t, 200, func(w http.ResponseWriter, _ string, receipt []byte) {
		once.Do(func() { time.Sleep(200 * time.Millisecond) })
		_, _ = w.Write(receipt)
	})
	plan.Connections, plan.Count, plan.Rate, plan.Duration = 1, 0, 200, 100*time.Millisecond
	result, err := Run(plan)
	if err != nil || len(result.Latencies) != 20 || slices.Min(result.Latencies) < 100*time.Millisecond {
		t.Errorf("got %v, %v; expected 20 latencies of 100 ms or more", result.Latencies, err)
	}
}

func TestPlanRequiresLoopback(t *testing.T) {
	plan := Plan{Addr: netip.MustParseAddrPort("192.0.2.1:80"), Connections: 1, Count: 1, Requests: []Request{{}}}
	if err := plan.validate(); err == nil || !strings.Contains(err.Error(), "loopback") {
		t.Errorf("got %v", err)
	}
}

// The result of parsing must not depend on how the input is split.
func FuzzResponse(f *testing.F) {
	f.Add([]byte("HTTP/1.1 201 Created\r\ncontent-length: 2\r\n\r\nab"), 30)
	f.Add([]byte("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n\r\n"), 54)
	f.Fuzz(func(t *testing.T, data []byte, split int) {
		var once, twice response
		complete, err := once.parse(data)
		if early, err := twice.parse(data[:min(max(split, 0), len(data))]); early || err != nil {
			return
		}
		again, errAgain := twice.parse(data)
		if complete != again || (err == nil) != (errAgain == nil) || complete && !bytes.Equal(once.body, twice.body) {
			t.Errorf("in one chunk: %t, %v, %q; in two: %t, %v, %q", complete, err, once.body, again, errAgain, twice.body)
		}
	})
}
