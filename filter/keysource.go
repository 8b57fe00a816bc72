package filter

import (
	"fmt"
	"iter"
	"net/url"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/policy"
)

// findHeadValues yields each value of a header, query or wildcard source. An invalid escape is left as it is.
func findHeadValues(route *policy.Route, head *RequestHead, source *policy.Source) iter.Seq[string] {
	return func(yield func(string) bool) {
		switch source.Kind {
		case policy.HeaderSource:
			for i := range head.Headers {
				if head.Headers[i].Name == source.Header && !yield(head.Headers[i].Value) {
					return
				}
			}
		case policy.QuerySource:
			_, query, _ := strings.Cut(head.Target, "?")
			for parameter := range strings.SplitSeq(query, "&") {
				name, value, _ := strings.Cut(parameter, "=")
				if decodeEscapes(name, url.QueryUnescape) == source.Parameter && !yield(decodeEscapes(value, url.QueryUnescape)) {
					return
				}
			}
		case policy.WildcardSource:
			if segments := strings.Split(route.CleanPath(head.Target), "/"); source.Segment+1 < len(segments) {
				yield(decodeEscapes(segments[source.Segment+1], url.PathUnescape))
			}
		default:
		}
	}
}

func decodeEscapes(text string, unescape func(string) (string, error)) string {
	if decoded, err := unescape(text); err == nil {
		return decoded
	}
	return text
}

// readHeadKeys reads the key sources that are not in the body.
func (c *caller) readHeadKeys(route *policy.Route, head *RequestHead) {
	for i := range route.KeyFrom {
		source := &route.KeyFrom[i]
		for text := range findHeadValues(route, head, source) {
			c.addKey(route, source, text)
		}
	}
	if !route.HasKeySource(policy.BodySource) {
		c.checkKeyPresence(route)
	}
}

func (c *caller) addBodyKey(route *policy.Route, source *policy.Source, found canon.Found) {
	switch {
	case found.Scalar:
		c.addKey(route, source, found.Text)
	case found.Count == 1:
		c.rejectKey(describeSource(*source) + " is neither a string nor a number")
	case found.Count > 1:
		c.rejectKey(describeSource(*source) + " is repeated")
	}
}

// addKey reads one value of source. All values of all sources must be the same key.
func (c *caller) addKey(route *policy.Route, source *policy.Source, text string) {
	key, err := text, error(nil)
	if source.Kind == policy.HeaderSource {
		key, err = ParseKey(text)
	} else if err = checkKey(key); len(route.KeyFrom) > 1 {
		// The same text in a header must be the same key.
		key = collapseRepetitions(key)
	}
	switch {
	case c.problem != nil:
	case err != nil:
		c.rejectKey(fmt.Sprintf("%s: %v", describeSource(*source), err))
	case c.keySource == nil:
		if c.key, c.keySource = key, source; key != text && source.Kind == policy.HeaderSource && strings.Contains(text, ",") {
			c.format1Key, _ = parseSingleKey(text)
		}
	case key != c.key && c.keySource == source:
		c.rejectKey(describeSource(*source) + " is repeated with different keys")
	case key != c.key:
		c.rejectKey(describeSource(*c.keySource) + " and " + describeSource(*source) + " have different keys")
	}
}

func (c *caller) rejectKey(detail string) {
	c.key = ""
	c.setProblem(keyInvalid.withDetail(detail))
}

// checkKeyPresence handles a request without a key, once all sources other than the fingerprint have been read.
func (c *caller) checkKeyPresence(route *policy.Route) {
	switch {
	case c.keySource != nil || c.problem != nil || route.HasKeySource(policy.FingerprintSource):
	case route.KeyRequired:
		descriptions := make([]string, len(route.KeyFrom))
		for i, source := range route.KeyFrom {
			descriptions[i] = describeSource(source)
		}
		c.setProblem(keyMissing.withDetail("this route needs a key in " + strings.Join(descriptions, " or ")))
	default:
		c.unkeyed = true
	}
}
