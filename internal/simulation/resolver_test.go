package simulation

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// minLookupInterval is the backoff after the first lookup that settles nothing.
const minLookupInterval = time.Second

// lookup is one request to the upstream's resolver endpoint.
type lookup struct {
	// attempt has the response, and no execution.
	attempt
	// outcome is the response's Idempotency-Outcome.
	outcome string
}

func (c *call) hasLookupOutcome(outcome string) bool {
	return c.lookup != nil && c.lookup.outcome == outcome
}

func (c *call) hasTruncatedLookup() bool {
	return c.hasLookupOutcome("store") && c.lookup.upstreamResult == responseTruncated
}

// sendLookup delivers a lookup to the upstream, whatever then happens to the replica.
func (sim *simulator) sendLookup(rc *relayCall, request *filter.RelayRequest) {
	c, l := rc.call, &lookup{}
	sim.countEvent("a lookup")
	sim.assertf(c.lookupRecord != nil, atMostOnce, "%s sent a lookup without a claim", c)
	sim.assertf(request.Target == "/by-key/"+c.key.text && request.Headers.Get("x-account") == c.key.caller && request.Body == nil,
		correctResponse, "the lookup of %s does not name its key and caller", c)
	c.lookup, rc.attempt, rc.isLookup = l, &l.attempt, true
	r := c.lookupRecord
	sim.scheduleAfter(sim.drawLogUniform(100*time.Microsecond, 500*time.Millisecond), nil, func() {
		sim.respondToLookup(l, r)
		if l.upstreamResult == timedOut {
			l.latency = request.Timeout
		}
		rc.scheduleResponse()
	})
}

// respondToLookup models a correct service: it responds with release only if no attempt that has arrived is running or has executed.
func (sim *simulator) respondToLookup(l *lookup, r *record) {
	var executed *attempt
	isRunning := false
	for _, c := range sim.calls {
		if a := c.attempt; c.record == r && a != nil && a.executionCount > 0 && a.arrivalTime <= sim.now {
			executed, isRunning = a, isRunning || sim.now < a.arrivalTime+a.latency
		}
	}
	l.upstreamResult, l.response.Status, l.latency = responded, 404, sim.drawLogUniform(100*time.Microsecond, 2*time.Second)
	isFaulty := sim.isInjectingFaults() && sim.drawBool(sim.faultRates.upstreamFaults/2)
	switch {
	case isFaulty && sim.drawBool(0.5):
		l.response.Status = pickRandom(&sim.scheduler, 200, 404, 404, 500)
	case isFaulty:
		l.upstreamResult, l.response.Status, l.localReplyDetails = pickRandom(&sim.scheduler, unreachable, reset, timedOut), 503, "upstream_reset"
	case executed == nil || sim.injectedFault == resolverAlwaysReleases:
		l.outcome = "release"
	case isRunning:
		l.outcome = "unknown"
	default:
		l.outcome = "store"
		sim.buildLookupResponse(l, executed)
	}
	if l.outcome != "" {
		l.response.Headers = append(l.response.Headers, httpmsg.Field{Name: httpmsg.HeaderOutcome, Value: l.outcome})
	}
	sim.countEvent(fmt.Sprintf("lookup outcome %q", l.outcome))
}

func (sim *simulator) buildLookupResponse(l *lookup, executed *attempt) {
	location := executed.response.Headers.Get("location")
	l.response = httpmsg.Response{
		Status: 200, Headers: httpmsg.Headers{{Name: "location", Value: location}, {Name: "set-cookie", Value: secret}},
		Body: slices.Concat([]byte(location), filler[:pickRandom(&sim.scheduler, 0, 0, 0, largeBodySize, 36<<10, maxResponseBytes)]),
	}
	if sim.drawBool(0.6) {
		l.response.Headers = append(l.response.Headers, httpmsg.Field{Name: "content-length", Value: strconv.Itoa(len(l.response.Body))})
	}
	if len(l.response.Body) > maxResponseBytes {
		l.upstreamResult = responseTooLarge
	} else if sim.isInjectingFaults() && sim.drawBool(0.2) {
		l.upstreamResult = responseTruncated
	}
}

