package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	callerCount    = 3
	clientCount    = 48              // concurrent clients
	requestTimeout = 2 * time.Second // while faults are being injected
	maxAttempts    = 8
)

// clients send payments, retries, concurrent duplicates, early disconnects and reused keys, each to a random gateway.
type clients struct {
	history  *history
	gateways []string // base URLs
	http     *http.Client
	// slowHTTP uses HTTP/2 with a small stream window, because loopback socket buffers would absorb a whole response.
	slowHTTP *http.Client
	keys     atomic.Int64 // number of keys started
	attempts atomic.Int64
}

func newClients(h *history, gateways []string) *clients {
	transport := &http.Transport{MaxIdleConnsPerHost: 2 * clientCount, DisableCompression: true}
	slowTransport := &http.Transport{DisableCompression: true, Protocols: new(http.Protocols), HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 16 << 10}}
	slowTransport.Protocols.SetUnencryptedHTTP2(true)
	return &clients{history: h, gateways: gateways, http: &http.Client{Transport: transport}, slowHTTP: &http.Client{Transport: slowTransport}}
}

// generateKey gives consecutive keys the same name and amount, so that they differ only by caller.
func generateKey(n int64) (k key, amount int) {
	name := n / callerCount
	return key{fmt.Sprintf("acct_%d", n%callerCount), fmt.Sprintf("order-%d", name), [...]string{directPath, relayedPath, resolvedPath}[name%3]}, 100 + int(name%900)
}

// sendLoad starts keys until ctx ends. Each client starts at most one key per meanInterval, on average.
func (c *clients) sendLoad(ctx context.Context, seed uint64, meanInterval time.Duration) {
	var all sync.WaitGroup
	for client := range uint64(clientCount) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, client))
			for ctx.Err() == nil {
				next := time.After(time.Duration(random.Int64N(int64(2 * meanInterval))))
				n := c.keys.Add(1) - 1
				c.sendPayment(ctx, random, n)
				// Retry an older key, as a client does after a long backoff.
				k, amount := generateKey(n - random.Int64N(min(n+1, 2000)))
				c.record(c.send(k, amount, random.IntN(len(c.gateways)), requestTimeout))
				<-next
			}
		})
	}
	all.Wait()
}

func (c *clients) sendPayment(ctx context.Context, random *rand.Rand, n int64) {
	k, amount := generateKey(n)
	gateway := func() int { return random.IntN(len(c.gateways)) }
	var concurrent sync.WaitGroup
	defer concurrent.Wait()
	sendConcurrently := func(amount, gateway int) {
		concurrent.Go(func() { c.record(c.send(k, amount, gateway, requestTimeout)) })
	}
	switch percentile := random.IntN(100); {
	case percentile < 15: // a double submit
		sendConcurrently(amount, gateway())
		sendConcurrently(amount, gateway())
	case percentile < 18: // a concurrent request with another amount
		sendConcurrently(amount+1000, gateway())
	case percentile < 21: // a later request with another amount
		defer sendConcurrently(amount+1000, gateway())
	case percentile < 31: // a slow reader
		c.record(c.sendWithOptions(k, amount, gateway(), requestTimeout, sendOptions{readInterval: 20 * time.Millisecond}))
	case percentile < 36: // a disconnect, before or after the request has arrived
		c.record(c.send(k, amount, gateway(), time.Duration(random.Int64N(int64(15*time.Millisecond)))))
	}
	for try := range maxAttempts {
		a := c.send(k, amount, gateway(), requestTimeout)
		c.record(a)
		if a.isTerminal() || ctx.Err() != nil {
			return
		}
		time.Sleep(time.Duration(random.Int64N(int64(5 * time.Millisecond << try))))
	}
}

// retryAllKeys retries every key on one gateway until its result is final or ctx ends. A claim that the store lost
// causes a second execution here.
func (c *clients) retryAllKeys(ctx context.Context, gateway int) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range clientCount {
		all.Go(func() {
			for n := next.Add(1) - 1; n < c.keys.Load(); n = next.Add(1) - 1 {
				k, amount := generateKey(n)
				for {
					a := c.send(k, amount, gateway, time.Minute)
					a.Final = a.isTerminal() || ctx.Err() != nil
					c.record(a)
					if a.Final {
						break
					}
					time.Sleep(100 * time.Millisecond)
				}
			}
		})
	}
	all.Wait()
}

func (c *clients) record(a attempt) { appendEvent(c.history, &c.history.attempts, a) }

// sendOptions make a client a slow reader.
type sendOptions struct {
	// readInterval is the pause after each read of the response's body.
	readInterval time.Duration
	// resumed, if set, requests a stalled response. Nothing of it is read until the channel is closed.
	resumed <-chan struct{}
}

type slowReader struct {
	io.Reader
	interval time.Duration
}

func (r slowReader) Read(buffer []byte) (int, error) {
	defer time.Sleep(r.interval)
	return r.Reader.Read(buffer)
}

func (c *clients) send(k key, amount, gateway int, timeout time.Duration) attempt {
	return c.sendWithOptions(k, amount, gateway, timeout, sendOptions{})
}

func (c *clients) sendWithOptions(k key, amount, gateway int, timeout time.Duration, options sendOptions) attempt {
	a := attempt{ID: c.attempts.Add(1), Key: k, Amount: amount, Gateway: gateway, Start: c.history.now()}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	c.roundTrip(ctx, &a, options)
	a.End = c.history.now()
	return a
}

// roundTrip sets a.Response if a complete response arrives.
func (c *clients) roundTrip(ctx context.Context, a *attempt, options sendOptions) {
	body := fmt.Sprintf(`{"amount":%d,"currency":"usd"}`, a.Amount)
	if a.ID%2 == 0 {
		body = fmt.Sprintf(`{ "currency": "usd", "amount": %d }`, a.Amount)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.gateways[a.Gateway]+a.Key.Path, strings.NewReader(body))
	if err != nil {
		panic(err) // The test builds the URL.
	}
	request.GetBody = nil // Otherwise the transport could resend it without a history entry.
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", a.Key.Name)
	request.Header.Set(callerHeader, a.Key.Caller)
	request.Header.Set(attemptHeader, strconv.FormatInt(a.ID, 10))
	client := c.http
	if options != (sendOptions{}) {
		client = c.slowHTTP
	}
	if options.resumed != nil {
		request.Header.Set(stallHeader, "true")
	}
	response, err := client.Do(request)
	if err != nil {
		return
	}
	defer response.Body.Close()
	if options.resumed != nil && response.ContentLength < 0 {
		<-options.resumed
	}
	text, err := io.ReadAll(slowReader{response.Body, options.readInterval})
	if err != nil {
		return
	}
	a.Response = summarizeResponse(response.StatusCode, response.Header.Get("Location"), text)
	a.Replayed = response.Header.Get("Idempotent-Replayed") == "true"
	if response.Header.Get("Content-Type") == "application/problem+json" {
		var problem struct{ Error string }
		if json.Unmarshal(text, &problem) != nil || problem.Error == "" {
			problem.Error = "unreadable"
		}
		a.Problem = problem.Error
	}
}
