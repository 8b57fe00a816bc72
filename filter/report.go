package filter

import (
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// Observer turns exchanges into spans and metrics. Its methods run on Envoy's workers, so they must not block.
type Observer interface {
	// Begin generates the ids of an exchange's span, or returns the zero Trace if none is needed.
	Begin(headers httpmsg.Headers, parent Parent) Trace
	// Inject gives a relayed request its trace context. It may change headers in place.
	Inject(t Trace, parent Parent, headers httpmsg.Headers) httpmsg.Headers
	// End receives each exchange's report once, when its outcome and its result are final.
	// That can be after the client has disconnected. The report is valid only during the call.
	End(*Report)
}

// Parent is what a host knows of Envoy's span for the request. All fields are empty if Envoy does not trace.
type Parent struct {
	// Traceparent is the span context in an ext_proc stream's metadata, in W3C format.
	Traceparent string
	// TraceID and SpanID are the hex ids of the active span, as a module sees them.
	TraceID, SpanID string
}

// Trace identifies an exchange's span. A record keeps Span, so that later attempts can link to it.
type Trace struct {
	Parent, Span trace.SpanContext
}

// Outcome is the decision on one request.
type Outcome uint8

// The outcomes. Undecided never appears in a finished report.
const (
	Undecided Outcome = iota
	Miss
	Hit
	Mismatch
	InProgress
	Unknown
	NotStored
	CallerChanged
	Collision
	Rejected
	Failed
	Unkeyed
	Bypassed
	// Abandoned is a request whose client disconnected before there was a decision.
	Abandoned
	// OutcomeCount is their number.
	OutcomeCount
)

func (o Outcome) String() string {
	return [OutcomeCount]string{
		"", "miss", "hit", "mismatch", "in_progress", "unknown", "not_stored", "caller_changed",
		"collision", "rejected", "error", "unkeyed", "bypassed", "abandoned",
	}[o]
}

// AttemptResult is what a first attempt left in the store.
type AttemptResult uint8

// The results. NoAttempt is for a request that held no claim.
const (
	NoAttempt AttemptResult = iota
	ResultStored
	ResultNotStored
	ResultReleased
	ResultUnknown
	// AttemptResultCount is their number.
	AttemptResultCount
)

func (r AttemptResult) String() string {
	return [AttemptResultCount]string{"", "stored", "not_stored", "released", "unknown"}[r]
}

// CandidateResult says how a candidate map would have evaluated a retry.
type CandidateResult uint8

// The candidate results.
const (
	CandidateAgrees CandidateResult = iota
	CandidateAccepts
	CandidateRejects
)

func (c CandidateResult) String() string { return [...]string{"", "accepts", "refuses"}[c] }

// Reference is a value that a route's correlate setting selects, as the result of Secret.HashReference.
type Reference struct {
	Name string
	Hash store.Hash
}

// ReferenceAttributePrefix is followed by Reference.Name in the name of a span attribute.
const ReferenceAttributePrefix = "idempotency.ref."

// Report is all that telemetry may know of an exchange. It holds no raw key, scope or body value.
type Report struct {
	Namespace string
	Route     *policy.Route
	// Mode is Enforce or Observe, as applied to this request.
	Mode    policy.Mode
	Outcome Outcome
	Result  AttemptResult
	// Error is the stable name of the error that was sent, or would have been.
	Error string

	// Fingerprint is the keyed hash of the fingerprint by the route's own map, in hex. It and the hashes are zero if they never
	// became known. KeyHash and ScopeHash may also be zero for a request without a span.
	Fingerprint                  string
	KeyHash, ScopeHash, RecordID store.Hash
	References                   []Reference
	// Changed names what differs in a mismatch, as the result of redactChanges.
	Changed []string

	// MatchedNothing is set if no included pointer found a value.
	MatchedNothing     bool
	Candidate          CandidateResult
	SuspectedDuplicate bool

	Trace Trace
	// First is the span of this key's first attempt. Original is the span of the request that this one
	// is suspected to duplicate. Either may be invalid.
	First, Original trace.SpanContext
	Start, End      time.Time
}

// Attributes calls yield with each known attribute, for our span and for Envoy's.
func (r *Report) Attributes(yield func(name, value string)) {
	text := func(name, value string) {
		if value != "" {
			yield(name, value)
		}
	}
	hash := func(name string, value store.Hash) {
		if value != (store.Hash{}) {
			yield(name, value.String())
		}
	}
	text("http.route", r.Route.Path)
	text("idempotency.policy", r.Route.Policy)
	text("idempotency.version", r.Route.Fingerprint.Label)
	text("idempotency.mode", string(r.Mode))
	text("idempotency.outcome", r.Outcome.String())
	text("idempotency.ending", r.Result.String())
	text("idempotency.error", r.Error)
	text("idempotency.fingerprint", r.Fingerprint)
	text("idempotency.changed", strings.Join(r.Changed, ","))
	text("idempotency.candidate", r.Candidate.String())
	hash("idempotency.key_hash", r.KeyHash)
	hash("idempotency.scope_hash", r.ScopeHash)
	hash("idempotency.record_id", r.RecordID)
	for _, reference := range r.References {
		hash(ReferenceAttributePrefix+reference.Name, reference.Hash)
	}
	if r.SuspectedDuplicate {
		yield("idempotency.suspected_duplicate", "true")
	}
}

func toStoredSpan(span trace.SpanContext) store.Span {
	return store.Span{TraceID: span.TraceID(), SpanID: span.SpanID(), Flags: byte(span.TraceFlags())}
}

func toSpanContext(span store.Span) trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{
		TraceID: span.TraceID, SpanID: span.SpanID, TraceFlags: trace.TraceFlags(span.Flags), Remote: true,
	})
}
