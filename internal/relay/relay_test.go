package relay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/testutil"
)

// newSocketPath returns a short path, which t.TempDir does not guarantee.
func newSocketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "relay") //nolint:usetesting // A socket's path has at most 107 bytes.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func TestLargeBodiesOverBothNetworks(t *testing.T) {
	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": newSocketPath(t)} {
		listener, err := net.Listen(network, address)
		if err != nil {
			t.Fatal(err)
		}
		// The handler echoes while it reads, which deadlocks a client that writes the whole body before reading.
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).EnableFullDuplex()
			_, _ = io.Copy(w, r.Body)
		})}
		go func() { _ = server.Serve(listener) }()
		defer server.Close()
		client := newClient(t, network, listener.Addr().String())
		for _, repeats := range []int{1, 1 << 20, 10} {
			request := newPayment()
			request.Body = bytes.Repeat([]byte("0123456789a"), repeats)
			if got := expectResult(t, sendAsync(client, request), noFailure).Response.Body; !bytes.Equal(got, request.Body) {
				t.Errorf("%s: sent %d bytes, received %d different bytes", network, len(request.Body), len(got))
			}
			waitUntilIdle(t, client)
		}
	}
}

func TestUnreachableIsNotSent(t *testing.T) {
	expectResult(t, sendAsync(newClient(t, "unix", newSocketPath(t)), newPayment()), filter.RelayNotSent)
}

func TestRequestPastItsSendDeadlineIsNotSent(t *testing.T) {
	for _, client := range []*Client{respondOnce(t, created), startHTTP2Upstream(t, func(http.ResponseWriter, *http.Request) {})} {
		request := newPayment()
		request.SendDeadline = time.Now().Add(-time.Second)
		if got := expectResult(t, sendAsync(client, request), filter.RelayNotSent); !errors.Is(got.Err, errSendDeadline) {
			t.Errorf("got %v", got.Err)
		}
		request.SendDeadline = time.Now().Add(time.Hour)
		expectResult(t, sendAsync(client, request), noFailure)
	}
}

func TestNeverResends(t *testing.T) {
	var executionCount atomic.Int64
	client, _ := startRawUpstream(t, func(p upstreamConn) {
		for p.readRequest() && executionCount.Add(1) == 1 {
			p.writeString(created)
		}
	})
	expectResult(t, sendAsync(client, newPayment()), noFailure)
	waitUntilIdle(t, client)
	bodyless := newPayment()
	bodyless.Body = nil
	expectResult(t, sendAsync(client, bodyless), filter.RelayReset)
	if n := executionCount.Load(); n != 2 {
		t.Errorf("two attempts caused %d executions", n)
	}
}

func TestStaleConnectionIsDetectedBeforeWriting(t *testing.T) {
	for name, invalidate := range map[string]func(upstreamConn){
		"closed": func(p upstreamConn) { p.Close() },
		"reset":  func(p upstreamConn) { _ = p.Conn.(*net.TCPConn).SetLinger(0); p.Close() },
		"408":    func(p upstreamConn) { p.writeString("HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n") },
	} {
		t.Run(name, func(t *testing.T) {
			upstreamConns, finished := make(chan upstreamConn, 2), make(chan struct{})
			defer close(finished)
			client, _ := startRawUpstream(t, func(p upstreamConn) {
				p.readRequest()
				p.writeString(created)
				upstreamConns <- p
				<-finished
			})
			expectResult(t, sendAsync(client, newPayment()), noFailure)
			waitUntilIdle(t, client)
			invalidate(<-upstreamConns)
			waitUntilReadable(t, client)
			if status := expectResult(t, sendAsync(client, newPayment()), noFailure).Response.Status; status != 201 {
				t.Errorf("status %d", status)
			}
		})
	}
}

