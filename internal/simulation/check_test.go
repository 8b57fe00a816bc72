package simulation

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// classifyForwarding returns the reason why step forwards c, and checks that it is valid.
func (sim *simulator) classifyForwarding(c *call, step filter.Step) forwardingKind {
	switch {
	case step.Claimed:
		sim.tracef("forwarded with a claim")
		sim.checkMode(c, true)
		return claimed
	case step.Set.Get(httpmsg.HeaderBypassed) != "":
		sim.assertf(sim.rules.failOpen && c.failed, atMostOnce, "%s bypassed the store without a store failure under failurePolicy: Ignore", c)
		sim.assertf(c.found == 0 || c.hasSeen[0], atMostOnce, "%s bypassed the store after reading a record for its key", c)
		return unguarded
	case c.defect == keyless && !c.policy.observe:
		return unguarded
	}
	sim.countEvent("observed")
	sim.checkMode(c, false)
	sim.assertf(step.Set == nil && step.Remove == nil, observeIsPassive, "the headers of %s were edited", c)
	return observed
}

// checkMode checks that enforced agrees with c's policy and with earlier requests with the same key.
func (sim *simulator) checkMode(c *call, enforced bool) {
	switch k := c.key; {
	case c.policy.observe || c.policy.percent == 0:
		sim.assertf(!enforced, observeIsPassive, "%s was enforced", c)
	case c.policy.percent == 100:
		sim.assertf(enforced, atMostOnce, "%s was forwarded without a claim", c)
	case c.defect != noDefect || sim.faultRates.lowMemory:
		// The request may have no record ID, from which enforcePercent is decided.
	case k.enforcedAtHalf == nil:
		k.enforcedAtHalf = &enforced
	default:
		sim.assertf(*k.enforcedAtHalf == enforced, atMostOnce, "retries of %s disagree on enforcePercent", k)
	}
}

func (sim *simulator) checkForwarded(c *call, headers httpmsg.Headers) {
	if c.forwarding == observed || c.policy.percent < 100 && c.forwarding == unguarded {
		return
	}
	sim.assertf(!slices.Contains(headers, httpmsg.Field{Name: httpmsg.HeaderFingerprint, Value: "forged"}), hostContract, "a client's own fingerprint was forwarded")
	if c.forwarding == claimed {
		sim.assertf(c.defect == noDefect, validRejection, "%s was sent despite %s", c, c.defect)
		sim.assertf(c.record != nil, atMostOnce, "%s was sent before its claim was stored", c)
	}
}

// checkLocalResponse checks a response that did not come through Envoy's router.
func (sim *simulator) checkLocalResponse(c *call, response *filter.LocalResponse) {
	var problem struct{ Error string }
	if !response.Verbatim {
		sim.assertf(json.Unmarshal(response.Body, &problem) == nil, hostContract, "an error is not JSON")
		sim.assertf(!bytes.Contains(response.Body, []byte(secret)), noPlaintext, "an error contains the secret")
		sim.countEvent(problem.Error)
	}
	c.replayed, c.errorCode = response.Headers.Get(httpmsg.HeaderReplayed) == "true", problem.Error
	switch {
	case c.forwarding == claimed:
		sim.checkRelayed(c, response)
	case c.hasLookupOutcome("store"):
		sim.checkLookupResponse(c, response)
	case c.replayed:
		sim.checkReplay(c, &response.Response)
	default:
		sim.assertf(response.Headers.Get(httpmsg.HeaderRefused) == "-", hostContract, "a rejection lacks Idemgate-Refused")
		sim.checkRejection(c)
	}
}

func (sim *simulator) checkRelayed(c *call, response *filter.LocalResponse) {
	if c.errorCode == "UpstreamTimeout" && c.outlastedTimeout {
		sim.countEvent("an attempt continued after its 504")
		sim.assertf(response.Headers.Get(httpmsg.HeaderRefused) == "", validRejection, "%s is still running, but its response has Idemgate-Refused", c)
		return
	}
	sim.assertf(c.saveTried, saveBeforeResponse, "%s received its complete response before a save was attempted", c)
	sim.assertf(!c.replayed, firstResponse, "a first response is marked as a replay")
	sim.assertf(response.Headers.Get(httpmsg.HeaderRefused) == "" || c.attempt.executionCount == 0, validRejection, "%s was executed, but its response has Idemgate-Refused", c)
	if response.Verbatim {
		sim.assertf(c.attempt.upstreamResult != responseTruncated && equalResponses(&response.Response, &c.attempt.response), correctResponse, "%s did not get its own response", c)
		sim.assertf(response.Headers.Get("set-cookie") == secret, correctResponse, "the first response to %s lacks its cookie", c)
	} else {
		sim.assertf(c.attempt.localReplyDetails != "" || c.attempt.upstreamResult == responseTruncated, firstResponse, "%s got %s for a complete response", c, c.errorCode)
	}
}

