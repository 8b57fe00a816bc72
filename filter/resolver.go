package filter

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// maxLookupTimeout limits the wait for a resolver's response, if the route's timeout does not.
const maxLookupTimeout = 10 * time.Second

// resolution asks the upstream what became of an unknown record's attempt. It takes the record over
// first, so that the claim's lease admits one lookup at a time across all replicas.
type resolution struct {
	exchange *Exchange
	unknown  *store.Record
	claim    *store.Claim
	call     RelayCall
	// declared is the upstream's Idempotency-Outcome. Under ResultStored, the exchange records the
	// response as it does that of a relayed attempt.
	declared AttemptResult
}

// sendDeadline returns the time after which a claimed request must not be sent, or zero. Only a
// resolver releases a key whose lease has expired without regard to the attempt's own deadline.
func (x *Exchange) sendDeadline() time.Time {
	if x.route.Resolver == nil {
		return time.Time{}
	}
	return x.attempt.claim.LeaseDeadline()
}

func (x *Exchange) isPastSendDeadline() bool {
	deadline := x.sendDeadline()
	return !deadline.IsZero() && x.gate.config.Clock.Now().After(deadline)
}

// formatLookupTarget returns "" if the route has no resolver that the relay can query for the request's key.
func (x *Exchange) formatLookupTarget(unknown *store.Record) string {
	if x.route.Resolver == nil || !x.canReachRelay() {
		return ""
	}
	return x.route.Resolver.Target(x.inspection.caller.key, unknown.ID.String())
}

// newLookupRequest keeps the retry's headers, except those that describe its body, make a GET conditional or control caches.
func (x *Exchange) newLookupRequest(unknown *store.Record) *RelayRequest {
	request := x.newRelayRequest(httpmsg.Headers{
		{Name: httpmsg.HeaderFingerprint, Value: unknown.Fingerprint.String()}, {Name: httpmsg.HeaderRecord, Value: unknown.ID.String()},
	})
	request.Headers = slices.DeleteFunc(request.Headers, func(field httpmsg.Field) bool {
		return strings.HasPrefix(field.Name, "content-") || strings.HasPrefix(field.Name, "if-") ||
			slices.Contains([]string{"expect", "trailer", "range", "digest", "repr-digest", "cache-control"}, field.Name) ||
			canon.IsMethodOverride(field.Name)
	})
	// A cached release would also release the attempt that followed it.
	request.Headers = append(request.Headers, httpmsg.Field{Name: "cache-control", Value: "no-cache, no-store"})
	request.Method, request.Target = http.MethodGet, x.formatLookupTarget(unknown)
	request.Body, request.Trailers, request.Timeout = nil, nil, min(x.route.Timeout, maxLookupTimeout)
	return request
}

func (r *resolution) OnClaimResult(result store.ClaimResult) {
	x := r.exchange
	x.beginCompletion()
	defer x.endCallback()
	if r.claim = result.Claim; r.claim == nil {
		x.onRecordRead(result.Record, result.Err)
		return
	}
	defer func() {
		if r.call == nil {
			// Sending has panicked, and the claim would otherwise be renewed for ever.
			r.endLookup()
		}
	}()
	r.call = x.gate.config.Relay.Send(x.newLookupRequest(r.unknown), r)
	x.tasks.count++
}

func (r *resolution) OnResponse(part *RelayPart) (wantsMore bool) {
	if part.Status != 0 {
		r.readOutcome(part)
	}
	switch {
	case r.declared == ResultStored:
		return (*relayListener)(r.exchange).OnResponse(part)
	case part.End:
		r.onLookupEnded()
	}
	return false
}

// readOutcome hands the call to the exchange if its response is to be stored, and otherwise cancels it.
func (r *resolution) readOutcome(head *RelayPart) {
	x := r.exchange
	x.mu.Lock()
	defer x.endCallback()
	if _, count := head.Headers.Find(httpmsg.HeaderLocalReply); count == 0 && !x.aborted {
		r.declared = readDeclaredResult(head.Headers)
	}
	if r.declared != ResultStored {
		r.call.Cancel()
		return
	}
	a := &x.attempt
	a.transport, a.claim, a.result, a.relay.call, a.relay.isReplay = relayed, r.claim, NoAttempt, r.call, true
	x.report.Outcome = Hit
}

func (r *resolution) OnFailure(failure RelayFailure, err error) {
	if r.declared == ResultStored {
		(*relayListener)(r.exchange).OnFailure(failure, err)
		return
	}
	if failure != RelayTruncated {
		r.exchange.gate.logRateLimited("a resolver lookup failed", r.exchange.route, err)
	}
	r.onLookupEnded()
}

func (r *resolution) onLookupEnded() {
	r.exchange.beginCompletion()
	defer r.exchange.endCallback()
	r.endLookup()
}

// endLookup writes the result of a lookup that has no response to store.
func (r *resolution) endLookup() {
	if r.declared == ResultReleased {
		r.claim.ReleaseNotExecuted()
	} else {
		r.claim.Abandon()
	}
	r.exchange.tasks.count++
}

func (r *resolution) OnFirstWriteAttempt() {
	x := r.exchange
	x.beginCompletion()
	defer x.endCallback()
	switch {
	case r.declared == ResultStored:
		x.onFirstWriteAttempt()
	case x.aborted:
	case r.declared == ResultReleased:
		// The request competes for the key again. It may have lost its lease during the lookup.
		x.inspection.record = nil
		x.claim()
	default:
		x.rejectRequest(newUnresolvedProblem(r.unknown.NextLookupBackoff()))
	}
}

func (r *resolution) OnDone() { (*claimListener)(r.exchange).OnDone() }

// newUnresolvedProblem tells the client when a retry can cause the next lookup.
func newUnresolvedProblem(retryAfter time.Duration) *problem {
	p := outcomeUnknown.withDetail("the first attempt with this key may or may not have run, and the service has not yet said which; send this request again later")
	p.retryAfter = retryAfter
	return p
}
