package policy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/strict"
)

const maxScopeSources = 16

var (
	headerSyntax = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}$")

	wildcardNameSyntax = regexp.MustCompile(`^[^{}/. ]+$`)

	// rotatingHeaders carry tokens that one caller may change between attempts.
	rotatingHeaders = []string{"authorization", "proxy-authorization", "cookie"}
	// attemptHeaders differ from one attempt to the next.
	attemptHeaders = []string{
		"date", "content-length", "traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid",
		"x-amzn-trace-id", "x-cloud-trace-context", "x-envoy-attempt-count", "x-request-id",
	}

	namedSources = map[string]SourceKind{"peer": PeerSource, "host": HostSource, "path": PathSource}
)

func headerSource(name string) Source {
	return Source{Kind: HeaderSource, Name: "header:" + name, Header: name}
}

func readScope(value strict.Value) (sources []Source, credentials []string) {
	if !value.IsList() {
		if value.RawText() != "shared" {
			value.Expected("shared or a list, such as [{header: x-account-id}] or [peer]")
		}
		return nil, nil
	}
	items := value.Items()
	if len(items) == 0 || len(items) > maxScopeSources {
		value.Errorf("expected shared or a list of 1 to %d sources", maxScopeSources)
		return nil, nil
	}
	seen := map[string]bool{}
	for _, item := range items {
		source, credential := readScopeItem(item)
		switch {
		case source.Name == "":
			continue
		case seen[source.Name]:
			item.Errorf("%s is listed twice", strict.Quote(source.Name))
		case credential:
			credentials = append(credentials, source.Header)
		default:
			sources = append(sources, source)
		}
		seen[source.Name] = true
	}
	slices.SortFunc(sources, func(a, b Source) int { return strings.Compare(a.Name, b.Name) })
	slices.Sort(credentials)
	return sources, credentials
}

// readScopeItem returns a source with an empty Name after it reports an error.
func readScopeItem(item strict.Value) (source Source, credential bool) {
	if !item.IsMapping() {
		if item.RawText() == "shared" {
			item.Errorf("shared stands alone: write scope: shared")
			return Source{}, false
		}
		word := item.Choice("peer", "host", "path", "{header: NAME}", "{body: POINTER}", "{credential: NAME}")
		kind, named := namedSources[word]
		if !named && word != "" {
			item.Expected("a mapping without quotes")
		}
		return Source{Kind: kind, Name: word}, false
	}
	kind, value := readOneOf(item, "header", "body", "credential")
	if kind == "body" {
		return readBodySource(value), false
	}
	name := readHeaderName(value)
	switch {
	case name == "":
	case slices.Contains(attemptHeaders, name):
		value.Errorf("%s differs on every attempt, so a retry would look like another caller", name)
	case kind == "header" && slices.Contains(rotatingHeaders, name):
		value.Errorf("%s can change between attempts, and a retry would then run again as a new caller; write {credential: %s}, or name a header that an earlier filter sets", name, name)
	default:
		return headerSource(name), kind == "credential"
	}
	return Source{}, false
}

// readValueSource reads a source of keyFrom or correlate. Its Name is empty after an error.
func readValueSource(item strict.Value) Source {
	kind, value := readOneOf(item, "header", "body", "query", "path")
	switch kind {
	case "body":
		return readBodySource(value)
	case "query":
		if name, ok := value.Text(); ok && name == "" {
			value.Errorf("expected the name of a query parameter")
		} else if ok {
			return Source{Kind: QuerySource, Name: "query:" + name, Parameter: name}
		}
	case "path":
		if name, ok := value.Text(); ok && !wildcardNameSyntax.MatchString(name) {
			value.Errorf("expected the name of a wildcard in match, without braces, found %s", strict.Quote(name))
		} else if ok {
			return Source{Kind: WildcardSource, Name: "path:" + name, Parameter: name}
		}
	case "header":
		if name := readHeaderName(value); slices.Contains(rotatingHeaders, name) {
			value.Errorf("%s names a caller, not one of its requests", name)
		} else if name != "" {
			return headerSource(name)
		}
	}
	return Source{}
}

// bindWildcard sets the Segment of a WildcardSource. It returns false if p has no such single-segment wildcard.
func (p *Pattern) bindWildcard(source *Source) bool {
	if source.Kind == WildcardSource {
		source.Segment = slices.Index(strings.Split(p.Path[1:], "/"), "{"+source.Parameter+"}")
	}
	return source.Segment >= 0
}

// readOneOf reads a mapping that has exactly one of kinds. Otherwise the value is absent.
func readOneOf(item strict.Value, kinds ...string) (kind string, value strict.Value) {
	members := slices.DeleteFunc(item.Members(), func(m strict.Member) bool { return !m.Present() })
	if len(members) != 1 {
		item.Errorf("expected exactly one of %s", strings.Join(kinds, ", "))
		return "", strict.Value{}
	}
	return members[0].Name, item.Object(kinds...).Get(members[0].Name)
}

func readBodySource(value strict.Value) Source {
	text, ok := value.Text()
	if !ok {
		return Source{}
	}
	pointer, err := canon.ParsePointer(text)
	if err != nil {
		value.Errorf("%s %v", strict.Quote(text), err)
		return Source{}
	}
	return Source{Kind: BodySource, Name: "body:" + pointer.String(), Pointer: pointer}
}

// readHeaderName returns a name in lower case, or "" if it has reported an error.
func readHeaderName(value strict.Value) string {
	text, ok := value.Text()
	name := strings.ToLower(text)
	switch {
	case !ok:
	case name == "host" || name == ":authority" || name == ":path":
		value.Errorf("%s is not read as a header; a scope can list host and path", name)
	case !headerSyntax.MatchString(text):
		value.Errorf("%s is not a header name", strict.Quote(text))
	case httpmsg.IsHopByHop(name):
		value.Errorf("%s concerns one connection, and Envoy removes it", name)
	case name == httpmsg.HeaderFingerprint || name == httpmsg.HeaderRecord || name == httpmsg.HeaderBypassed:
		value.Errorf("%s is set by idemgate itself", name)
	default:
		return name
	}
	return ""
}
