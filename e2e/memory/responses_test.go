package memory

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// runWithEachBuffer runs test for both protocols, with the sidecar's buffer limits and with Envoy's defaults.
func runWithEachBuffer(t *testing.T, test func(*testing.T, buffers, *harness.Client)) {
	for _, b := range []buffers{sidecarBuffers, defaultBuffers} {
		for _, protocol := range []harness.Protocol{harness.HTTP1, harness.HTTP2} {
			t.Run(b.name+"/"+string(protocol), func(t *testing.T) { test(t, b, harness.NewClient(t, protocol)) })
		}
	}
}

// checkSlowReaders opens 80 responses and reads none of them.
func (p *proxy) checkSlowReaders(t *testing.T, client *harness.Client, newSlowRequest func() harness.Request, allowed ...string) {
	ctx, disconnect := context.WithTimeout(t.Context(), testutil.WaitTimeout)
	defer disconnect()
	results := runClients(80**scale, func(int) string {
		response, err := client.Open(ctx, p.Addr, newSlowRequest()) //nolint:bodyclose // The end of ctx closes it.
		if err != nil {
			return err.Error()
		}
		return describeHead(response.StatusCode, response.Header)
	})
	expectOnly(t, results, allowed...)
	p.waitUntilStalled(t, sentBytes)
	p.expectOtherCallerSucceeds(t)
	p.expectPeakBelow(t, containerLimit)
	disconnect()
	p.WaitUntilIdle(t)
}

func TestSlowReadersOfLargeResponses(t *testing.T) {
	runWithEachBuffer(t, func(t *testing.T, b buffers, client *harness.Client) {
		p := startProxy(t, b, "", "")
		p.service.Otherwise(respondWithBytes(15 * mebibyte))
		p.checkSlowReaders(t, client, func() harness.Request { return newRequest(heavyCaller, "{}") }, original)
	})
}

func TestSlowReadersOfDecodedReplays(t *testing.T) {
	compressed := compressBytes(make([]byte, 15*mebibyte))
	runWithEachBuffer(t, func(t *testing.T, b buffers, client *harness.Client) {
		p := startProxy(t, b, "", "")
		p.service.Otherwise(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(http.StatusCreated)
			_, _ = w.Write(compressed)
		})
		retry := newRequest(heavyCaller, "{}")
		first := retry
		first.Header = http.Header{"Accept-Encoding": {"gzip"}}
		client.Send(t, p.Addr, first)
		if r := client.Send(t, p.Addr, retry); !r.Replayed() || len(r.Body) != 15*mebibyte {
			t.Fatalf("a client that reads got %v", r)
		}
		p.checkSlowReaders(t, client, func() harness.Request { return retry }, replayed, overShare)
	})
}

func TestBurstOfLargeResponsesLosesNone(t *testing.T) {
	const size = 900 << 10
	for name, routeSettings := range map[string]string{"relayed": "", "forwarded": "relay: false"} {
		t.Run(name, func(t *testing.T) {
			p, client, hold := startProxy(t, sidecarBuffers, routeSettings, ""), harness.NewClient(t, harness.HTTP1), harness.NewHold(t)
			requests := make([]harness.Request, 200**scale)
			for i := range requests {
				requests[i] = newRequest(heavyCaller, "{}")
			}
			var arrivedCount atomic.Int64
			p.service.Otherwise(func(w http.ResponseWriter, r *http.Request) {
				if arrivedCount.Add(1) == int64(len(requests)) {
					hold.Release()
				}
				hold.Block()
				respondWithBytes(size)(w, r)
			})
			send := func(i int) string {
				r, err := client.Do(t.Context(), p.Addr, requests[i])
				return describeResponse(r, err, size)
			}
			expectOnly(t, runClients(len(requests), send), original)
			for start := 0; start < len(requests); start += 50 {
				expectOnly(t, runClients(50, func(i int) string { return send(start + i) }), replayed)
			}
			p.expectPeakBelow(t, containerLimit)
			p.WaitUntilIdle(t)
		})
	}
}

func TestWaitersShareOneRead(t *testing.T) {
	const size = 900 << 10
	p, client := startProxy(t, sidecarBuffers, "wait: 50s", ""), harness.NewClient(t, harness.HTTP1)
	request, waiterCount := newRequest(heavyCaller, "{}"), 999
	p.service.On(request.Key, respondWithBytes(size))
	hold := p.service.Hold(t, request.Key)
	first := client.Start(t, p.Addr, request)
	hold.Arrived(t)
	countClaims := func() float64 { return p.Metrics(t).Sum("idemgate_store_duration_seconds", "op=claim") }
	claimCount := countClaims() + float64(waiterCount)

	results := make(chan map[string]int, 1)
	go func() {
		results <- runClients(waiterCount, func(int) string {
			response, err := client.Open(t.Context(), p.Addr, request)
			if err != nil {
				return err.Error()
			}
			defer response.Body.Close()
			if n, err := io.Copy(io.Discard, response.Body); response.StatusCode == http.StatusCreated && n != size {
				return fmt.Sprint(n, " bytes: ", err)
			}
			return describeHead(response.StatusCode, response.Header)
		})
	}()
	testutil.WaitUntil(t, "every waiter to find the running attempt", func() bool { return countClaims() == claimCount })
	hold.Release()
	first.Wait(t)
	expectOnly(t, <-results, replayed)
	_, statistics, _ := strings.Cut(p.store.Nodes[0].Do("INFO", "stats"), "total_net_output_bytes:")
	readBytes, err := strconv.Atoi(strings.Fields(statistics)[0])
	testutil.Must(t, err)
	if readBytes > 3*size {
		t.Errorf("the store sent %d bytes for a response of %d", readBytes, size)
	}
	p.expectPeakBelow(t, containerLimit)
}

func TestBacklogOfResponsesRejectsOnlyItsCallersNewKeys(t *testing.T) {
	const size = 900 << 10
	p, client := startProxy(t, sidecarBuffers, "", ""), harness.NewClient(t, harness.HTTP2)
	p.service.Otherwise(respondWithBytes(size))
	finished := newRequest(heavyCaller, "{}")
	client.Send(t, p.Addr, finished)

	// Unfinished responses keep their memory, so later ones wait for it.
	ctx, disconnect := context.WithCancel(t.Context())
	defer disconnect()
	slowClient, hold := harness.NewClient(t, harness.HTTP2), harness.NewHold(t)
	p.service.Otherwise(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(size))
		w.WriteHeader(http.StatusCreated)
		w.(http.Flusher).Flush()
		hold.Block()
		_, _ = w.Write(block[:size])
	})
	var started []harness.Request
	for {
		request := newRequest(heavyCaller, "{}")
		response, err := slowClient.Open(ctx, p.Addr, request) //nolint:bodyclose // The end of ctx closes it.
		testutil.Must(t, err)
		if describeHead(response.StatusCode, response.Header) == overShare {
			break
		}
		if started = append(started, request); len(started) > 1000 {
			t.Fatal("no request was rejected")
		}
	}
	if r := client.Send(t, p.Addr, finished); !r.Replayed() {
		t.Errorf("a retry got %v", r)
	}
	p.expectOtherCallerSucceeds(t)

	disconnect()
	hold.Release()
	p.WaitUntilIdle(t)
	for _, request := range started {
		if r := client.Send(t, p.Addr, request); !r.Replayed() || len(r.Body) != size {
			t.Fatalf("the retry of an admitted request got %v", r)
		}
	}
	p.expectPeakBelow(t, containerLimit)
}
