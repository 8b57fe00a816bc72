package filter

import "fmt"

// phase is the state of an exchange in relation to Envoy. Store operations and a relayed attempt
// are tasks, which run beside it and can outlive phaseClosed.
type phase uint8

const (
	phaseInvalid phase = iota
	// phaseReadingRequest holds the request until its body is complete.
	phaseReadingRequest
	// phaseDeciding holds the complete request until there is a step for it.
	phaseDeciding
	// phaseWatching lets both directions pass, and copies them.
	phaseWatching
	// phasePaused holds the response until there is memory to record it.
	phasePaused
	// phaseHoldingResponse holds the part of the response that would complete it for the client.
	phaseHoldingResponse
	// phaseSaving holds the rest of the response until the first write attempt has ended.
	phaseSaving
	// phasePassthrough lets everything pass, and needs no more events.
	phasePassthrough
	// phaseResponding has given the host a local response. Nothing more of the request may pass.
	phaseResponding
	// phaseClosed follows Exchange.Close.
	phaseClosed
	phaseCount
)

func (p phase) String() string {
	return [phaseCount]string{
		"invalid", "reading request", "deciding", "watching", "paused", "holding response", "saving", "passthrough", "responding", "closed",
	}[p]
}

// event causes a transition between phases.
type event uint8

const (
	noEvent event = iota
	eventRequestComplete
	// eventWatch, eventPassThrough and eventRespond occur when the host receives the corresponding step.
	eventWatch
	eventPassThrough
	eventRespond
	eventPause
	eventHoldResponse
	eventSave
	eventClose
	eventCount
)

// transitions lists every valid change of phase.
var transitions = [phaseCount][eventCount]phase{
	phaseReadingRequest: {
		eventRequestComplete: phaseDeciding, eventWatch: phaseWatching, eventPassThrough: phasePassthrough,
		eventRespond: phaseResponding, eventClose: phaseClosed,
	},
	phaseDeciding: {
		eventWatch: phaseWatching, eventPassThrough: phasePassthrough, eventRespond: phaseResponding, eventClose: phaseClosed,
	},
	phaseWatching: {
		eventPause: phasePaused, eventHoldResponse: phaseHoldingResponse, eventSave: phaseSaving,
		eventPassThrough: phasePassthrough, eventClose: phaseClosed,
	},
	phasePaused: {
		eventWatch: phaseWatching, eventHoldResponse: phaseHoldingResponse, eventSave: phaseSaving,
		eventPassThrough: phasePassthrough, eventClose: phaseClosed,
	},
	phaseHoldingResponse: {
		eventHoldResponse: phaseHoldingResponse, eventSave: phaseSaving, eventPassThrough: phasePassthrough, eventClose: phaseClosed,
	},
	phaseSaving:      {eventPassThrough: phasePassthrough, eventClose: phaseClosed},
	phasePassthrough: {eventPassThrough: phasePassthrough, eventClose: phaseClosed},
	phaseResponding:  {eventClose: phaseClosed},
	phaseClosed:      {eventPassThrough: phaseClosed, eventClose: phaseClosed},
}

// advance panics on an event that is not valid in the phase. The exchange recovers, and fails safely.
func (p *phase) advance(e event) {
	next := transitions[*p][e]
	if next == phaseInvalid {
		panic(invalidTransitionError{*p, e})
	}
	*p = next
}

// holdsRequest reports whether the host has yet to be told what to do with the request.
func (p phase) holdsRequest() bool { return p == phaseReadingRequest || p == phaseDeciding }

// recordsResponse reports whether response events reach the recorder.
func (p phase) recordsResponse() bool {
	return p == phaseWatching || p == phasePaused || p == phaseHoldingResponse
}

// invalidTransitionError is a runtime.Error, so that the panic's log line includes its text.
type invalidTransitionError struct {
	phase phase
	event event
}

func (invalidTransitionError) RuntimeError() {}

func (e invalidTransitionError) Error() string {
	return fmt.Sprintf("event %d is not valid in phase %q", e.event, e.phase)
}