// checkLookupResponse checks the response to the request whose own lookup found an execution.
func (sim *simulator) checkLookupResponse(c *call, response *filter.LocalResponse) {
	if c.hasTruncatedLookup() {
		sim.assertf(c.errorCode == "ResponseCut", firstResponse, "%s got a truncated lookup response", c)
		return
	}
	sim.assertf(c.replayed && c.lookupRecord.matchesRequest(c) && equalResponses(&response.Response, &c.lookup.response), correctResponse, "%s did not get the resolver's response", c)
	sim.assertf(response.Headers.Get("set-cookie") == "" && response.Headers.Get(httpmsg.HeaderOutcome) == "", correctResponse, "%s got the resolver's cookie or outcome header", c)
}

func equalResponses(a, b *httpmsg.Response) bool {
	return a.Status == b.Status && a.Headers.Get("location") == b.Headers.Get("location") &&
		bytes.Equal(a.Body, b.Body) && slices.Equal(a.Trailers, b.Trailers)
}

// negotiateResponse returns the form of a stored response that c accepts.
func (c *call) negotiateResponse(stored *httpmsg.Response) *httpmsg.Response {
	negotiated := *stored
	for _, body := range gzipBodies {
		if !c.acceptsGzip && bytes.Equal(stored.Body, body.encoded) {
			negotiated.Body = body.decoded
		}
	}
	return &negotiated
}

// mayHaveRead reports whether c may have read a record of its key that satisfies predicate.
func (c *call) mayHaveRead(predicate func(*record) bool) bool {
	return slices.ContainsFunc(c.key.records, func(r *record) bool { return r.isVisibleTo(c) && predicate(r) })
}

func (sim *simulator) checkReplay(c *call, got *httpmsg.Response) {
	sim.tracef("replayed: %d %s", got.Status, got.Headers.Get("location"))
	if got.Headers.Get("content-encoding") == "" && bytes.Equal(got.Body, gzipBodies[1].decoded) {
		sim.countEvent("a decoded replay was streamed")
	}
	if c.found == 0 {
		sim.countEvent("replayed from the LRU")
	}
	sim.assertf(c.defect == noDefect && c.mayHaveRead(func(r *record) bool { return r.matchesRequest(c) }), correctResponse, "%s is not a retry, but got a replay", c)
	sim.assertf(c.mayHaveRead(func(r *record) bool {
		return r.matchesRequest(c) && r.response != nil && equalResponses(got, c.negotiateResponse(r.response)) && (r.resolved || r.holder.attempt.upstreamResult == responded)
	}), firstResponse, "%s got a replay that is not its record's first response", c)
	sim.assertf(got.Headers.Get("set-cookie") == "", correctResponse, "a cookie was replayed")
	if c.mayHaveRead(func(r *record) bool { return r.first.policy.fingerprint != c.policy.fingerprint }) {
		sim.countEvent("replayed under another map")
	}
}

