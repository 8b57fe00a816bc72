package filter

import (
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// selectReplayableHeaders returns the headers that describe the response, without those about the exchange that carried it.
func selectReplayableHeaders(headers httpmsg.Headers, keepCookies bool) httpmsg.Headers {
	kept := make(httpmsg.Headers, 0, len(headers))
	for _, field := range headers {
		if !isPerExchangeHeader(field.Name) && (keepCookies || field.Name != "set-cookie") {
			kept = append(kept, field)
		}
	}
	for name := range headers.Tokens("connection") {
		kept = slices.DeleteFunc(kept, func(field httpmsg.Field) bool { return strings.EqualFold(field.Name, name) })
	}
	return kept
}

var perExchangePrefixes = []string{"ratelimit-", "x-ratelimit-", "x-rate-limit-", "x-b3-", "x-envoy-"}

func isPerExchangeHeader(name string) bool {
	switch name {
	case "content-type", "location", "etag":
		return false
	case "content-length", "date", "age", "server-timing", "ratelimit",
		"request-id", "x-request-id", "x-correlation-id", "x-amzn-requestid", "x-amz-request-id", "x-ms-request-id",
		"traceparent", "tracestate", "traceresponse", "b3", "x-trace-id", "x-amzn-trace-id", "x-cloud-trace-context", "uber-trace-id",
		httpmsg.HeaderReplayed, httpmsg.HeaderOutcome, httpmsg.HeaderRefused, httpmsg.HeaderLocalReply:
		return true
	}
	return httpmsg.IsHopByHop(name) || slices.ContainsFunc(perExchangePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
