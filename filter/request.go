package filter

import (
	"cmp"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

const (
	// exchangeOverhead covers an exchange, its claim, its record's fixed parts and a small response.
	exchangeOverhead = 6<<10 + smallResponseSize
	// expectContinueTimeout is longer than the one second for which most clients wait for 100 Continue.
	expectContinueTimeout = 2 * time.Second
)

// request is what has arrived of the client's request. It does not change once it is complete.
type request struct {
	head     RequestHead
	body     budget.Buffer
	trailers httpmsg.Headers
	// length is the Content-Length, or httpmsg.UnknownLength.
	length   int
	complete bool
	// awaitsHost is set from the step that forwards a held body until TakeRequestBody.
	awaitsHost bool
	protocol   Protocol
	// hostBufferSize is what ReserveHostBuffer has reserved.
	hostBufferSize int
	budgetCaller   budget.Caller
}

func (r *request) canonRequest(route *policy.Route) canon.Request {
	head := &r.head
	return canon.Request{
		Method: head.Method, Target: head.Target, Path: route.CleanPath(head.Target),
		Headers: head.Headers, Body: r.body.Bytes(), Limit: route.MaxRequestBytes,
	}
}

// isUpgrade reports whether the request has no end until its response has begun.
func (r *request) isUpgrade() bool {
	return r.head.Method == http.MethodConnect || r.head.Headers.Get("upgrade") != ""
}

// ownHeaders are the request headers that an upstream must be able to trust.
var ownHeaders = []string{
	httpmsg.HeaderFingerprint, httpmsg.HeaderRecord, httpmsg.HeaderBypassed, httpmsg.HeaderRefused, httpmsg.HeaderLocalReply, httpmsg.HeaderOutcome,
}

func (r *request) findForgedHeaders() (names []string) {
	for _, field := range r.head.Headers {
		if slices.Contains(ownHeaders, field.Name) && !slices.Contains(names, field.Name) {
			names = append(names, field.Name)
		}
	}
	return names
}

// RequestHeaders is the first event.
func (x *Exchange) RequestHeaders(head RequestHead, end bool) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	config, r, c := &x.gate.config, &x.request, &x.inspection.caller
	r.head, r.length, r.protocol = head, head.Headers.ContentLength(), DetectProtocol(head.Headers)
	if x.route.EnforcePercent == 0 {
		x.report.Mode = policy.Observe
	}
	x.report.Trace = config.Observer.Begin(head.Headers, head.Parent)

	c.readHead(x.route, &r.head)
	if !needsBodyToIdentify(x.route) {
		c.identify(config.Namespace, x.route, &r.head)
	}
	x.reportCaller(!hasSource(x.route.Scope, policy.BodySource))
	if p := x.admitRequest(end); p != nil {
		x.rejectIncomplete(p)
		return x.currentStep()
	}
	isHeld := !x.isObserved() && !c.unkeyed
	if !isHeld {
		x.forwardWithoutClaim(true)
	}
	switch {
	case end:
		x.completeRequest()
	case isHeld && strings.EqualFold(head.Headers.Get("expect"), "100-continue"):
		// Envoy leaves this header only if it expects the upstream to send 100 Continue.
		x.startTimer(expectContinueTimeout, (*Exchange).onExpectContinueTimeout)
	}
	return x.currentStep()
}

// admitRequest reserves the exchange's memory, or returns why the request's body need not be read.
func (x *Exchange) admitRequest(end bool) *problem {
	r, c := &x.request, &x.inspection.caller
	switch protocolProblem := cmp.Or(x.checkProtocol(), x.checkGRPCBody(end)); {
	case c.problem != nil && x.resolveEnforcement():
		return c.problem
	case protocolProblem != nil:
		return protocolProblem
	case r.isUpgrade():
		return upgradeNotSupported.withDetail("this request asks for a protocol upgrade, such as WebSocket, which cannot be recorded or replayed; send it without a key")
	case !end && r.length > x.route.MaxRequestBytes:
		return newTooLargeProblem(x.route)
	}
	pool := &x.gate.config.Budget.Requests
	if x.isObserved() || c.unkeyed {
		pool = &x.gate.config.Budget.Observed
	}
	r.budgetCaller = c.budgetCaller(x.gate.config.Namespace, x.route)
	x.memory.Init(pool, r.budgetCaller, &x.gate.reservedBytes)
	return newMemoryProblem(x.memory.Grow(exchangeOverhead + r.head.Headers.Size() + len(r.head.Target)))
}

func (x *Exchange) onExpectContinueTimeout() {
	if x.tasks.timer != nil && !x.request.complete && x.phase == phaseReadingRequest {
		x.rejectIncomplete(expectationFailed.withDetail("the body is needed before the service is contacted, so no 100 Continue is sent; " +
			"send this request again without the Expect header"))
	}
}

// RequestBody passes a chunk of the body, which is copied.
func (x *Exchange) RequestBody(chunk []byte, end bool) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	r := &x.request
	if r.complete || x.phase == phaseClosed {
		return x.currentRequestStep()
	}
	x.tasks.cancel(&x.tasks.timer)
	if len(r.body.Bytes())+len(chunk) > x.route.MaxRequestBytes {
		x.rejectIncomplete(newTooLargeProblem(x.route))
	} else if err := r.body.Append(chunk, r.length, x.route.MaxRequestBytes, &x.memory); err != nil {
		x.rejectIncomplete(newMemoryProblem(err))
	} else if p := x.checkGRPCBody(end); p != nil {
		x.rejectIncomplete(p)
	} else if end {
		x.completeRequest()
	}
	return x.currentRequestStep()
}

