package doctor

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/policy"
)

// coverage is how many of a policy route's requests an Envoy route matches.
type coverage uint8

const (
	matchesNone coverage = iota
	// matchesSome is also the result when the comparison cannot be decided.
	matchesSome
	matchesAll
)

// computeCoverage compares an Envoy RouteMatch with a policy's pattern.
func computeCoverage(match *node, pattern policy.Pattern) coverage {
	result := computePathCoverage(match, pattern)
	for _, header := range match.get("headers").items() {
		method := cmp.Or(header.get("string_match", "exact"), header.get("exact_match")).text()
		switch {
		case header.get("name").text() != ":method" || method == "" || pattern.Method == "" || header.get("invert_match").isTrue():
			result = min(result, matchesSome)
		case !strings.EqualFold(method, pattern.Method):
			return matchesNone
		}
	}
	for _, condition := range []string{"query_parameters", "cookies", "runtime_fraction", "grpc", "tls_context", "dynamic_metadata", "filter_state"} {
		if match.get(condition).isSet() {
			result = min(result, matchesSome)
		}
	}
	return result
}

func computePathCoverage(match *node, pattern policy.Pattern) coverage {
	switch {
	case match.get("prefix") != nil:
		return computePrefixCoverage(match.get("prefix").text(), pattern, false)
	case match.get("path_separated_prefix") != nil:
		return computePrefixCoverage(match.get("path_separated_prefix").text(), pattern, true)
	case match.get("path") != nil:
		path := match.get("path").text()
		segmentCount := strings.Count(strings.TrimSuffix(path, "/"), "/")
		if segmentCount < len(pattern.Segments) {
			return matchesNone
		}
		if result := computePrefixCoverage(path, pattern, true); result == matchesNone || !pattern.Open && path == pattern.Path {
			return result
		}
	case match.get("safe_regex") != nil:
		expression := match.get("safe_regex", "regex").text()
		if !pattern.Open && !slices.Contains(pattern.Segments, policy.Wildcard) && matchesRegex(expression, pattern.Path) {
			return matchesAll
		}
		if compiled, err := regexp.Compile(strings.TrimPrefix(expression, "^")); err == nil {
			prefix, _ := compiled.LiteralPrefix()
			return min(matchesSome, computePrefixCoverage(prefix, pattern, false))
		}
	case match.get("connect_matcher") != nil:
		return matchesNone
	}
	return matchesSome
}

// computePrefixCoverage compares segment by segment. Unless wholeSegments is set, the prefix may end inside a segment.
func computePrefixCoverage(prefix string, pattern policy.Pattern, wholeSegments bool) coverage {
	segments := strings.Split(strings.TrimPrefix(prefix, "/"), "/")
	result := matchesAll
	for i, segment := range segments {
		isLast := i == len(segments)-1
		if isLast && segment == "" && (i == 0 || i < len(pattern.Segments) || pattern.Open) {
			break
		}
		if i >= len(pattern.Segments) {
			// The policy also guards its path with a trailing slash.
			if pattern.Open || isLast && segment == "" {
				return matchesSome
			}
			return matchesNone
		}
		literal := pattern.Segments[i]
		if isLast && !wholeSegments && literal != policy.Wildcard {
			literal = literal[:min(len(literal), len(segment))]
		}
		if literal != policy.Wildcard && !strings.EqualFold(literal, segment) {
			return matchesNone
		}
		if literal != segment {
			result = matchesSome
		}
	}
	return result
}

// matchesRegex applies Envoy's semantics: the expression must match all of text.
func matchesRegex(expression, text string) bool {
	matched, _ := regexp.MatchString("^(?:"+expression+")$", text)
	return matched
}

// servesAnyHost reports whether Envoy can select virtualHost for one of a policy's hosts.
// exactDomains has the domains of the whole route table, which take precedence over a wildcard.
func servesAnyHost(virtualHost *node, hosts []string, exactDomains map[string]bool) bool {
	if len(hosts) == 0 {
		return true
	}
	for _, domain := range virtualHost.get("domains").items() {
		for _, host := range hosts {
			domain, host := normalizeHost(domain.text()), normalizeHost(host)
			if matchesWildcard(host, domain) || matchesWildcard(domain, host) && !exactDomains[host] {
				return true
			}
		}
	}
	return false
}

func normalizeHost(authority string) string {
	if host, _, err := net.SplitHostPort(authority); err == nil {
		authority = host
	}
	return strings.ToLower(strings.Trim(authority, "[]"))
}

func matchesWildcard(pattern, host string) bool {
	prefix, suffix, hasWildcard := strings.Cut(pattern, "*")
	return pattern == host || hasWildcard && strings.HasPrefix(host, prefix) && strings.HasSuffix(host, suffix)
}
