package policy

import (
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
)

const maxKeySources = 8

// HasKeySource reports whether KeyFrom has a source of the given kind.
func (r *Route) HasKeySource(kind SourceKind) bool {
	return slices.ContainsFunc(r.KeyFrom, func(s Source) bool { return s.Kind == kind })
}

func readKeyFrom(value strict.Value) (sources []Source) {
	items := []strict.Value{value}
	if value.IsList() {
		if items = value.Items(); len(items) == 0 || len(items) > maxKeySources {
			value.Errorf("expected a list of 1 to %d sources", maxKeySources)
			return nil
		}
	}
	for _, item := range items {
		var source Source
		switch {
		case item.IsMapping():
			source = readValueSource(item)
		case item.RawText() == "fingerprint":
			source = Source{Kind: FingerprintSource, Name: "fingerprint"}
		default:
			item.Expected("{header: NAME}, {body: POINTER}, {query: NAME}, {path: WILDCARD} or fingerprint")
		}
		if containsSource(sources, source.Name) {
			item.Errorf("%s is listed twice", strict.Quote(source.Name))
		} else if source.Name != "" {
			sources = append(sources, source)
		}
	}
	return sources
}

func containsSource(sources []Source, name string) bool {
	return slices.ContainsFunc(sources, func(s Source) bool { return s.Name == name })
}

// bindKeySources resolves the wildcards of KeyFrom in the route's pattern, and checks that no source is in the scope.
func (d *routeBuilder) bindKeySources() {
	d.KeyFrom = slices.Clone(d.KeyFrom)
	for i := range d.KeyFrom {
		source := &d.KeyFrom[i]
		if containsSource(d.Scope, source.Name) || slices.Contains(d.Credentials, source.Header) {
			d.explicit("scope").Errorf("%s is the key, so it cannot also say who the caller is", strict.Quote(source.Name))
		}
		if !d.pattern.bindWildcard(source) && d.Mode != Off {
			d.explicit("keyFrom").Errorf("%s has no segment {%s}", strict.Quote(d.pattern.String()), source.Parameter)
		}
	}
}

// excludeKey adds the route's key sources to the parts of a request that options omit.
func (r *Route) excludeKey(options *canon.Options) {
	options.KeyMayMove = len(r.KeyFrom) > 1
	for _, source := range r.KeyFrom {
		switch source.Kind {
		case HeaderSource:
			options.Headers = slices.DeleteFunc(slices.Clone(options.Headers), func(name string) bool { return name == source.Header })
		case BodySource:
			options.Keys = append(options.Keys, source.Pointer.String())
		case QuerySource:
			options.IgnoreQuery = append(slices.Clip(options.IgnoreQuery), source.Parameter)
		case WildcardSource:
			options.KeySegments = append(options.KeySegments, source.Segment)
		default:
		}
	}
}

// preservesKeys reports whether every request that has a key under previous has the same key under r.
func (r *Route) preservesKeys(previous *Route) bool {
	for _, old := range previous.KeyFrom {
		if !slices.ContainsFunc(r.KeyFrom, func(s Source) bool {
			return s.Kind == old.Kind && s.Segment == old.Segment && (s.Name == old.Name || s.Kind == WildcardSource)
		}) {
			return false
		}
	}
	// An added source takes precedence over the fingerprint.
	return !previous.HasKeySource(FingerprintSource) || len(r.KeyFrom) == len(previous.KeyFrom)
}

func (r *Route) describeKeyFrom() string {
	return strict.Quote(strings.Join(sourceNames(r.KeyFrom), ", "))
}

func sourceNames(sources []Source) (names []string) {
	for _, source := range sources {
		names = append(names, source.Name)
	}
	return names
}
