package filter

import (
	"net/http"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// attempt is a request's trip to the upstream. An observed request is forwarded before it has a
// claim, so the claim and the result can arrive in either order.
type attempt struct {
	transport transport
	state     attemptState
	claim     *store.Claim
	// result is what the record should say. It is NoAttempt until that is known.
	result   AttemptResult
	recorder recorder
	relay    relayState
	grpc     grpcResponse
}

// transport is how the request was sent.
type transport uint8

const (
	notSent transport = iota
	// forwarded means that the host was told to let Envoy forward the request.
	forwarded
	relayed
)

// attemptState is how far an attempt's result has reached the store.
type attemptState uint8

const (
	// attemptOpen lacks its claim or its result.
	attemptOpen attemptState = iota
	attemptWriting
	// attemptWritten has had its first write attempt, successful or not.
	attemptWritten
)

// canReachRelay reports whether the relay leads to the request's upstream.
func (x *Exchange) canReachRelay() bool {
	config := &x.gate.config
	return config.Relay != nil && (config.RelayCluster == "" || config.RelayCluster == x.request.head.Cluster)
}

func (x *Exchange) usesRelay() bool { return x.route.Relay && !x.isObserved() && x.canReachRelay() }

// startAttempt sends a request whose key has been claimed.
func (x *Exchange) startAttempt(claim *store.Claim) {
	n := &x.inspection
	x.attempt.claim = claim
	if x.isCanceled() {
		x.writeResult()
		return
	}
	x.report.Outcome = Miss
	fingerprint := n.intent.Fingerprint
	if n.record != nil && n.record.State == store.Unknown {
		// The upstream saw the first attempt under the record's fingerprint.
		fingerprint = n.record.Fingerprint
	} else {
		x.markRequest()
	}
	if x.isObserved() {
		if x.attempt.transport == forwarded {
			x.releaseRequestBody()
		}
		x.writeResult()
		return
	}
	x.headerEdits = [...]httpmsg.Field{
		{Name: httpmsg.HeaderFingerprint, Value: fingerprint.String()},
		{Name: httpmsg.HeaderRecord, Value: n.caller.identity.ID.String()},
		{Name: httpmsg.HeaderMaxRetries, Value: "0"},
		{Name: httpmsg.HeaderPerTryTimeout, Value: "0"},
	}
	if x.usesRelay() {
		// A relay listener sets the router's headers itself, since its connection manager would remove them.
		x.startRelay(x.headerEdits[:2])
		return
	}
	x.queueStep(Step{Action: Continue, Remove: x.request.findForgedHeaders(), Set: x.headerEdits[:], Watch: true, Claimed: true})
}

// setAttemptResult sets attempt.result if it is NoAttempt, and then writes it to the store.
func (x *Exchange) setAttemptResult(result AttemptResult) {
	if x.attempt.result == NoAttempt {
		x.attempt.result = result
	}
	x.writeResult()
}

// writeResult ends the claim, once there is both a claim and a result.
func (x *Exchange) writeResult() {
	a := &x.attempt
	if a.claim == nil || a.result == NoAttempt || a.state != attemptOpen {
		return
	}
	a.state, x.report.Result = attemptWriting, a.result
	switch response := a.recorder.response; a.result {
	case ResultStored:
		response.Headers = selectReplayableHeaders(response.Headers, x.route.ReplayCookies)
		response.Trailers = removeOutcomeField(response.Trailers)
		a.claim.Finish(&response)
	case ResultNotStored:
		a.claim.FinishLost(response.Status)
	case ResultReleased:
		a.claim.Release()
	default:
		a.claim.Abandon()
	}
	x.tasks.count++
	if a.transport == forwarded {
		// The reservation now covers the encrypted record.
		a.recorder.response.Body = nil
	}
}

// onFirstWriteAttempt lets the client have the end of its response, whether or not the write succeeded.
func (x *Exchange) onFirstWriteAttempt() {
	x.attempt.state = attemptWritten
	switch {
	case x.aborted:
	case x.attempt.transport == relayed:
		x.deliverRelayedResponse()
	case x.phase == phaseSaving:
		step := x.newSavedStep()
		if x.attempt.result == ResultReleased {
			step.Set = httpmsg.Headers{newRefusedHeader(x.request.head.Headers)}
		}
		x.queueStep(step)
	}
}

// finalizeInterruptedAttempt sets the result from how far the attempt got, when the host will pass no more events.
func (x *Exchange) finalizeInterruptedAttempt() {
	switch a := &x.attempt; a.transport {
	case notSent:
		x.setAttemptResult(ResultReleased)
	case forwarded:
		x.tasks.cancel(&x.tasks.responseMemory)
		x.setAttemptResult(a.classifyTruncated(a.recorder.interruptedResult()))
	case relayed:
		x.detachRelay()
	}
}

// recordHead passes a response's headers to the recorder.
func (x *Exchange) recordHead(head *ResponseHead) {
	r, config := &x.attempt.recorder, &x.gate.config
	pool, hostBufferLimit := &config.Budget.Responses, 0
	if x.isObserved() {
		pool = &config.Budget.Observed
	}
	if x.attempt.transport == relayed {
		hostBufferLimit = x.request.head.BufferLimit
	}
	r.memory.Init(pool, x.request.budgetCaller, &x.gate.reservedBytes)
	r.start(head, x.request.head.Method == http.MethodHead, x.route.MaxResponseBytes, hostBufferLimit)
	x.startGRPCResponse(head)
	if result := applyDeclaredResult(head, classifyResponse(head, x.route, x.isRefusedByInnerFilter(head.Headers))); result != ResultStored {
		r.stopRecording(result)
	}
}

// isRefusedByInnerFilter reports whether a filter closer to the upstream has rejected this request.
func (x *Exchange) isRefusedByInnerFilter(fields httpmsg.Headers) bool {
	id, count := fields.Find(httpmsg.HeaderRefused)
	return count > 0 && (x.isObserved() || id == x.inspection.caller.identity.ID.String())
}

// reserveResponseMemory reports whether the recorder may receive more. If not, onGranted runs when it may.
func (x *Exchange) reserveResponseMemory(onGranted func(*Exchange)) bool {
	r := &x.attempt.recorder
	if x.tasks.responseMemory != nil {
		return false
	}
	if r.reserve() {
		return true
	}
	x.waitForMemory(&x.tasks.responseMemory, &r.memory, r.maxShortfall(), func(x *Exchange) {
		x.tasks.responseMemory = nil
		onGranted(x)
	})
	return false
}
