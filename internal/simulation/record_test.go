package simulation

import (
	"cmp"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// record models one stored record, from the claim that creates it until its removal. It is derived from the sequence of
// writes, never from the encrypted bytes.
type record struct {
	// first created the record. holder made the latest claim or takeover.
	first, holder *call
	// lookupHolder made the latest takeover, if that was for a lookup.
	lookupHolder       *call
	startTime, endTime time.Duration
	end                recordEnd

	// resolved is set if an operator or the resolver finished the record, and lacksResponse if that stored no response.
	finished, resolved, lacksResponse bool
	// response is what the first finishing write is expected to store, or nil.
	response *httpmsg.Response
}

type recordEnd uint8

const (
	expired recordEnd = iota
	released
	deleted
	lostByStore
)

func (v *value) isLeaseExpired(now time.Duration) bool {
	return decodeState(v.bytes) == store.Running && now-v.written > lease
}

// onRecordRead returns the state that a read or a failed swap observes.
func (sim *simulator) onRecordRead(current *value) store.State {
	state := decodeState(current.bytes)
	if current.isLeaseExpired(sim.now) {
		sim.countEvent("a lease expired")
		holder := cmp.Or(current.record.lookupHolder, current.record.holder)
		sim.assertf(holder.wasAffectedByFault(), leaseRenewed, "the lease of %s expired without a fault", holder)
		state = store.Unknown
	}
	sim.tracef("store shows %s, held by %s", state, current.record.holder)
	return state
}

func (sim *simulator) onRecordWrite(current, next *value, isLookup bool) {
	writer, r := sim.cause, current.record
	sim.tracef("store writes %s", map[bool]any{true: "nothing", false: decodeState(next.bytes)}[next.bytes == nil])
	switch {
	case writer != nil && isLookup:
		r = sim.onLookupWrite(writer, current, next)
	case r == nil:
		r = sim.createRecord(writer)
	case writer == nil:
		sim.onOperatorWrite(current, next)
	case writer != r.holder && decodeState(next.bytes) == store.Running:
		sim.countEvent("a takeover")
		sim.assertf(sim.rules.retryUnknown || writer.policy.observe || writer.policy.percent < 100, atMostOnce, "%s took over under onUnknown: hold", writer)
		sim.assertf(decodeState(current.bytes) == store.Unknown || current.isLeaseExpired(sim.now), atMostOnce,
			"%s took over from %s, whose record was %s", writer, r.holder, decodeState(current.bytes))
		r.holder, r.lookupHolder, writer.record, writer.tookOver = writer, nil, r, true
	case writer != r.holder || r.lookupHolder != nil || r.resolved:
		sim.assertf(false, firstResponse, "%s overwrote a record that was no longer its own", writer)
	case current.isLeaseExpired(sim.now) && decodeState(next.bytes) == store.Finished:
		sim.countEvent("a holder finished late")
	}

	if next.bytes == nil {
		if r.endTime, r.end = sim.now, released; writer == nil {
			r.end = deleted
		}
		return
	}
	sim.assertf(next.expires-sim.now >= sim.rules.retention, atMostOnce, "a record was written to expire before its retention")
	next.record, r.endTime = r, next.expires
	if decodeState(next.bytes) == store.Finished && !r.finished {
		r.finished = true
		if writer != nil && writer.attempt != nil {
			r.response = &writer.attempt.response
		}
	}
}

func (sim *simulator) createRecord(writer *call) *record {
	r := &record{first: writer, holder: writer, startTime: sim.now}
	if earlier := writer.record; earlier != nil {
		sim.countEvent("a lost claim was written again")
		sim.assertf(writer.key.lost, firstResponse, "%s recreated a released record", writer)
		r.first = earlier.first
	}
	writer.record = r
	writer.key.records = append(writer.key.records, r)
	return r
}

// isVisibleTo reports whether c may have read the record, from the backend or from an LRU.
func (r *record) isVisibleTo(c *call) bool {
	if r.end == deleted {
		return c.startTime <= r.endTime+cacheMaxAge
	}
	return c.startTime <= r.endTime
}

// matchesRequest reports whether c is a retry according to the map that created the record.
func (r *record) matchesRequest(c *call) bool {
	return r.first.credential == c.credential && r.first.policy.fingerprint.areEquivalent(r.first.intent, c.intent)
}
