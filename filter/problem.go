package filter

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// problemKind is one row of the table of errors in docs/responses.md.
type problemKind struct {
	status  int
	name    string
	title   string
	outcome Outcome
	// transient says that the same request may succeed soon.
	transient bool
}

var (
	fingerprintMismatch   = &problemKind{422, "FingerprintMismatch", "The key is bound to another request", Mismatch, false}
	requestInProgress     = &problemKind{409, "RequestInProgress", "The first attempt is still running", InProgress, true}
	outcomeUnknown        = &problemKind{409, "OutcomeUnknown", "The first attempt's outcome is unknown", Unknown, false}
	responseNotStored     = &problemKind{409, "ResponseNotStored", "The first attempt's response was not stored", NotStored, false}
	callerChanged         = &problemKind{409, "CallerChanged", "The key belongs to another credential", CallerChanged, false}
	fingerprintCollision  = &problemKind{409, "FingerprintCollision", "Two requests have one fingerprint", Collision, false}
	keyMissing            = &problemKind{400, "KeyMissing", "The idempotency key is missing", Rejected, false}
	keyInvalid            = &problemKind{400, "KeyInvalid", "The idempotency key is invalid", Rejected, false}
	scopeMissing          = &problemKind{400, "ScopeMissing", "The caller cannot be identified", Rejected, false}
	bodyInvalid           = &problemKind{400, "BodyInvalid", "The body cannot be fingerprinted", Rejected, false}
	bodyTooLarge          = &problemKind{413, "BodyTooLarge", "The body is too large", Rejected, false}
	upgradeNotSupported   = &problemKind{400, "UpgradeNotSupported", "A protocol upgrade cannot have an idempotency key", Rejected, false}
	streamingNotSupported = &problemKind{400, "StreamingNotSupported", "A streaming call cannot have an idempotency key", Rejected, false}
	protocolNotSupported  = &problemKind{400, "ProtocolNotSupported", "This protocol cannot have an idempotency key here", Rejected, false}
	expectationFailed     = &problemKind{417, "ExpectationFailed", "The request's body did not arrive", Rejected, false}
	tooManyRequests       = &problemKind{429, "TooManyRequests", "The caller is using too much of the idempotency filter", Failed, true}
	storeUnavailable      = &problemKind{503, "StoreUnavailable", "The idempotency store is unavailable", Failed, true}
	overloaded            = &problemKind{503, "Overloaded", "The idempotency filter is overloaded", Failed, true}
	loopDetected          = &problemKind{508, "LoopDetected", "The request came back to its own filter", Failed, false}
	internalError         = &problemKind{500, "InternalError", "The idempotency filter failed", Failed, false}

	// The relay's own responses to a first attempt.
	serviceUnreachable = &problemKind{503, "ServiceUnreachable", "The service cannot be reached", Miss, true}
	upstreamReset      = &problemKind{502, "UpstreamReset", "The service did not respond", Miss, false}
	upstreamTimeout    = &problemKind{504, "UpstreamTimeout", "The service did not respond in time", Miss, false}
	responseTruncated  = &problemKind{502, "ResponseCut", "The service's response was truncated", Miss, false}
	responseTooLarge   = &problemKind{502, "ResponseTooLarge", "The service's response is too large", Miss, false}
)

// problem is an error for the client.
type problem struct {
	*problemKind
	document problemDocument
	// retryAfter is set for a problem that is not transient by its kind, but may be gone after this time.
	retryAfter time.Duration
}

// problemDocument is the body, in the format of RFC 9457.
type problemDocument struct {
	Type           string   `json:"type"`
	Title          string   `json:"title"`
	Status         int      `json:"status"`
	Detail         string   `json:"detail"`
	Error          string   `json:"error"`
	Record         string   `json:"record,omitempty"`
	Expected       string   `json:"expected,omitempty"`
	Received       string   `json:"received,omitempty"`
	Version        string   `json:"version,omitempty"`
	Changed        []string `json:"changed,omitzero"`
	OriginalStatus int      `json:"original_status,omitempty"`
}

