package policy

import (
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
)

const (
	keyPlaceholder    = "{key}"
	recordPlaceholder = "{record}"

	defaultResolverDelay = 2 * time.Minute

	resolverPathPattern = `^/([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2}|\{key\}|\{record\})*$`
)

var resolverPathSyntax = regexp.MustCompile(resolverPathPattern)

// Resolver is the service's endpoint that reports the outcome of an attempt.
type Resolver struct {
	// Path is the template of the request target.
	Path string
	// After is the minimum age of an unknown record before the endpoint is queried.
	After time.Duration
}

// Target returns Path with {key} and {record} expanded and percent-encoded.
//
// It returns "" if Path has {key} before its query and key contains an empty segment, "." or "..". Proxies remove
// such segments even when they are encoded, so the service would report on another key. The record must then
// remain unknown.
func (r *Resolver) Target(key, recordID string) string {
	if path, _, _ := strings.Cut(r.Path, "?"); strings.Contains(path, keyPlaceholder) {
		for segment := range strings.SplitSeq(strings.ReplaceAll(key, `\`, "/"), "/") {
			if segment == "" || segment == "." || segment == ".." {
				return ""
			}
		}
	}
	return strings.NewReplacer(keyPlaceholder, escapeValue(key), recordPlaceholder, escapeValue(recordID)).Replace(r.Path)
}

// escapeValue percent-encodes every reserved character, so the result is valid in a path and in a query.
func escapeValue(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

var resolverFields = []field[Resolver]{
	{
		name: "path", missingHint: `write the service's lookup path, such as path: "/v1/payments/by-key/{key}"`,
		description: "The path and query of the lookup, with {key} or {record}.",
		schema:      `"type": "string", "allOf": [{"pattern": "` + strings.ReplaceAll(resolverPathPattern, `\`, `\\`) + `"}, {"pattern": "\\{(key|record)\\}"}]`,
		read:        (*Resolver).readPath,
	},
	{
		name: "after", defaultJSON: `"` + strict.FormatDuration(defaultResolverDelay) + `"`,
		description: "The minimum age of an unknown record before a lookup: up to 1d.",
		schema:      durationOrZeroSchema,
		read:        func(r *Resolver, v strict.Value) { r.After = v.Duration(r.After, 0, strict.Day) },
	},
}

func (r *Resolver) readPath(value strict.Value) {
	text, ok := value.Text()
	switch r.Path = text; {
	case !ok:
	case !resolverPathSyntax.MatchString(text):
		value.Errorf("expected a percent-encoded path that starts with / and has no placeholders other than {key} and {record}, found %s", strict.Quote(text))
	case !strings.Contains(text, keyPlaceholder) && !strings.Contains(text, recordPlaceholder):
		value.Errorf("%s contains neither {key} nor {record}, so every key would get the same result", strict.Quote(text))
	}
}

func (d *routeBuilder) readResolver(value strict.Value) {
	if d.Resolver = nil; !value.IsOff() {
		d.Resolver = &Resolver{After: defaultResolverDelay}
		readFields(d.Resolver, value, resolverFields)
	}
}

func (d *routeBuilder) checkResolver() {
	switch value := d.explicit("resolver"); {
	case d.Resolver == nil || d.Mode == Off:
	case !d.Relay:
		value.Errorf("lookups use the relay, and route %s has relay: false; remove that, or add resolver: off to the route", d.Name)
	case d.RetryUnknown:
		value.Errorf("route %s also has onUnknown: retry, which runs an unknown key again without a lookup; use onUnknown: hold, or add resolver: off to the route", d.Name)
	case d.Resolver.After >= d.Retention:
		value.Errorf("after (%s) is not shorter than the retention of %s, so the record would expire before a lookup",
			strict.FormatDuration(d.Resolver.After), strict.FormatDuration(d.Retention))
	}
}
