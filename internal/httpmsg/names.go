package httpmsg

import "strings"

// The headers that idemgate itself reads and writes.
const (
	// HeaderFingerprint and HeaderRecord reach the service with a first attempt.
	HeaderFingerprint = "idempotency-fingerprint"
	HeaderRecord      = "idempotency-record"
	// HeaderBypassed marks a request forwarded unguarded under failurePolicy: Ignore.
	HeaderBypassed = "idempotency-bypassed"
	// HeaderOutcome on the upstream's response overrides what its status means for the key.
	HeaderOutcome = "idempotency-outcome"
	// HeaderReplayed marks a response that came from a record.
	HeaderReplayed = "idempotent-replayed"
	// HeaderRefused tells a filter closer to the client that the upstream did not process the request.
	HeaderRefused = "idemgate-refused"
	// HeaderLocalReply carries the details of a relay listener's own responses.
	HeaderLocalReply = "idemgate-local-reply"
	// HeaderMaxRetries set to 0 switches the router's retries off.
	HeaderMaxRetries = "x-envoy-max-retries"
	// HeaderPerTryTimeout set to 0 switches hedging off, also where the retry policy does not apply to the request.
	HeaderPerTryTimeout = "x-envoy-upstream-rq-per-try-timeout-ms"
)

// IsHopByHop reports whether name concerns one connection only (RFC 9110, section 7.6.1).
func IsHopByHop(name string) bool {
	switch name {
	case "connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade":
		return true
	}
	return false
}

// Tokens calls yield with each trimmed, non-empty member of the comma-separated lines of name.
func (h Headers) Tokens(name string) func(yield func(string) bool) {
	return func(yield func(string) bool) {
		for i := range h {
			if h[i].Name != name {
				continue
			}
			for token := range strings.SplitSeq(h[i].Value, ",") {
				if token = strings.Trim(token, " \t"); token != "" && !yield(token) {
					return
				}
			}
		}
	}
}
