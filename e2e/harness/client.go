package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
)

// Protocol is what a client speaks to Envoy.
type Protocol string

// The protocols.
const (
	HTTP1 Protocol = "http1"
	HTTP2 Protocol = "http2"
)

// Request is what a client sends. The zero value is POST /v1/payments with no key and no body.
type Request struct {
	Method, Path, Host string
	// Key and Account are the headers Idempotency-Key and X-Account-Id.
	Key, Account string
	// Body goes with a Content-Length, as application/json unless Header has a Content-Type.
	Body string
	// Stream replaces Body, and goes with no Content-Length unless Length gives one.
	// If it can block, give it a Close that ends the wait: an HTTP/2 call does not return before that.
	Stream          io.Reader
	Length          int64
	Header, Trailer http.Header
}

// Response is an answer, read to its end.
type Response struct {
	Status          int
	Header, Trailer http.Header
	Body            string
}

// Problem is the body of one of idemgate's errors.
type Problem struct {
	Type, Title, Detail, Error, Record string
	Status                             int
	Expected, Received, Version        string
	Changed                            []string
	OriginalStatus                     int `json:"original_status"`
}

// Replayed reports whether the answer says that it came from a record.
func (r *Response) Replayed() bool { return r.Header.Get("Idempotent-Replayed") == "true" }

// Problem returns the error that the response holds, or the zero Problem.
func (r *Response) Problem() Problem {
	var problem Problem
	if r.Header.Get("Content-Type") != "application/problem+json" || json.Unmarshal([]byte(r.Body), &problem) != nil {
		return Problem{}
	}
	return problem
}

func (r *Response) String() string { return fmt.Sprintf("%d %v %.400q", r.Status, r.Header, r.Body) }

// Client sends each request once, follows no redirect and decodes no content coding.
type Client struct {
	scheme    string
	transport *http.Transport
}

// NewClient returns a client for cleartext listeners.
func NewClient(t testing.TB, protocol Protocol) *Client { return newClient(t, protocol, "http", nil) }

// NewTLSClient returns a client for TLS listeners.
func NewTLSClient(t testing.TB, protocol Protocol, config *tls.Config) *Client {
	return newClient(t, protocol, "https", config)
}

func newClient(t testing.TB, protocol Protocol, scheme string, config *tls.Config) *Client {
	transport := &http.Transport{
		Protocols: new(http.Protocols), TLSClientConfig: config, DisableCompression: true,
		MaxIdleConnsPerHost: 256, ExpectContinueTimeout: testutil.WaitTimeout,
	}
	transport.Protocols.SetHTTP1(protocol == HTTP1)
	transport.Protocols.SetHTTP2(protocol == HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(protocol == HTTP2)
	t.Cleanup(transport.CloseIdleConnections)
	return &Client{scheme, transport}
}

// Open sends a request to addr and returns once the answer's headers have come. The caller closes its body.
func (c *Client) Open(ctx context.Context, addr string, r Request) (*http.Response, error) {
	url := c.scheme + "://" + addr + cmp.Or(r.Path, "/v1/payments")
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodPost), url, nil)
	if err != nil {
		return nil, err
	}
	request.Host, request.Trailer = cmp.Or(r.Host, "api.example.com"), r.Trailer
	// With a body that it cannot rewind, Go's transport never resends.
	switch {
	case r.Stream != nil:
		request.Body, request.ContentLength = io.NopCloser(r.Stream), cmp.Or(r.Length, -1)
		if closer, ok := r.Stream.(io.ReadCloser); ok {
			request.Body = closer
		}
	case r.Body != "":
		request.Body, request.ContentLength = io.NopCloser(strings.NewReader(r.Body)), int64(len(r.Body))
	}
	if request.Body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if r.Key != "" {
		request.Header.Set("Idempotency-Key", r.Key)
	}
	if r.Account != "" {
		request.Header.Set("X-Account-Id", r.Account)
	}
	maps.Copy(request.Header, r.Header)
	return c.transport.RoundTrip(request)
}

// Do sends a request and reads the answer, within testutil.WaitTimeout. If that is cut, it returns what came with the error.
func (c *Client) Do(ctx context.Context, addr string, r Request) (*Response, error) {
	ctx, cancel := context.WithTimeout(ctx, testutil.WaitTimeout)
	defer cancel()
	response, err := c.Open(ctx, addr, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return &Response{response.StatusCode, response.Header, response.Trailer, string(body)}, err
}

// Send is Do, and fails the test unless a whole answer comes.
func (c *Client) Send(t testing.TB, addr string, r Request) *Response {
	t.Helper()
	response, err := c.Do(t.Context(), addr, r)
	testutil.Must(t, err)
	return response
}

// Call is a request under way.
type Call struct {
	cancel   context.CancelFunc
	done     chan struct{}
	response *Response
	err      error
}

// Start sends a request in the background.
func (c *Client) Start(t testing.TB, addr string, r Request) *Call {
	ctx, cancel := context.WithCancel(t.Context())
	call := &Call{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(call.done)
		call.response, call.err = c.Do(ctx, addr, r)
	}()
	return call
}

// Result waits for the end of the call, and returns what Do would.
func (c *Call) Result() (*Response, error) {
	<-c.done
	return c.response, c.err
}

// Wait is Result, and fails the test unless a whole answer came.
func (c *Call) Wait(t testing.TB) *Response {
	t.Helper()
	response, err := c.Result()
	testutil.Must(t, err)
	return response
}

// EndsWithin reports whether the call is over by the end of d.
func (c *Call) EndsWithin(d time.Duration) bool {
	select {
	case <-c.done:
		return true
	case <-time.After(d):
		return false
	}
}

// Disconnect closes the connection (HTTP/1.1) or resets the stream (HTTP/2).
func (c *Call) Disconnect() {
	c.cancel()
	<-c.done
}