func (sim *simulator) checkRejection(c *call) {
	retry := func(r *record) bool { return r.matchesRequest(c) }
	var isValid bool
	switch c.errorCode {
	case "FingerprintMismatch":
		sim.assertf(c.mayHaveRead(func(r *record) bool { return r.first.credential == c.credential && !r.matchesRequest(c) }), noFalseMismatch, "%s was rejected", c)
		return
	case "CallerChanged":
		isValid = c.mayHaveRead(func(r *record) bool { return r.first.credential != c.credential })
	case "RequestInProgress":
		mayTakeOver := sim.rules.retryUnknown || sim.rules.hasResolver()
		waited := sim.now-c.startTime >= sim.rules.wait || c.failed || mayTakeOver
		isValid = waited && !c.isFinalRetry && c.mayHaveRead(retry) && (c.hasSeen[store.Running] || c.found == store.Unknown && mayTakeOver || c.failed)
	case "OutcomeUnknown":
		isValid = c.mayHaveRead(retry) && c.hasSeen[store.Unknown] && !sim.rules.retryUnknown
		sim.assertf(!c.isFinalRetry || !sim.rules.hasResolver() || !c.replica.relay, resolverSettles, "%s got OutcomeUnknown after all faults had ended", c)
	case "ResponseNotStored":
		isValid = c.mayHaveRead(func(r *record) bool {
			if r.resolved {
				return r.matchesRequest(c) && r.lacksResponse
			}
			return r.matchesRequest(c) && r.finished && (r.holder.expectedState != responseStored || r.holder.forwarding == observed && sim.faultRates.lowMemory)
		})
	case "StoreUnavailable":
		isPastSendDeadline := sim.rules.hasResolver() && c.record != nil && c.wasPaused()
		isValid = c.failed || isPastSendDeadline
	case "Overloaded":
		isValid = c.failed || sim.faultRates.lowMemory
	case "TooManyRequests":
		isValid = sim.faultRates.lowMemory
	default:
		isValid = c.errorCode == string(c.defect)
	}
	sim.assertf(isValid, validRejection, "%s got %s", c, c.errorCode)
}

// checkFinalState checks that a record's final state matches the result of its last attempt.
func (sim *simulator) checkFinalState(current *value) {
	r := current.record
	c := r.holder
	if c.replica.crashed || r.resolved || r.lookupHolder != nil || c.key.lost {
		return
	}
	expectedState := c.expectedState
	if c.forwarding == unsent || c.forwarding == unguarded {
		expectedState = recordReleased
	}
	switch {
	case c.forwarding == observed && c.failed:
		// The claim timed out and was abandoned.
	case expectedState == responseStored:
		sim.assertf(r.finished, firstResponse, "the response to %s was never stored", c)
	case expectedState == recordReleased && !c.tookOver:
		sim.assertf(c.appliedLate || c.hasRollbackExpired() || c.wasPaused() && c.failed, keyReleased, "the key of %s is still %s", c, decodeState(current.bytes))
	}
}

// checkExecutions checks at-most-once execution against the upstream's execution counts.
func (sim *simulator) checkExecutions() {
	var executed []*call
	for _, c := range sim.calls {
		if c.attempt != nil && c.attempt.executionCount > 0 && c.record != nil && (c.forwarding == claimed || c.forwarding == observed && !c.failed) {
			sim.assertf(c.attempt.executionCount == 1 || c.forwarding == observed, atMostOnce, "%s executed %d times", c, c.attempt.executionCount)
			executed = append(executed, c)
		}
	}
	for _, second := range executed {
		for _, first := range executed {
			if first == second || first.key != second.key || second.forwarding != claimed || first.record.startTime > second.record.startTime {
				continue
			}
			if first.record == second.record {
				sim.assertf(!second.tookOver || sim.rules.retryUnknown, atMostOnce, "%s took over under onUnknown: hold", second)
				sim.assertf(first.tookOver || second.tookOver, atMostOnce, "%s and %s both executed", first, second)
				continue
			}
			sim.countEvent("a key executed again after its record was removed")
			sim.assertf(first.record.end != released && first.record.endTime <= second.record.startTime, atMostOnce, "%s and %s both executed", first, second)
		}
	}
}

// checkLeaks checks that no event, exchange or reserved memory remains at the end of the schedule.
func (sim *simulator) checkLeaks() {
	sim.cause = nil
	sim.assertf(len(sim.events) == 0, noLeaks, "events are still scheduled long after the last request")
	for _, c := range sim.calls {
		if !c.replica.crashed {
			sim.assertf(c.closed, pauseEnds, "%s never got a response", c)
			sim.assertf(c.reports == 1, noLeaks, "%s was reported %d times", c, c.reports)
		}
	}
	for _, r := range sim.replicas {
		sim.assertf(r.gate.OpenExchanges() == 0, noLeaks, "r%d has %d open exchanges", r.number, r.gate.OpenExchanges())
		sim.assertf(r.gate.MemoryInUse() == 0, noLeaks, "r%d has %d bytes reserved", r.number, r.gate.MemoryInUse())
		used := r.budget.Requests.Used() + r.budget.Responses.Used() + r.budget.Observed.Used()
		sim.assertf(used == 0, noLeaks, "the pools of r%d have %d bytes in use", r.number, used)
		sim.assertf(r.store.RollbackCount() == 0, noLeaks, "r%d has %d rollbacks", r.number, r.store.RollbackCount())
	}
}