// RequestTrailers ends the request.
func (x *Exchange) RequestTrailers(trailers httpmsg.Headers) (step Step) {
	x.mu.Lock()
	defer x.endEvent(&step)
	if !x.request.complete && x.phase != phaseClosed {
		x.request.trailers = trailers
		x.completeRequest()
	}
	return x.currentRequestStep()
}

// TakeRequestBody calls consume with the body that was held, and then frees it. A host calls it
// when a step lets that request continue, and so need not keep a copy of its own.
func (x *Exchange) TakeRequestBody(consume func(body []byte)) {
	x.mu.Lock()
	defer x.mu.Unlock()
	consume(x.request.body.Bytes())
	wasHeld := x.request.awaitsHost
	// A request that became observed while it was held may still be compared with a record.
	if x.request.awaitsHost = false; wasHeld && !x.isObserved() {
		x.releaseRequestBody()
	}
}

// currentRequestStep keeps a held response from holding the rest of a forwarded request.
func (x *Exchange) currentRequestStep() Step {
	if x.attempt.transport == forwarded {
		return Step{Action: Continue, Watch: x.phase != phasePassthrough && x.phase != phaseClosed}
	}
	return x.currentStep()
}

func (x *Exchange) completeRequest() {
	x.request.complete = true
	x.tasks.cancel(&x.tasks.timer)
	if x.phase == phaseReadingRequest {
		x.phase.advance(eventRequestComplete)
	}
	inspect := func(x *Exchange) { x.inspection.inspect(x.gate, x.route, &x.request) }
	x.compute(canon.Cheap(x.request.canonRequest(x.route)), inspect, (*Exchange).onInspected)
}

// rejectIncomplete stops processing a request that has not been inspected. An unkeyed one is forwarded.
func (x *Exchange) rejectIncomplete(p *problem) {
	x.request.complete = true
	switch c := &x.inspection.caller; {
	case c.problem != nil:
		x.rejectRequest(c.problem)
	case c.unkeyed:
		x.report.Outcome = Unkeyed
		x.forwardWithoutClaim(false)
	default:
		x.rejectRequest(p)
	}
}

// rejectRequest responds to a request that has not been sent. An observed one is only reported, and continues.
func (x *Exchange) rejectRequest(p *problem) {
	x.report.Outcome, x.report.Error = p.outcome, p.name
	if !x.resolveEnforcement() {
		x.forwardWithoutClaim(false)
		return
	}
	x.releaseRequestBody()
	response := p.newResponse(&x.inspection.caller, x.request.protocol)
	response.Headers = append(response.Headers, newRefusedHeader(x.request.head.Headers))
	x.respond(response)
}

// forwardWithoutClaim lets the request continue, if it is held. watch says whether its events are still needed.
func (x *Exchange) forwardWithoutClaim(watch bool) {
	if x.attempt.transport == notSent {
		step := Step{Action: Continue, Watch: watch}
		if !x.isObserved() {
			step.Remove = x.request.findForgedHeaders()
		}
		x.queueStep(step)
	} else if !watch {
		x.releaseRequestBody()
		x.phase.advance(eventPassThrough)
	}
}

// releaseRequestBody frees the body, unless the host may still take it. finishIfIdle then frees it.
func (x *Exchange) releaseRequestBody() {
	if !x.request.awaitsHost || x.phase == phaseClosed {
		x.request.body.Release(&x.memory)
	}
}

// reportCaller copies what is known of the caller to the report, and applies enforcePercent to the record's id.
func (x *Exchange) reportCaller(isScopeRead bool) {
	c := &x.inspection.caller
	// Only a span shows these hashes.
	if x.report.Trace.Span.IsValid() || x.request.head.Parent.TraceID != "" {
		x.hashKey()
		if isScopeRead && c.scopeProblem == nil && x.report.ScopeHash == (store.Hash{}) {
			x.report.ScopeHash = x.gate.config.Store.Secret().HashScope(c.scope)
		}
	}
	x.report.References = c.hashReferences(x.route, x.gate.config.Store.Secret())
	if c.isIdentified() {
		x.report.RecordID = c.identity.ID
		if binary.BigEndian.Uint64(c.identity.ID[:])%100 >= uint64(x.route.EnforcePercent) {
			x.report.Mode = policy.Observe
		}
	}
}

// hashKey returns the keyed hash of the request's key, or zero if it has none.
func (x *Exchange) hashKey() store.Hash {
	if key := x.inspection.caller.key; key != "" && x.report.KeyHash == (store.Hash{}) {
		x.report.KeyHash = x.gate.config.Store.Secret().HashKey(key)
	}
	return x.report.KeyHash
}

// resolveEnforcement reports whether a request that is about to be rejected is enforced. One without
// a record id is in no percentile, so it is only observed until the whole route is enforced.
func (x *Exchange) resolveEnforcement() bool {
	if !x.inspection.caller.isIdentified() && x.route.EnforcePercent < 100 {
		x.report.Mode = policy.Observe
	}
	return !x.isObserved()
}
