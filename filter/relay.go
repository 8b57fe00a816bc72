package filter

import (
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// Relay sends a first attempt on a connection that outlives the client.
type Relay interface {
	// Send never blocks and never resends. It calls listener on another goroutine, one call at a time,
	// and ends with a part that has End or with OnFailure. It does not use request after that call begins.
	Send(request *RelayRequest, listener RelayListener) RelayCall
}

// RelayRequest is a request as the upstream should receive it. The relay removes the hop-by-hop
// headers and sets the framing.
type RelayRequest struct {
	Method, Authority, Target string
	Headers                   httpmsg.Headers
	Body                      []byte
	Trailers                  httpmsg.Headers
	// Timeout limits the wait for the response's headers, and for each later part. A pause does not count.
	Timeout time.Duration
	// SendDeadline, unless zero, is checked immediately before the request is written. Past it, the call fails with RelayNotSent.
	SendDeadline time.Time
}

// RelayListener receives the response of a relayed attempt.
type RelayListener interface {
	// OnResponse returns false to pause reading until RelayCall.Resume.
	OnResponse(part *RelayPart) (wantsMore bool)
	// OnFailure receives an error that holds nothing of the request or the response.
	OnFailure(failure RelayFailure, err error)
}

// RelayPart is as much of a response as could be read without waiting.
type RelayPart struct {
	// Status and Headers are set in the first part. Names are in lower case, and hop-by-hop headers are removed.
	Status  int
	Headers httpmsg.Headers
	// Data is valid only during the call.
	Data []byte
	// End marks the last part, which has the trailers.
	End      bool
	Trailers httpmsg.Headers
}

// RelayCall controls an attempt in flight. Its methods never block or call the listener, and do nothing once the attempt has ended.
type RelayCall interface {
	// Resume ends a pause. It may be called before the OnResponse that causes the pause has returned.
	Resume()
	// Cancel stops reading the response, which leads to OnFailure unless the response has already ended.
	Cancel()
}

// RelayFailure says how far a failed attempt got.
type RelayFailure uint8

const (
	// RelayNotSent proves that the upstream did not process the request.
	RelayNotSent RelayFailure = iota
	// RelayReset means that the connection failed after sending began, and before the response's headers were complete.
	RelayReset
	// RelayTimeout means that the response's headers did not arrive within the timeout.
	RelayTimeout
	// RelayTruncated means that the headers arrived, and the body did not end properly or in time.
	RelayTruncated
)