func TestConnectionIsNotReusedAfterAmbiguousResponse(t *testing.T) {
	for name, wire := range map[string]string{
		"close":             "HTTP/1.1 204 -\r\nConnection: Close\r\n\r\n",
		"HTTP/1.0":          "HTTP/1.0 204 -\r\n\r\n",
		"no keep-alive":     "HTTP/1.1 204 -\r\nKeep-Alive: timeout=0, max=5\r\n\r\n",
		"204 with a length": "HTTP/1.1 204 -\r\nContent-Length: 2\r\n\r\n",
		"trailing bytes":    created + created,
	} {
		t.Run(name, func(t *testing.T) {
			client, connections := startRawUpstream(t, func(p upstreamConn) {
				for p.readRequest() {
					p.writeString(wire)
				}
			})
			for range 2 {
				expectResult(t, sendAsync(client, newPayment()), noFailure)
				waitUntilIdle(t, client)
			}
			if n := connections.Load(); n != 2 {
				t.Errorf("%d connections, expected 2", n)
			}
		})
	}
}

func TestConnectionsAreReusedAndClosedWhenIdle(t *testing.T) {
	t.Parallel()
	var closed atomic.Int64
	client, connections := startRawUpstream(t, func(p upstreamConn) {
		for p.readRequest() {
			p.writeString(created)
		}
		closed.Add(1)
	})
	for range 50 {
		expectResult(t, sendAsync(client, newPayment()), noFailure)
		waitUntilIdle(t, client)
	}
	if n := connections.Load(); n > 25 {
		t.Errorf("50 attempts took %d connections", n)
	}
	testutil.WaitUntil(t, "idle connections to close", func() bool { return closed.Load() == connections.Load() })
	expectResult(t, sendAsync(client, newPayment()), noFailure)
}

// Worst case: the upstream closes the connection exactly when a request arrives after its keep-alive timeout. The gaps
// between requests are the test's input.
func TestTwoSecondKeepAliveLosesNothing(t *testing.T) {
	t.Parallel()
	var senders sync.WaitGroup
	for _, gap := range []time.Duration{20, 1100, 1990, 2000, 2010} {
		client, _ := startRawUpstream(t, func(p upstreamConn) {
			for last := (time.Time{}); p.readRequest() && (last.IsZero() || time.Since(last) < 2*time.Second); last = time.Now() {
				p.writeString(created)
			}
		})
		senders.Go(func() {
			for elapsed := time.Duration(0); elapsed <= 2300; elapsed += gap {
				if elapsed > 0 {
					time.Sleep(gap * time.Millisecond)
				}
				if result := <-sendAsync(client, newPayment()); result.Failure != noFailure {
					t.Errorf("with gaps of %d ms: %v", gap, result.Err)
				}
			}
		})
	}
	senders.Wait()
}

func TestEarlyResponse(t *testing.T) {
	finished := make(chan struct{})
	defer close(finished)
	client, connections := startRawUpstream(t, func(p upstreamConn) {
		_, _ = p.in.ReadString('\n')
		p.writeString("HTTP/1.1 413 Too Large\r\nContent-Length: 2\r\n\r\nno")
		<-finished
	})
	request := newPayment()
	request.Body = make([]byte, 32<<20)
	for range 2 {
		if response := expectResult(t, sendAsync(client, request), noFailure).Response; response.Status != 413 || string(response.Body) != "no" {
			t.Errorf("response %+v", response)
		}
		waitUntilIdle(t, client)
	}
	if n := connections.Load(); n != 2 {
		t.Errorf("a connection with a partially written request was reused: %d connections", n)
	}
}

