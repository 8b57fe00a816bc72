package filter

import (
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Host is the side of an exchange that talks to Envoy.
//
// A host calls Gate.Open, passes each event to the Exchange, performs the Step that it gets
// back, and at last calls Close. The calls for one exchange must not overlap. None blocks.
type Host interface {
	// Wake asks the host to call Resume soon. It comes from any goroutine, maybe before the
	// event that returns Pending has returned, and maybe after Close. It must not block, nor
	// call the exchange.
	Wake()
}

// RequestHead is a request's headers. The exchange keeps all of it, so the host must not reuse its memory.
type RequestHead struct {
	Method, Authority, Target string
	Headers                   httpmsg.Headers
	// Peer is the identity in the client's certificate; see PeerIdentity. A host need only
	// fill it in if Exchange.NeedsPeer says so.
	Peer   string
	Parent Parent
}

// PeerIdentity picks a caller's identity from its certificate, so that all hosts agree.
func PeerIdentity(uriSAN, dnsSAN, subject string) string {
	switch {
	case uriSAN != "":
		return uriSAN
	case dnsSAN != "":
		return dnsSAN
	}
	return subject
}

// ResponseHead is a response's headers. The exchange keeps all of it.
type ResponseHead struct {
	Status  int
	Headers httpmsg.Headers
	// Local is set for a reply made by Envoy or another filter, and for a response whose origin the host cannot tell.
	Local bool
	// Details is Envoy's response code details for a local reply.
	Details string
	// Attempts is how often the router tried the upstream, or -1 if the host cannot tell.
	// It matters for local replies, and whenever it is above 1.
	Attempts int
}

// Action is what a host does next.
type Action uint8

const (
	// Continue passes on all that is held in this direction, with the step's header edits.
	Continue Action = iota
	// NeedBody holds this direction, headers included, until the exchange has seen more of it.
	NeedBody
	// Pending holds this direction until a later step says otherwise. The exchange will call Wake.
	// Events that arrive meanwhile are passed on as usual.
	Pending
	// Reply answers the client; nothing reaches the service through Envoy. Only request events and
	// Resume return it, and only Close may follow.
	Reply
	// Idle changes nothing. Resume returns it when there is nothing to collect.
	Idle
)

// Step is the exchange's answer to an event. It is valid until the next call.
type Step struct {
	Action Action

	// Remove and then Set edit this direction's headers. They come only with a Continue
	// that passes those headers on.
	Remove []string
	Set    httpmsg.Headers

	// Watch comes with Continue. If false, the exchange needs no further event but Close;
	// passing more does no harm.
	Watch bool
	// Claimed comes with the Continue that sends a first attempt which must not be repeated.
	Claimed bool

	// Limit comes with NeedBody: the most bytes that will be held.
	Limit int
	// Hold comes with Pending: the longest that this direction can stay held.
	Hold time.Duration

	// Answer comes with Reply.
	Answer *Answer

	// Labels is set when they have changed.
	Labels *Labels
}

// Answer is a response that the filter gives by itself.
type Answer struct {
	// Response has no Content-Length among its headers; the host adds it where one belongs.
	httpmsg.Response
	// Verbatim marks a service's response, which Envoy should not rewrite. Otherwise it is an error of ours.
	Verbatim bool
	// Details is for Envoy's response code details.
	Details string
}

// The dynamic metadata that hosts set, for access logs.
const (
	MetadataNamespace   = "idemgate"
	MetadataFingerprint = "fingerprint"
	MetadataOutcome     = "outcome"
)

// Labels describe an exchange to Envoy.
type Labels struct {
	// Fingerprint and Outcome are dynamic metadata. Either is empty until it is known.
	Fingerprint, Outcome string
	exchange             *Exchange
}

// Tags calls yield with each tag for Envoy's own span.
func (l *Labels) Tags(yield func(name, value string)) {
	l.exchange.mu.Lock()
	report := l.exchange.report
	l.exchange.mu.Unlock()
	report.Attributes(yield)
}
