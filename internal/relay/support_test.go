package relay

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
)

const (
	requestTimeout = time.Minute
	created        = "HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nok"
)

// upstreamConn is the upstream's end of one connection.
type upstreamConn struct {
	net.Conn
	in *bufio.Reader
}

// readRequest reads one complete request, and reports whether it succeeded.
func (p upstreamConn) readRequest() bool {
	request, err := http.ReadRequest(p.in)
	if err == nil {
		_, err = io.Copy(io.Discard, request.Body)
	}
	return err == nil
}

func (p upstreamConn) writeString(text string) { _, _ = io.WriteString(p, text) }

// waitForClose returns once the relay has closed its end.
func (p upstreamConn) waitForClose() { _, _ = io.Copy(io.Discard, p.in) }

// startRawUpstream runs handler on each accepted connection. It returns a client and the connection count.
func startRawUpstream(t testing.TB, handler func(upstreamConn)) (*Client, *atomic.Int64) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var connections atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			connections.Add(1)
			running.Go(func() {
				defer socket.Close()
				handler(upstreamConn{socket, bufio.NewReader(socket)})
			})
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return newClient(t, "tcp", listener.Addr().String()), &connections
}

func newClient(t testing.TB, network, address string) *Client {
	client := New(Options{Network: network, Address: address, Log: slog.New(slog.DiscardHandler)})
	t.Cleanup(client.Close)
	return client
}

func newPayment() *filter.RelayRequest {
	return &filter.RelayRequest{
		Method: "POST", Authority: "api.test", Target: "/v1/payments",
		Headers: newHeaders("idempotency-key", "k"), Body: []byte(`{"amount":1}`),
		Timeout: requestTimeout,
	}
}

func newHeaders(pairs ...string) httpmsg.Headers {
	var list httpmsg.Headers
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, httpmsg.Field{Name: pairs[i], Value: pairs[i+1]})
	}
	return list
}

// noFailure is the Failure of a complete response.
const noFailure = ^filter.RelayFailure(0)

// result is all that a listener has received.
type result struct {
	Response httpmsg.Response
	Failure  filter.RelayFailure
	Err      error
}

// collector is a listener that assembles a response.
type collector struct {
	response httpmsg.Response
	results  chan result
	// onPart, if set, is called for each part, and returns false to pause.
	onPart func(*filter.RelayPart) bool
}

func newCollector(onPart func(*filter.RelayPart) bool) *collector {
	return &collector{results: make(chan result, 1), onPart: onPart}
}

func (c *collector) OnResponse(part *filter.RelayPart) bool {
	if part.Status != 0 {
		c.response.Status, c.response.Headers = part.Status, part.Headers
	}
	c.response.Body, c.response.Trailers = append(c.response.Body, part.Data...), part.Trailers
	wantsMore := c.onPart == nil || c.onPart(part)
	if part.End {
		c.results <- result{Response: c.response, Failure: noFailure}
	}
	return wantsMore
}

func (c *collector) OnFailure(failure filter.RelayFailure, err error) {
	c.results <- result{c.response, failure, err}
}

func sendAsync(client *Client, request *filter.RelayRequest) <-chan result {
	listener := newCollector(nil)
	client.Send(request, listener)
	return listener.results
}

// sendAndPause returns once the first part of the response has paused the call.
func sendAndPause(client *Client, request *filter.RelayRequest) (filter.RelayCall, <-chan result) {
	paused := make(chan struct{})
	listener := newCollector(func(part *filter.RelayPart) bool {
		if part.Status != 0 {
			close(paused)
		}
		return part.Status == 0
	})
	call := client.Send(request, listener)
	<-paused
	return call, listener.results
}

func expectResult(t testing.TB, results <-chan result, expected filter.RelayFailure) result {
	t.Helper()
	result := <-results
	if result.Failure != expected || (result.Err == nil) != (expected == noFailure) {
		t.Fatalf("failure %d (%v), expected %d", result.Failure, result.Err, expected)
	}
	return result
}

// waitUntilIdle waits until no attempt is in flight, so that the next one uses the pooled connection.
func waitUntilIdle(t testing.TB, c *Client) {
	t.Helper()
	testutil.WaitUntil(t, "idle workers", func() bool {
		c.http1.mu.Lock()
		defer c.http1.mu.Unlock()
		return len(c.http1.idle) == c.http1.workerCount
	})
}

// waitUntilReadable waits until the kernel has delivered data, EOF or a reset to each pooled connection.
func waitUntilReadable(t testing.TB, c *Client) {
	t.Helper()
	testutil.WaitUntil(t, "pooled connections to become readable", func() bool {
		c.http1.mu.Lock()
		defer c.http1.mu.Unlock()
		readableCount := 0
		for _, w := range c.http1.idle {
			testutil.Must(t, w.conn.raw.Control(func(fd uintptr) {
				if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); n > 0 {
					readableCount++
				}
			}))
		}
		return readableCount == len(c.http1.idle)
	})
}
