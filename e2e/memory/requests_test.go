package memory

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

func TestUploadsCostLittleMoreThanTheirSize(t *testing.T) {
	for _, c := range []struct {
		name, routeSettings, settings string
		count, size                   int
	}{
		{name: "400 of 1 MiB", count: 400, size: mebibyte},
		// This budget admits all twelve.
		{name: "12 of 20 MB", routeSettings: "maxRequestBytes: 32Mi", settings: "memory: 600Mi", count: 12, size: 20_000_000},
	} {
		for _, protocol := range []harness.Protocol{harness.HTTP1, harness.HTTP2} {
			t.Run(c.name+"/"+string(protocol), func(t *testing.T) {
				p, client, hold := startProxy(t, sidecarBuffers, c.routeSettings, c.settings), harness.NewClient(t, protocol), harness.NewHold(t)
				body, count := generateJSON(c.size), c.count**scale
				var admittedCount, rejectedCount atomic.Int64
				p.service.Otherwise(func(w http.ResponseWriter, _ *http.Request) {
					admittedCount.Add(1)
					hold.Block()
					w.WriteHeader(http.StatusCreated)
				})
				results := make(chan map[string]int, 1)
				go func() {
					results <- runClients(count, func(int) string {
						r, err := client.Do(t.Context(), p.Addr, newRequest(heavyCaller, body))
						result := describeResponse(r, err, 0)
						// Envoy closes an HTTP/1.1 connection after an early response, which the client may notice first.
						if _, isNetworkError := errors.AsType[*net.OpError](err); isNetworkError {
							result = overShare
						}
						if result != original {
							rejectedCount.Add(1)
						}
						return result
					})
				}()
				testutil.WaitUntil(t, "each upload to be admitted or rejected", func() bool { return admittedCount.Load()+rejectedCount.Load() == int64(count) })
				p.expectPeakBelow(t, p.idleBytes+int(admittedCount.Load())*c.size*3/2)
				p.expectOtherCallerSucceeds(t)
				hold.Release()
				expectOnly(t, <-results, original, overShare)
				p.WaitUntilIdle(t)
			})
		}
	}
}

// stalledReader blocks until its context ends.
type stalledReader struct{ ctx context.Context }

func (r stalledReader) Read([]byte) (int, error) {
	<-r.ctx.Done()
	return 0, r.ctx.Err()
}

func TestStalledUploadsDoNotAffectAnotherCaller(t *testing.T) {
	prefix := generateJSON(mebibyte)[:mebibyte-1000]
	for name, newStalledRequest := range map[string]func() harness.Request{
		"anonymous": func() harness.Request { return harness.Request{} },
		"keyed":     func() harness.Request { return newRequest(heavyCaller, "") },
	} {
		t.Run(name, func(t *testing.T) {
			p, client := startProxy(t, sidecarBuffers, "", ""), harness.NewClient(t, harness.HTTP1)
			ctx, disconnect := context.WithCancel(t.Context())
			defer disconnect()
			count := 395 * *scale
			for range count {
				request := newStalledRequest()
				request.Stream, request.Length = io.MultiReader(strings.NewReader(prefix), stalledReader{ctx}), mebibyte
				client.Start(t, p.Addr, request)
			}
			testutil.WaitUntil(t, "the uploads to stall", func() bool {
				return p.Envoy.Metrics(t).Sum("envoy_http_downstream_rq_total", "envoy_http_conn_manager_prefix=public") > float64(count)
			})
			p.waitUntilStalled(t, receivedBytes)
			p.expectOtherCallerSucceeds(t)
			p.expectPeakBelow(t, containerLimit)
			disconnect()
			p.WaitUntilIdle(t)
		})
	}
}

func TestExpensiveBodiesDoNotAffectAnotherCaller(t *testing.T) {
	body := string(compressBytes([]byte("[" + strings.Repeat("1e20,", mebibyte/5-1) + "0]")))
	for name, newExpensiveRequest := range map[string]func() harness.Request{
		"anonymous": func() harness.Request { return harness.Request{Body: body} },
		"keyed":     func() harness.Request { return newRequest(heavyCaller, body) },
	} {
		t.Run(name, func(t *testing.T) {
			p, client, hold := startProxy(t, sidecarBuffers, "", ""), harness.NewClient(t, harness.HTTP2), harness.NewHold(t)
			p.service.Otherwise(func(http.ResponseWriter, *http.Request) { hold.Block() })
			var calls []*harness.Call
			for range 500 * *scale {
				request := newExpensiveRequest()
				request.Header = http.Header{"Content-Encoding": {"gzip"}}
				calls = append(calls, client.Start(t, p.Addr, request))
			}
			testutil.WaitUntil(t, "the requests to arrive", func() bool {
				return p.Envoy.Metrics(t).Sum("envoy_http_downstream_rq_total", "envoy_http_conn_manager_prefix=public") > float64(len(calls))
			})
			p.expectOtherCallerSucceeds(t)
			for _, call := range calls {
				call.Disconnect()
			}
			hold.Release()
			p.WaitUntilIdle(t)
			p.expectPeakBelow(t, containerLimit)
		})
	}
}
