package filter

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// classifyResponse returns what a response's head means for the key. ResultStored means that the response should be recorded.
func classifyResponse(head *ResponseHead, route *policy.Route, isRefusedByInnerFilter bool) AttemptResult {
	switch {
	case isRefusedByInnerFilter:
		return ResultReleased
	case head.Local && wasNeverSent(head):
		return ResultReleased
	case head.Local:
		return ResultUnknown
	case head.Status < http.StatusOK:
		return ResultNotStored
	}
	if grpcStatus, isTrailersOnly := readGRPCStatus(head.Headers); isTrailersOnly {
		return classifyGRPCStatus(grpcStatus, head.Attempts, route)
	}
	return classifyStatus(route.Release.Has(head.Status), route.Unknown.Has(head.Status), head.Attempts)
}

func classifyGRPCStatus(grpcStatus, attemptCount int, route *policy.Route) AttemptResult {
	return classifyStatus(route.Release.HasGRPC(grpcStatus), route.Unknown.HasGRPC(grpcStatus), attemptCount)
}

// classifyStatus takes whether the status is in the route's release and unknown lists.
func classifyStatus(isRelease, isUnknown bool, attemptCount int) AttemptResult {
	switch {
	case isRelease && attemptCount <= 1:
		return ResultReleased
	case isRelease, isUnknown:
		// After a retry by the router, the status describes only the last attempt.
		return ResultUnknown
	}
	return ResultStored
}

// unsentDetails are prefixes of the response code details that prove that an attempt did not reach the upstream.
// Envoy may rename them; one that is not listed leaves the key unknown.
var unsentDetails = []string{
	"route_not_found", "cluster_not_found", "no_healthy_upstream", "maintenance_mode", "direct_response",
	"upstream_reset_before_response_started{local_connection_failure",
	"upstream_reset_before_response_started{remote_connection_failure",
	"upstream_reset_before_response_started{connection_timeout",
	"upstream_reset_before_response_started{overflow",
	"upstream_reset_before_response_started{remote_refused_stream_reset",
	// Rejections by filters, for a relay listener, which cannot report the router's attempts.
	"rbac_access_denied", "ext_authz_denied", "jwt_authn_access_denied", "local_rate_limited", "request_rate_limited",
	"fault_filter_abort",
}

func wasNeverSent(head *ResponseHead) bool {
	return head.Attempts == 0 || head.Attempts == 1 && slices.ContainsFunc(unsentDetails, func(prefix string) bool {
		return strings.HasPrefix(head.Details, prefix)
	})
}

// newRefusedHeader tells a filter closer to the client, by naming its record, that the request was not processed.
func newRefusedHeader(request httpmsg.Headers) httpmsg.Field {
	outer := request.Get(httpmsg.HeaderRecord)
	if _, err := store.ParseHash(outer); err != nil {
		outer = "-"
	}
	return httpmsg.Field{Name: httpmsg.HeaderRefused, Value: outer}
}
