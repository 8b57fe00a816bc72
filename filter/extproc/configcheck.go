package extproc

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	modev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_proc/v3"
	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/idemgate/idemgate/filter"
)

// misconfiguration is a setting of Envoy that weakens a guarantee.
type misconfiguration uint8

const (
	observabilityMode misconfiguration = iota
	bodyModes
	noOverrides
	duplexRejected
	leakedRequest
	noRequestHeaders
	hiddenHeaders
	noResponseAttributes
	noPeerAttributes
	noClusterAttributes
	noVersionAttributes
	routerRetries
	shortTimeout
	smallBuffer
	trailersAlone
	misconfigurationCount
)

// diagnostics pairs each symptom with the line to change in Envoy's ext_proc filter.
var diagnostics = [misconfigurationCount]struct{ symptom, change string }{
	observabilityMode: {"Envoy ignores the processor's replies, so nothing is guarded",
		"observability_mode: false (to observe, use mode: observe in the policy)"},
	bodyModes: {"Envoy sends bodies without waiting for a decision, so requests are rejected",
		"request_body_mode: NONE, response_body_mode: NONE and send_body_without_waiting_for_header_response: false"},
	noOverrides: {"Envoy did not hold a guarded request for its body, so the request was rejected",
		"allow_mode_override: true, with no allowed_override_modes"},
	duplexRejected: {"a stream ended before its body; unless its client disconnected, Envoy rejects mode overrides, and guarded requests fail",
		"allow_mode_override: true, with no allowed_override_modes"},
	leakedRequest: {"a guarded request reached the service unchecked, so guarded requests from this Envoy are rejected from now on",
		"allow_mode_override: true, with no allowed_override_modes; then restart idemgate serve"},
	noRequestHeaders: {"a request reached the service without being sent to the processor",
		"request_header_mode: SEND"},
	hiddenHeaders: {"a message lacks a pseudo-header, so its request failed",
		"remove forward_rules"},
	noResponseAttributes: {"the service's responses cannot be distinguished from Envoy's own, so keys may be left unknown",
		"response_attributes: [response.code_details, upstream.request_attempt_count]"},
	noPeerAttributes: {"a route's scope is the peer, and a request had no client certificate or Envoy does not send its identity",
		"request_attributes: [connection.uri_san_peer_certificate, connection.dns_san_peer_certificate, connection.subject_peer_certificate]"},
	noClusterAttributes: {"Envoy does not send the route's cluster, so guarded requests are rejected",
		"request_attributes: [xds.cluster_name, has(xds.cluster_name)]"},
	noVersionAttributes: {"Envoy does not send its version, so replays and relayed responses are not streamed, and keyed gRPC calls are rejected",
		"request_attributes: [" + minorVersionAttribute + ", " + patchVersionAttribute + "]"},
	routerRetries: {"Envoy's router retried a first attempt, which may have run more than once, so first attempts that this Envoy would forward are rejected from now on",
		"mutation_rules: {allow_expression: {regex: x-envoy-(max-retries|upstream-rq-per-try-timeout-ms)}}, or use a relay; then restart idemgate serve"},
	shortTimeout: {"a stream ended after Envoy's default message timeout; unless its client disconnected at that time, Envoy is aborting slow attempts",
		"message_timeout: 10s, max_message_timeout: 3600s and failure_mode_allow: false"},
	smallBuffer: {"a body within maxRequestBytes was rejected: it overflowed Envoy's buffer, or had trailers and no Trailer header",
		"per_connection_buffer_limit_bytes on the listener, or request_body_buffer_limit on the route, above maxRequestBytes"},
	trailersAlone: {"a request with trailers and no body was rejected, since ext_proc cannot edit its headers",
		"set relay in idemgate's settings"},
}

const (
	logInterval = time.Minute
	// A hold that is canceled between these was probably ended by Envoy's default message timeout, 200 ms.
	earliestTimeout, latestTimeout = 150 * time.Millisecond, 400 * time.Millisecond
)

