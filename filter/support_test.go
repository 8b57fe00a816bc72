package filter_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/memory"
)

const hostBufferLimit = 64 << 10

const payment = `{"amount":1200,"currency":"usd"}`

// largePayment is too large to be fingerprinted inline.
var largePayment = payment + strings.Repeat(" ", 20<<10)

var created = httpmsg.Response{Status: 201, Headers: httpmsg.Headers{{Name: "location", Value: "/pay/1"}}, Body: []byte(`{"id":1}`)}

// testingT is a testing.TB or a rapid.T.
type testingT interface {
	Helper()
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// fixture is a gate with test doubles for its dependencies. The backend is the real memory://.
type fixture struct {
	*filter.Gate
	t           testingT
	recordStore *store.Store
	budget      *budget.Budget
	relays      bool
	// relayed, if set, receives each relayed attempt, and the test delivers its response.
	relayed chan *relayCall
	// hook, if set, is called with the name of each dependency call.
	hook           atomic.Pointer[func(point string)]
	executionCount atomic.Int64

	mu      sync.Mutex
	reports []filter.Report
	log     bytes.Buffer
}

type fixtureOptions struct {
	// route has additional route settings, in YAML flow style.
	route string
	// policy, if set, is the whole policy.
	policy  string
	backend store.Backend
	relay   bool
	cache   bool
	memory  int64
}

func newBackend(t testingT) store.Backend {
	backend := memory.Open(memory.DefaultSize, time.Minute, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { backend.Close() })
	return backend
}

func parseRoute(settings string) (*policy.Set, error) {
	return policy.Parse("policy", []byte("{apiVersion: idemgate/v1, name: payments, routes: {pay: {match: /pay, scope: shared, "+settings+"}}}\n"))
}

func newFixture(t testingT, opts fixtureOptions) *fixture {
	t.Helper()
	policies, err := parseRoute(opts.route)
	if opts.policy != "" {
		policies, err = policy.Parse("policy", []byte(opts.policy))
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
	if opts.backend == nil {
		opts.backend = newBackend(t)
	}
	if opts.memory == 0 {
		opts.memory = 256 << 20
	}
	fx := &fixture{t: t, relays: opts.relay, budget: budget.New(opts.memory, clock.System{})}
	log := slog.New(slog.NewTextHandler(fx, nil))
	options := store.Options{Clock: clock.System{}, Log: log, OnCall: func(step string, _ time.Duration, _ error) { fx.callHook("OnCall " + step) }}
	if opts.cache {
		options.CacheSize, options.CacheMaxAge = 1<<20, time.Hour
	}
	if fx.recordStore, err = store.New(hookedBackend{opts.backend, fx}, options); err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { fx.recordStore.Close() })
	config := filter.Config{
		Namespace: "edge", Store: fx.recordStore, StoreTimeout: time.Minute, Budget: fx.budget,
		Observer: fx, Clock: clock.System{}, Log: log,
		Policies: func() *policy.Set {
			fx.callHook("Policies")
			return policies
		},
	}
	if opts.relay {
		config.Relay = fx
	}
	fx.Gate = filter.NewGate(config)
	return fx
}

func (fx *fixture) callHook(point string) {
	if hook := fx.hook.Load(); hook != nil {
		(*hook)(point)
	}
}

func (fx *fixture) Write(line []byte) (int, error) {
	fx.mu.Lock()
	defer fx.mu.Unlock()
	return fx.log.Write(line)
}

func (fx *fixture) readLog() string {
	fx.mu.Lock()
	defer fx.mu.Unlock()
	return fx.log.String()
}

func (fx *fixture) Begin(httpmsg.Headers, filter.Parent) filter.Trace {
	fx.callHook("Begin")
	return filter.Trace{}
}

func (fx *fixture) Inject(_ filter.Trace, _ filter.Parent, headers httpmsg.Headers) httpmsg.Headers {
	fx.callHook("Inject")
	return headers
}

func (fx *fixture) End(report *filter.Report) {
	fx.mu.Lock()
	fx.reports = append(fx.reports, *report)
	fx.mu.Unlock()
	fx.callHook("End")
}

func (fx *fixture) Send(request *filter.RelayRequest, listener filter.RelayListener) filter.RelayCall {
	fx.executionCount.Add(1)
	fx.callHook("Send")
	call := &relayCall{request: request, listener: listener, resumed: make(chan struct{}, 1), canceled: make(chan struct{})}
	if fx.relayed != nil {
		fx.relayed <- call
	} else {
		go call.respond(created)
	}
	return call
}

type relayCall struct {
	request           *filter.RelayRequest
	listener          filter.RelayListener
	resumed, canceled chan struct{}
	cancelOnce        sync.Once
}

func (c *relayCall) Resume() { c.resumed <- struct{}{} }
func (c *relayCall) Cancel() { c.cancelOnce.Do(func() { close(c.canceled) }) }

// respond delivers response in parts, and follows pauses and a cancellation.
func (c *relayCall) respond(response httpmsg.Response) {
	part, unsent := filter.RelayPart{Status: response.Status, Headers: response.Headers}, response.Body
	for ; ; part = (filter.RelayPart{}) {
		size := min(len(unsent), 4<<10)
		part.Data, unsent, part.End = unsent[:size], unsent[size:], size == len(unsent)
		if wantsMore := c.listener.OnResponse(&part); part.End {
			return
		} else if wantsMore {
			continue
		}
		select {
		case <-c.resumed:
		case <-c.canceled:
			c.listener.OnFailure(filter.RelayTruncated, errors.New("canceled"))
			return
		}
	}
}

type hookedBackend struct {
	store.Backend
	fixture *fixture
}

func (b hookedBackend) Submit(op *store.Op) error {
	if op.Old == nil {
		b.fixture.callHook("Submit first")
	} else {
		b.fixture.callHook("Submit later")
	}
	return b.Backend.Submit(op)
}

// Close does nothing, because other fixtures share the backend.
func (hookedBackend) Close() error { return nil }

// slowBackend delays each op by one second.
type slowBackend struct{ store.Backend }

func (b slowBackend) Submit(op *store.Op) error {
	time.AfterFunc(time.Second, func() {
		if err := b.Backend.Submit(op); err != nil {
			op.Err = err
			op.Done(op)
		}
	})
	return nil
}

// waitUntilIdle advances the synctest clock until background work has ended, checks for leaks, and returns the reports.
func (fx *fixture) waitUntilIdle() []filter.Report {
	fx.t.Helper()
	time.Sleep(5 * time.Second)
	synctest.Wait()
	return fx.expectIdle()
}

func (fx *fixture) expectIdle() []filter.Report {
	fx.t.Helper()
	if fx.OpenExchanges() != 0 || fx.MemoryInUse() != 0 {
		fx.t.Errorf("%d exchanges and %d bytes leaked", fx.OpenExchanges(), fx.MemoryInUse())
	}
	fx.mu.Lock()
	defer fx.mu.Unlock()
	return slices.Clone(fx.reports)
}

func identifyKey(key string) store.Identity { return store.Identify("edge", "payments", nil, key) }

// stream is a host for one exchange.
type stream struct {
	*filter.Exchange
	fixture           *fixture
	wakeups           chan struct{}
	authority, target string
}

func (fx *fixture) openStream() *stream { return fx.openStreamTo("api.example.com", "/pay") }

func (fx *fixture) openStreamTo(authority, target string) *stream {
	h := &stream{fixture: fx, wakeups: make(chan struct{}, 1), authority: authority, target: target}
	h.Exchange = fx.Open(fx.Match("POST", authority, target), h)
	return h
}

func (h *stream) Wake() {
	select {
	case h.wakeups <- struct{}{}:
	default:
	}
	h.fixture.callHook("Wake")
}

// waitForStep returns the first step that is neither Pending nor Idle.
func (h *stream) waitForStep(step filter.Step) filter.Step {
	for step.Action == filter.Pending || step.Action == filter.Idle {
		<-h.wakeups
		step = h.Resume()
	}
	return step
}

// sendHeaders delivers the headers of a JSON request. An empty key is omitted.
func (h *stream) sendHeaders(key string, extraHeaders ...httpmsg.Field) filter.Step {
	headers := append(httpmsg.Headers{{Name: "content-type", Value: "application/json"}}, extraHeaders...)
	if key != "" {
		headers = append(headers, httpmsg.Field{Name: "idempotency-key", Value: key})
	}
	return h.RequestHeaders(filter.RequestHead{Method: "POST", Authority: h.authority, Target: h.target, Headers: headers, BufferLimit: hostBufferLimit}, false)
}

// sendRequest delivers a complete request, and returns its last step without waiting.
func (h *stream) sendRequest(key, body string, extraHeaders ...httpmsg.Field) filter.Step {
	if step := h.sendHeaders(key, extraHeaders...); step.Action == filter.Reply {
		return step
	}
	return h.RequestBody([]byte(body), true)
}

// sendResponse delivers a complete upstream response, and returns its last step without waiting.
func (h *stream) sendResponse(response httpmsg.Response) filter.Step {
	h.fixture.executionCount.Add(1)
	h.ResponseHeaders(filter.ResponseHead{Status: response.Status, Headers: response.Headers, Attempts: 1}, false)
	return h.ResponseBody(response.Body, true)
}

// clientResponse is the response that a client receives.
type clientResponse struct {
	httpmsg.Response
	// Kind is "first", "replay" or an error code.
	Kind     string `json:"error"`
	Changed  []string
	WasReset bool
}

func (h *stream) finishExchange(step filter.Step, response httpmsg.Response) clientResponse {
	defer h.Close()
	if step = h.waitForStep(step); step.Action == filter.Continue {
		h.waitForStep(h.sendResponse(response))
		return clientResponse{Response: response, Kind: "first"}
	}
	got := clientResponse{Kind: "first"}
	switch {
	case !step.Response.Verbatim:
		if err := json.Unmarshal(step.Response.Body, &got); err != nil {
			h.fixture.t.Errorf("%v", err)
		}
	case step.Response.Headers.Get(httpmsg.HeaderReplayed) == "true":
		got.Kind = "replay"
	}
	if got.Response = step.Response.Response; step.Response.Streamed {
		h.readBody(&got)
	}
	return got
}

// readBody reads a streamed response until its end or its reset.
func (h *stream) readBody(got *clientResponse) {
	for {
		part := h.ReadResponseBody()
		got.Body, got.Trailers, got.WasReset = append(got.Body, part.Data...), part.Trailers, part.Reset
		if part.End || part.Reset {
			return
		}
		if len(part.Data) == 0 {
			<-h.wakeups
		}
	}
}

// runExchange runs a complete exchange, in which the upstream responds with created.
func (fx *fixture) runExchange(key, body string, extraHeaders ...httpmsg.Field) clientResponse {
	h := fx.openStream()
	return h.finishExchange(h.sendRequest(key, body, extraHeaders...), created)
}

// runFirstAttempt runs a first attempt, in which the upstream responds with response.
func (fx *fixture) runFirstAttempt(key string, response httpmsg.Response, extraHeaders ...httpmsg.Field) {
	fx.t.Helper()
	h := fx.openStream()
	if got := h.finishExchange(h.sendRequest(key, payment, extraHeaders...), response); got.Kind != "first" {
		fx.t.Fatalf("the first attempt got %s", got.Kind)
	}
}

func (fx *fixture) expectResult(key, body, expected string) clientResponse {
	fx.t.Helper()
	got := fx.runExchange(key, body)
	if got.Kind != expected {
		fx.t.Errorf("got %s, expected %s: %s", got.Kind, expected, got.Body)
	}
	return got
}

// runWithFakeClock runs a subtest in a synctest bubble.
func runWithFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