func (k *problemKind) withDetail(detail string) *problem {
	return &problem{problemKind: k, document: problemDocument{Type: "urn:idemgate:error:" + k.name, Title: k.title, Status: k.status, Detail: detail, Error: k.name}}
}

func newInProgressProblem() *problem {
	return requestInProgress.withDetail("the first attempt with this key has not finished; send this request again")
}

func newUnreadableProblem() *problem {
	return storeUnavailable.withDetail("this key's record cannot be read")
}

func newNotStoredProblem(status int) *problem {
	if status == 0 {
		return responseNotStored.withDetail("an operator confirmed that the first attempt with this key ran, but supplied no response")
	}
	p := responseNotStored.withDetail("the first attempt with this key ran, but its response was truncated or too large to store")
	p.document.OriginalStatus = status
	return p
}

func newMismatchProblem(record *store.Record, received canon.Fingerprint, changed []string) *problem {
	p := fingerprintMismatch.withDetail("this key was first used for a different request; use a new key for a new request")
	p.document.Expected, p.document.Received, p.document.Version = record.Fingerprint.String(), received.String(), record.Version
	p.document.Changed = append([]string{}, changed...)
	return p
}

func newTooLargeProblem(route *policy.Route) *problem {
	return bodyTooLarge.withDetail("the body is over this route's limit of " + strconv.Itoa(route.MaxRequestBytes) + " bytes")
}

func newBodyProblem(route *policy.Route, err error) *problem {
	if errors.Is(err, canon.ErrTooLarge) {
		return newTooLargeProblem(route)
	}
	return bodyInvalid.withDetail(err.Error())
}

// newOverloadProblem returns the problem for a pool's error, or nil if err is nil.
func newOverloadProblem(err error, resource string) *problem {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, budget.ErrCallerLimit):
		return tooManyRequests.withDetail("this caller has reached its share of " + resource + "; nothing was sent to the service")
	}
	return overloaded.withDetail(resource + " is at capacity; nothing was sent to the service")
}

func newMemoryProblem(err error) *problem {
	return newOverloadProblem(err, "the filter's memory budget")
}

// newResponse encodes the problem for a client of protocol. It names the caller's record, if it has one.
func (p *problem) newResponse(c *caller, protocol Protocol) LocalResponse {
	if c.isIdentified() {
		p.document.Record = c.identity.ID.String()
	}
	response := LocalResponse{Details: "idemgate_" + p.name}
	if protocol == HTTP {
		response.Response = p.encodeHTTP()
	} else {
		response.Response = p.encodeRPC(protocol)
	}
	return response
}

func (p *problem) encodeHTTP() httpmsg.Response {
	body, _ := json.Marshal(&p.document) // Strings and numbers always encode.
	headers := append(make(httpmsg.Headers, 0, 4), httpmsg.Field{Name: "content-type", Value: "application/problem+json"})
	if p.transient || p.retryAfter > 0 {
		seconds := max(int(math.Ceil(p.retryAfter.Seconds())), 1)
		headers = append(headers, httpmsg.Field{Name: "retry-after", Value: strconv.Itoa(seconds)})
	}
	return httpmsg.Response{Status: p.status, Headers: headers, Body: append(body, '\n')}
}

// InternalErrorResponse is what a host sends if it fails before the request is forwarded.
func InternalErrorResponse(protocol Protocol) *LocalResponse {
	return new(internalError.withDetail("the filter failed; send this request again with the same key").newResponse(&caller{}, protocol))
}

// IncompleteResponse is what a host that cannot stream sends in place of a response that was reset or is over maxSize bytes.
func IncompleteResponse(protocol Protocol, status int, wasReset bool, maxSize int) *LocalResponse {
	p := newTruncatedProblem(status)
	if !wasReset {
		p = responseTooLarge.withDetail(fmt.Sprintf("the service responded with %d, but its body is over the %d bytes that this host can deliver", status, maxSize))
	}
	return new(p.newResponse(&caller{}, protocol))
}

func newTruncatedProblem(status int) *problem {
	return responseTruncated.withDetail("the service responded with " + strconv.Itoa(status) + ", but its response was truncated")
}