// configChecker logs the misconfigurations that the streams reveal.
type configChecker struct {
	log         *slog.Logger
	logLimiters [misconfigurationCount]rate.Sometimes
	// longHolds is set once a hold has outlasted the default message timeout.
	longHolds atomic.Bool
	// duplexAccepted is set once Envoy has sent a body in full duplex.
	duplexAccepted atomic.Bool

	// blockedPeers is a set of blockedPeer, and hasBlockedPeers avoids the look-up.
	blockedPeers    sync.Map
	hasBlockedPeers atomic.Bool
}

func newConfigChecker(log *slog.Logger) *configChecker {
	c := &configChecker{log: log}
	for i := range c.logLimiters {
		c.logLimiters[i].Interval = logInterval
	}
	return c
}

// blockedPeer is an Envoy whose misconfiguration has let a request run unguarded.
type blockedPeer struct {
	envoy            string
	misconfiguration misconfiguration
}

func (c *configChecker) report(kind misconfiguration) {
	c.logLimiters[kind].Do(func() { c.log.Error(diagnostics[kind].symptom, "change", diagnostics[kind].change) })
}

func (c *configChecker) observeHold(duration time.Duration, replied bool) {
	switch {
	case c.longHolds.Load():
	case duration > latestTimeout && replied:
		c.longHolds.Store(true)
	case duration > earliestTimeout && duration <= latestTimeout && !replied:
		c.report(shortTimeout)
	}
}

// observeDuplexEnd takes whether a request that was switched to full duplex got any further message.
func (c *configChecker) observeDuplexEnd(hasMessage bool) {
	switch {
	case c.duplexAccepted.Load():
	case hasMessage:
		c.duplexAccepted.Store(true)
	default:
		c.report(duplexRejected)
	}
}

// blockPeer is permanent: the only way to learn whether the configuration is fixed would be to risk another request.
func (c *configChecker) blockPeer(ctx context.Context, kind misconfiguration) {
	c.blockedPeers.Store(blockedPeer{readPeerAddress(ctx), kind}, true)
	c.hasBlockedPeers.Store(true)
	c.report(kind)
}

func (c *configChecker) isPeerBlocked(ctx context.Context, kind misconfiguration) bool {
	if !c.hasBlockedPeers.Load() {
		return false
	}
	_, found := c.blockedPeers.Load(blockedPeer{readPeerAddress(ctx), kind})
	return found
}

// readPeerAddress is the same for all of one Envoy's workers.
func readPeerAddress(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		if address, ok := p.Addr.(*net.TCPAddr); ok {
			return address.IP.String()
		}
	}
	return ""
}

// checkProtocol checks a stream's first message for modes in which nothing can be guarded.
func (s *stream) checkProtocol(first *extprocv3.ProcessingRequest) (usable bool, err error) {
	if first.GetObservabilityMode() {
		s.checker.report(observabilityMode)
		// Envoy has forwarded the request already. An error would only fail its response.
		s.finished = true
		return false, nil
	}
	config := first.GetProtocolConfig()
	if config.GetSendBodyWithoutWaitingForHeaderResponse() ||
		config.GetRequestBodyMode() >= modev3.ProcessingMode_FULL_DUPLEX_STREAMED ||
		config.GetResponseBodyMode() >= modev3.ProcessingMode_FULL_DUPLEX_STREAMED {
		return false, s.rejectMisconfigured(bodyModes)
	}
	return true, nil
}

// rejectMisconfigured responds to the client itself, since Envoy may be set to forward a request when a stream fails.
func (s *stream) rejectMisconfigured(kind misconfiguration) error {
	s.checker.report(kind)
	response := *filter.InternalErrorResponse(s.protocol)
	response.Details = "idemgate_Misconfigured"
	s.labels = nil
	return s.sendLocalResponse(&response)
}