func TestTimeoutCoversAllPhases(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		size            int
		first, repeated string
		expected        filter.RelayFailure
	}{
		"body never read":        {32 << 20, "", "", filter.RelayTimeout},
		"no response":            {1, "", "", filter.RelayTimeout},
		"infinite 1xx responses": {1, "", "HTTP/1.1 102 Processing\r\n\r\n", filter.RelayTimeout},
		"stalled body":           {1, chunkedHead + "1\r\na\r\n", "", filter.RelayTruncated},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var finished atomic.Bool
			defer finished.Store(true)
			client, _ := startRawUpstream(t, func(p upstreamConn) {
				_, _ = p.in.ReadString('\n')
				rateLimit := time.Tick(10 * time.Millisecond)
				for p.writeString(test.first); !finished.Load(); <-rateLimit {
					p.writeString(test.repeated)
				}
			})
			request := newPayment()
			request.Body, request.Timeout = make([]byte, test.size), 2*time.Second
			if err := expectResult(t, sendAsync(client, request), test.expected).Err; !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Error(err)
			}
		})
	}
}

func TestLimitAndClose(t *testing.T) {
	release := make(chan struct{})
	client, connections := startRawUpstream(t, func(p upstreamConn) {
		for p.readRequest() {
			<-release
			p.writeString(created)
		}
	})
	client.http1.maxWorkers = 2
	first, second := sendAsync(client, newPayment()), sendAsync(client, newPayment())
	busy := <-sendAsync(client, newPayment())
	client.Close()
	closed := <-sendAsync(client, newPayment())
	close(release)
	if busy.Failure != filter.RelayNotSent || !errors.Is(busy.Err, errTooManyAttempts) || closed.Failure != filter.RelayNotSent || !errors.Is(closed.Err, errClosed) {
		t.Errorf("past the limit: %+v; after Close: %+v", busy, closed)
	}
	expectResult(t, first, noFailure)
	expectResult(t, second, noFailure)
	if n := connections.Load(); n != 2 {
		t.Errorf("%d connections", n)
	}
}

func TestPanicsAreRecovered(t *testing.T) {
	client := respondOnce(t, created)
	client.http1.maxWorkers = 1
	client.Send(newPayment(), newCollector(func(*filter.RelayPart) bool { panic("in OnResponse") }))
	waitUntilIdle(t, client)
	request := newPayment()
	request.Target = ""
	client.Send(request, (*collector)(nil)) // OnFailure panics.
	waitUntilIdle(t, client)
	expectResult(t, sendAsync(client, newPayment()), noFailure)
}

func TestPauseDoesNotCountTowardsTimeout(t *testing.T) {
	t.Parallel()
	resumed := make(chan struct{})
	client, _ := startRawUpstream(t, func(p upstreamConn) {
		p.readRequest()
		// The start of the second chunk is buffered throughout the pause.
		p.writeString(chunkedHead + "1\r\na\r\n1")
		<-resumed
		p.writeString("\r\nb\r\n0\r\n\r\n")
	})
	request := newPayment()
	request.Timeout = 2 * time.Second
	call, results := sendAndPause(client, request)
	time.Sleep(request.Timeout) // The length of the pause is the test's input.
	call.Resume()
	close(resumed)
	if body := expectResult(t, results, noFailure).Response.Body; string(body) != "ab" {
		t.Errorf("the body is %q", body)
	}
}

func TestCancelClosesConnection(t *testing.T) {
	for _, resumesFirst := range []bool{false, true} {
		closed := make(chan struct{})
		client, _ := startRawUpstream(t, func(p upstreamConn) {
			p.readRequest()
			p.writeString(chunkedHead)
			p.waitForClose()
			close(closed)
		})
		request := newPayment()
		request.Timeout = time.Hour
		call, results := sendAndPause(client, request)
		if resumesFirst {
			call.Resume()
		}
		call.Cancel()
		expectResult(t, results, filter.RelayTruncated)
		<-closed
	}
}

func TestHeadersDoNotWaitForFirstChunk(t *testing.T) {
	received := make(chan struct{})
	client, _ := startRawUpstream(t, func(p upstreamConn) {
		p.readRequest()
		p.writeString(chunkedHead)
		<-received
		p.writeString("0\r\n\r\n")
	})
	call, results := sendAndPause(client, newPayment())
	close(received)
	call.Resume()
	expectResult(t, results, noFailure)
}
