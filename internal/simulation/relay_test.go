package simulation

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	// relayWindow is how much the filter may buffer of a response that it does not store, before the last part.
	relayWindow = 128 << 10
	maxPartSize = 64 << 10
	// maxHeldResponse is the largest response that the filter may receive without reserving memory for it.
	maxHeldResponse = 16 << 10
)

type relay struct{ sim *simulator }

// relayCall delivers one attempt's response in parts.
type relayCall struct {
	*call
	sim      *simulator
	listener filter.RelayListener
	// attempt is the call's own, or that of its lookup.
	attempt  *attempt
	isLookup bool
	// deadline is when the filter may give up on a response that has no reader.
	deadline time.Duration
	// unsent is the rest of the body. It lacks its end if the response is truncated.
	unsent                           []byte
	sentSize                         int
	paused, resumed, canceled, ended bool
}

func (l relay) Send(request *filter.RelayRequest, listener filter.RelayListener) filter.RelayCall {
	sim, c := l.sim, l.sim.cause
	sim.checkMode(c, true)
	sim.maybePauseHolder(c)
	rc := &relayCall{call: c, sim: sim, listener: listener, deadline: sim.now + request.Timeout}
	if request.Method == http.MethodGet {
		sim.sendLookup(rc, request)
		return rc
	}
	sim.countEvent("relayed")
	c.forwarding = claimed
	sim.scheduleAfter(sim.drawLogUniform(time.Microsecond, 10*time.Millisecond), c.replica, func() { rc.writeRequest(request) })
	sim.scheduleAfter(sim.rules.timeout(), nil, func() { c.outlastedTimeout = !rc.ended })
	return rc
}

func (rc *relayCall) writeRequest(request *filter.RelayRequest) {
	sim, c := rc.sim, rc.call
	if !request.SendDeadline.IsZero() && c.replica.clock.Now().After(request.SendDeadline) {
		sim.countEvent("an attempt was past its send deadline")
		sim.assertf(c.wasAffectedByFault(), leaseRenewed, "%s missed its send deadline without a fault", c)
		c.attempt, c.expectedState = &attempt{upstreamResult: unreachable, localReplyDetails: "send deadline"}, recordReleased
		rc.fail(filter.RelayNotSent, unreachable)
		return
	}
	rc.attempt = sim.simulateUpstream(c, request.Headers, true)
	if c.expectedState = rc.attempt.expectedState(); rc.canceled {
		c.expectedState = anyState
	}
	rc.scheduleResponse()
}

func (rc *relayCall) scheduleResponse() {
	if rc.unsent = rc.attempt.response.Body; rc.attempt.upstreamResult == responseTruncated {
		rc.unsent = rc.unsent[:rc.sim.random.IntN(len(rc.unsent))]
	}
	rc.sim.scheduleAfter(rc.attempt.latency, rc.replica, rc.deliverHead)
}

func (rc *relayCall) deliverHead() {
	r := rc.attempt
	part := filter.RelayPart{Status: r.response.Status, Headers: slices.Clone(r.response.Headers)}
	switch {
	case r.localReplyDetails == "":
	case rc.sim.drawBool(0.5):
		// The relay's address is a private listener.
		part.Headers = append(part.Headers, httpmsg.Field{Name: httpmsg.HeaderLocalReply, Value: r.localReplyDetails})
	default:
		failure := map[upstreamResult]filter.RelayFailure{unreachable: filter.RelayNotSent, reset: filter.RelayReset, timedOut: filter.RelayTimeout}[r.upstreamResult]
		rc.fail(failure, r.upstreamResult)
		return
	}
	rc.deliverPart(part)
}

func (rc *relayCall) fail(failure filter.RelayFailure, cause upstreamResult) {
	rc.ended = true
	rc.listener.OnFailure(failure, errors.New(string(cause)))
}

func (rc *relayCall) deliverPart(part filter.RelayPart) {
	sim, size := rc.sim, min(len(rc.unsent), maxPartSize)
	if sim.drawBool(0.4) {
		size = sim.random.IntN(size + 1)
	}
	part.Data, rc.unsent = slices.Clone(rc.unsent[:size]), rc.unsent[size:]
	if len(rc.unsent) == 0 && rc.attempt.upstreamResult != responseTruncated && sim.drawBool(0.7) {
		part.End, part.Trailers = true, rc.attempt.response.Trailers
	}
	rc.sentSize, rc.ended = rc.sentSize+size, part.End
	canContinue := rc.listener.OnResponse(&part)
	clear(part.Data) // The relay reuses its buffers.
	rc.replica.checkBudget()
	switch {
	case part.End:
	case canContinue:
		sim.assertf(rc.sentSize-rc.readSize < relayWindow, memoryBounded, "%s has %d unread bytes, and is not paused", rc.call, rc.sentSize-rc.readSize)
		sim.assertf(rc.sentSize <= maxHeldResponse || rc.replica.budget.Responses.Used() > maxHeldResponse, memoryBounded, "the response to %s is not reserved", rc.call)
		rc.scheduleNextPart()
	case rc.resumed || rc.canceled:
		rc.resumed = false
		rc.scheduleNextPart()
	default:
		sim.countEvent("the relay paused")
		rc.paused = true
	}
}

func (rc *relayCall) scheduleNextPart() {
	rc.sim.scheduleAfter(rc.sim.drawLogUniform(10*time.Microsecond, 100*time.Millisecond), rc.replica, func() {
		rc.sim.cause = rc.call
		if rc.canceled || len(rc.unsent) == 0 && rc.attempt.upstreamResult == responseTruncated {
			rc.fail(filter.RelayTruncated, responseTruncated)
		} else {
			rc.deliverPart(filter.RelayPart{})
		}
	})
}

func (rc *relayCall) Resume() {
	rc.sim.countEvent("the relay resumed")
	rc.resumed = !rc.paused
	rc.endPause()
}

func (rc *relayCall) Cancel() {
	rc.sim.countEvent("the relay was canceled")
	isOverdue := rc.sim.now >= rc.deadline
	if rc.isLookup {
		isUnused := !rc.hasLookupOutcome("store") || rc.closed && (isOverdue || rc.attempt.upstreamResult != responded)
		rc.sim.assertf(isUnused, firstResponse, "the lookup of %s was canceled while its response was needed", rc.call)
	} else {
		if isOverdue && rc.expectedState == responseStored {
			rc.expectedState = anyState
		}
		rc.sim.assertf(rc.closed && rc.expectedState != responseStored, firstResponse, "the attempt of %s was canceled while its response was needed", rc.call)
	}
	rc.canceled = true
	rc.endPause()
}

func (rc *relayCall) endPause() {
	if rc.paused {
		rc.paused = false
		rc.scheduleNextPart()
	}
}