// drawArrivalDelay returns how long an attempt takes to reach the upstream. The resolver's contract limits it to after.
func (sim *simulator) drawArrivalDelay(a *attempt) time.Duration {
	switch {
	case !sim.rules.hasResolver():
		return 0
	case a.upstreamResult != reset:
		return min(sim.drawUniform(sim.rules.resolverDelay), a.latency)
	case sim.injectedFault == attemptArrivesLate:
		return sim.rules.resolverDelay + sim.drawUniform(2*lease)
	}
	return sim.drawUniform(sim.rules.resolverDelay)
}

// maybePauseHolder suspends c's replica at a point that random pauses rarely hit, and has other requests arrive meanwhile.
func (sim *simulator) maybePauseHolder(c *call) {
	if !sim.rules.hasResolver() || !sim.isInjectingFaults() || !sim.drawBool(0.1) {
		return
	}
	duration := lease + sim.drawUniform(2*lease)
	sim.pauseReplicaFor(c.replica, duration)
	for range 2 {
		sim.scheduleAfter(lease+sim.drawUniform(duration-lease+1), nil, func() { sim.sendCall(sim.newCall(c.key)) })
	}
}

// isLookupOp reports whether a replica's swap belongs to the claim of a lookup.
func isLookupOp(op *store.Op) bool {
	if op.New == nil {
		return op.Old != nil && op.Old[1]&lookupCountFlag != 0
	}
	return op.New[1]&(lookupCountFlag|settlementFlag) != 0
}

// onLookupWrite checks a write by a lookup's claim, and returns the record that it belongs to.
func (sim *simulator) onLookupWrite(writer *call, current, next *value) *record {
	r := current.record
	if r == nil {
		sim.assertf(writer.key.lost, firstResponse, "the lookup of %s recreated a record", writer)
		r = &record{first: writer.lookupRecord.first, holder: writer.lookupRecord.holder, lookupHolder: writer, startTime: sim.now}
		writer.key.records = append(writer.key.records, r)
	} else if r.lookupHolder != writer || decodeState(current.bytes) != store.Running {
		sim.checkLookupTakeover(writer, current, next)
		r.lookupHolder, writer.lookupRecord = writer, r
	}
	switch decodeState(next.bytes) {
	case 0:
		sim.countEvent("the resolver released a record")
		sim.assertf(writer.hasLookupOutcome("release"), atMostOnce, "%s deleted a record that the resolver had not released", writer)
	case store.Finished:
		sim.countEvent("the resolver finished a record")
		isComplete := writer.hasLookupOutcome("store") && !writer.hasTruncatedLookup()
		if sim.assertf(isComplete, firstResponse, "%s finished a record without the resolver's complete response", writer); isComplete {
			r.resolved, r.response, r.lacksResponse = true, &writer.lookup.response, writer.lookup.upstreamResult == responseTooLarge
		}
	}
	return r
}

func (sim *simulator) checkLookupTakeover(writer *call, current, next *value) {
	r, unknownSince := current.record, current.written
	sim.assertf(decodeState(next.bytes) == store.Running, firstResponse, "the lookup of %s overwrote a record that was no longer its own", writer)
	sim.assertf(decodeState(current.bytes) == store.Unknown || current.isLeaseExpired(sim.now), atMostOnce,
		"%s started a lookup for a %s record", writer, decodeState(current.bytes))
	if current.isLeaseExpired(sim.now) {
		unknownSince += lease
		sim.countEvent(map[bool]string{false: "a lookup superseded an attempt", true: "a lookup superseded a lookup"}[r.lookupHolder != nil])
	}
	delay := sim.rules.resolverDelay
	if r.lookupHolder != nil {
		delay = minLookupInterval
	}
	sim.assertf(sim.now-unknownSince >= delay, lookupsAreDelayed, "%s started a lookup %s after the record became unknown", writer, sim.now-unknownSince)
}
