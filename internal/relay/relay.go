// Package relay sends first attempts to the upstream, on connections that outlive the client. It never resends one.
//
// HTTP/1.1 has its own small codec, because net/http reorders and merges header lines.
package relay

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/guard"
)

const (
	// maxAttempts bounds the attempts in flight for each protocol. Past it, an attempt fails at once.
	maxAttempts = 4096
	// connectTimeout is Envoy's default for a cluster.
	connectTimeout = 5 * time.Second
)

var (
	errTooManyAttempts = errors.New("the relay has reached its limit of attempts in flight")
	errClosed          = errors.New("the relay is closed")
	errSendDeadline    = errors.New("the key's lease expired before the request was written")
	errPanic           = errors.New("the relay panicked")
)

// Options configure a Client.
type Options struct {
	// Network and Address are the arguments of net.Dial.
	Network, Address string
	// HTTP2 selects cleartext HTTP/2 for all requests, and not only for gRPC.
	HTTP2 bool
	// Log receives panics.
	Log *slog.Logger
}

func (o *Options) dial(deadline time.Time) (net.Conn, error) {
	dialer := net.Dialer{Timeout: connectTimeout, Deadline: deadline}
	return dialer.Dial(o.Network, o.Address)
}

// Client is a filter.Relay for one address.
type Client struct {
	options Options
	http1   workerPool
	http2   http2Pool
}

// New returns a client. It does no I/O.
func New(options Options) *Client {
	c := &Client{options: options}
	c.http1.options, c.http1.maxWorkers = &c.options, maxAttempts
	c.http2.options = &c.options
	return c
}

// Send implements filter.Relay.
func (c *Client) Send(request *filter.RelayRequest, listener filter.RelayListener) filter.RelayCall {
	call := &call{request: request, listener: listener, deadline: time.Now().Add(request.Timeout)}
	var err error
	if c.options.HTTP2 || isGRPC(request) {
		err = c.http2.start(call)
	} else {
		err = c.http1.start(call)
	}
	if err != nil {
		guard.Go(c.options.Log, func() { call.fail(err) })
	}
	return call
}

func checkSendDeadline(deadline time.Time) error {
	if !deadline.IsZero() && time.Until(deadline) < 0 {
		return errSendDeadline
	}
	return nil
}

// isGRPC excludes gRPC-Web, which needs no HTTP/2.
func isGRPC(request *filter.RelayRequest) bool {
	suffix, found := strings.CutPrefix(request.Headers.Get("content-type"), "application/grpc")
	return found && (suffix == "" || suffix[0] == '+' || suffix[0] == ';')
}

// Close rejects new attempts and closes idle connections. Attempts in flight finish.
func (c *Client) Close() {
	c.http1.close()
	c.http2.close()
}
