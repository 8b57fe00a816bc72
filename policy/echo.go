package policy

import (
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

const maxEchoHeaders = 16

// A client must not be able to set the response headers that have these names or prefixes.
var (
	reservedResponseHeaders  = []string{"cache-control", "etag", "location", "retry-after", "set-cookie", "www-authenticate"}
	reservedResponsePrefixes = []string{"access-control-", "content-", "grpc-", "idemgate-", "idempotent-", "idempotency-outcome", "x-envoy-"}
)

func readEchoHeaders(value strict.Value) (names []string) {
	items := value.Items()
	if len(items) > maxEchoHeaders {
		value.Errorf("expected at most %d headers, found %d", maxEchoHeaders, len(items))
		return nil
	}
	for _, item := range items {
		switch name := readHeaderName(item); {
		case slices.Contains(rotatingHeaders, name):
			item.Errorf("%s is a credential, which a response must not contain", name)
		case slices.Contains(reservedResponseHeaders, name),
			slices.ContainsFunc(reservedResponsePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
			item.Errorf("%s controls how a response is interpreted, so it cannot be copied from a request", name)
		default:
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}
