package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/idemgate/idemgate/store"
)

// storeContents is the simulated backend's data, shared by all replicas.
type storeContents map[store.ID]*value

type value struct {
	bytes            []byte
	written, expires time.Duration
	// record is nil for the duplicate window's markers.
	record *record
}

// The values in the state byte, the only part of the record format that the simulation depends on.
const stateMask, executedMark, lookupCountFlag, settlementFlag = 0x0f, 5, 0x20, 0x40

func decodeState(stored []byte) store.State {
	switch {
	case stored == nil:
		return 0
	case isMarkedExecuted(stored):
		return store.Finished
	}
	return store.State(stored[1] & stateMask)
}

func isMarkedExecuted(stored []byte) bool { return stored[1] == executedMark }

func isRecord(stored []byte) bool {
	return decodeState(stored) >= store.Running && decodeState(stored) <= store.Unknown
}

var (
	errTimeout           = errors.New("timed out")
	errConnectionRefused = fmt.Errorf("connection refused: %w", store.ErrNotApplied)
	errFull              = fmt.Errorf("%w: %w", store.ErrFull, store.ErrNotApplied)
)

// backendClient is one process's connection to the simulated backend. process is nil for the operator.
type backendClient struct {
	sim     *simulator
	process *replica
}

func (backendClient) Health() error { return nil }

func (backendClient) Capacity(*store.ID) store.Capacity { return store.Capacity{} }
func (backendClient) Close() error                      { return nil }

func (backendClient) Scan(context.Context, func(store.ID, []byte, time.Duration) error) error {
	return errors.ErrUnsupported
}

func (l backendClient) Submit(op *store.Op) error {
	sim := l.sim
	defer func(previous *call) { sim.cause = previous }(sim.cause)
	writer := l.findWriter(op)
	sim.cause = writer
	sim.assertf(!bytes.Contains(op.New, []byte(secret)), noPlaintext, "a stored value contains the secret")
	// The caller may reuse op after a failure while the command is still in flight, so it is copied.
	sent := *op
	fail := func(delay time.Duration, eventName string, err error) {
		sim.countEvent(eventName)
		writer.onOpFailure(&sent)
		sim.scheduleAfter(delay, l.process, func() {
			op.Err = err
			writer.onOpResult(op)
			l.onPollResult(op, 0)
			op.Done(op)
		})
	}
	drawLatency := func() time.Duration { return sim.drawLogUniform(50*time.Microsecond, storeTimeout/5) }

	fault := -1
	if l.process != nil && sim.now < l.process.partitionedUntil || sim.isInjectingFaults() && sim.drawBool(sim.faultRates.storeFaults) {
		fault = sim.random.IntN(6)
	}
	switch fault {
	case 0:
		sim.countEvent("op found the queue full")
		writer.onOpFailure(&sent)
		writer.onOpResult(&sent)
		if done := op.Done; op.Kind == store.Get {
			// The store reports the rejection later, and more waiters can join until then.
			op.Done = func(op *store.Op) {
				l.onPollResult(op, 0)
				done(op)
			}
		}
		return errFull
	case 1:
		fail(drawLatency(), "op was rejected", errConnectionRefused)
	case 2:
		fail(storeTimeout, "op was lost", errTimeout)
	case 3, 4:
		sim.scheduleAfter(drawLatency(), nil, func() { sim.applyOp(&sent) })
		fail(storeTimeout, "op's reply was lost", errTimeout)
	case 5:
		delay := storeTimeout + sim.drawLogUniform(10*time.Millisecond, 3*lease)
		if writer != nil && delay > lease-storeTimeout {
			writer.appliedLate = true
		}
		sim.scheduleAfter(delay, nil, func() { sim.applyOp(&sent) })
		fail(storeTimeout, "op will apply after its timeout", errTimeout)
	default:
		sim.scheduleAfter(drawLatency(), nil, func() {
			found := sim.applyOp(&sent)
			sim.scheduleAfter(drawLatency(), l.process, func() {
				if decodeState(sent.New) == store.Running {
					writer.found, writer.hasSeen[found] = found, true
				}
				l.onPollResult(op, found)
				op.Swapped, op.Current, op.Remaining = sent.Swapped, sent.Current, sent.Remaining
				writer.onOpResult(op)
				op.Done(op)
			})
		})
	}
	return nil
}

// findWriter returns the call whose route name is in the summary of a swap's value. It returns nil for a read and for the operator.
func (l backendClient) findWriter(op *store.Op) *call {
	stored := op.New
	if stored == nil {
		stored = op.Old
	}
	if _, number, found := bytes.Cut(stored, []byte(routeNamePrefix)); found && l.process != nil {
		return l.sim.findCall(string(number[:routeNumberWidth]))
	}
	return nil
}

// onPollResult attributes a replica's read to each of its calls that may be waiting for the record.
func (l backendClient) onPollResult(op *store.Op, found store.State) {
	if op.Kind != store.Get {
		return
	}
	waiterCount := 0
	for _, c := range l.sim.calls {
		if c.replica == l.process && c.key.identity.ID == op.ID && c.found == store.Running && c.forwarding == unsent && !c.closed {
			c.failed = c.failed || op.Err != nil
			c.hasSeen[found] = c.hasSeen[found] || op.Err == nil
			waiterCount++
		}
		// A request with an invalid body reads its record instead of claiming it.
		if c.replica == l.process && c.key.identity.ID == op.ID && c.defect == malformed && !c.closed {
			c.failed = c.failed || op.Err != nil
		}
	}
	if waiterCount > 1 && found == store.Finished {
		l.sim.countEvent("waiters shared a read")
	}
}

func (sim *simulator) getValue(id store.ID) *value {
	if current := sim.contents[id]; current != nil && sim.now < current.expires {
		return current
	}
	return &value{}
}

// applyOp executes op, and returns the state of the record that it read or conflicted with, if any.
func (sim *simulator) applyOp(op *store.Op) (found store.State) {
	current := sim.getValue(op.ID)
	matches := bytes.Equal(current.bytes, op.Old) || sim.injectedFault == swapIgnoresOld && op.Old != nil && current.bytes != nil
	if op.Kind == store.Get || !matches {
		if current.bytes != nil {
			op.Current, op.Remaining = current.bytes, current.expires-sim.now
		}
		if current.record != nil {
			found = sim.onRecordRead(current)
		}
		return found
	}
	op.Swapped = true
	next := &value{bytes: op.New, written: sim.now, expires: sim.now + op.TTL}
	if current.record != nil || isRecord(op.New) {
		sim.onRecordWrite(current, next, isLookupOp(op))
	}
	if sim.injectedFault == storeEvicts {
		next.expires = min(next.expires, sim.now+lease)
	}
	sim.contents[op.ID] = next
	if op.New == nil {
		delete(sim.contents, op.ID)
	}
	return 0
}

// loseClaim simulates a failover or restart that loses an acknowledged write.
func (sim *simulator) loseClaim() {
	k := pickRandom(&sim.scheduler, sim.keys...)
	if current := sim.getValue(k.identity.ID); decodeState(current.bytes) == store.Running && sim.drawBool(0.5) {
		sim.countEvent("the store lost a claim")
		k.lost, current.record.endTime, current.record.end = true, sim.now, lostByStore
		delete(sim.contents, k.identity.ID)
	}
}
