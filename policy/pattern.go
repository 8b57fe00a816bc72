package policy

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/internal/strict"
)

// These limits allow matching without heap allocations.
const (
	maxSegments    = 32
	maxSegmentSize = urlpath.MaxLiteralSize
)

// methods is a fixed list, because a misspelled method would silently leave its route unguarded.
var methods = []string{
	"POST", "PUT", "PATCH", "DELETE", "GET", "HEAD", "OPTIONS", "QUERY",
	"COPY", "LINK", "LOCK", "MERGE", "MKCOL", "MOVE", "PROPPATCH", "PURGE", "UNLINK", "UNLOCK",
}

// Wildcard represents {name} in Pattern.Segments. A literal is never empty.
const Wildcard = ""

// Pattern is a parsed match.
type Pattern struct {
	// Method and Path are the source text. Method is empty if the pattern matches every method.
	Method, Path string
	// Segments holds decoded literals and Wildcard.
	Segments []string
	// Open is set by a final {name...} or slash: any further segments match.
	Open bool
}

func (p *Pattern) String() string { return strings.TrimSpace(p.Method + " " + p.Path) }

// ParsePattern reads a route's match.
func ParsePattern(text string) (Pattern, error) {
	var p Pattern
	switch words := strings.Fields(text); len(words) {
	case 1:
		p.Path = words[0]
	case 2:
		p.Method, p.Path = words[0], words[1]
	default:
		return p, errors.New(`expected one method and one path, such as "POST /v1/payments"`)
	}
	if p.Method != "" && !slices.Contains(methods, p.Method) {
		return p, fmt.Errorf("unknown method %s; %s", strict.Quote(p.Method), strict.Hint(p.Method, methods))
	}
	if p.Path[0] != '/' {
		return p, errors.New(`the path must start with "/"; host names go under hosts`)
	}
	if i := strings.IndexAny(p.Path, "?#;"); i >= 0 {
		return p, fmt.Errorf("routes match on the path alone: remove %s", strict.Quote(p.Path[i:]))
	}
	if strings.Count(p.Path, "/") > maxSegments {
		return p, fmt.Errorf("the path has more than %d segments", maxSegments)
	}
	err := p.parsePath()
	return p, err
}

func (p *Pattern) parsePath() error {
	parts := strings.Split(p.Path[1:], "/")
	var names []string
	for i, part := range parts {
		last := i == len(parts)-1
		switch {
		case part == "" && last:
			p.Open = true
		case part == "{$}" && last:
			// Matching ignores a trailing slash, so {$} has no effect.
		case strings.ContainsAny(part, "{}"):
			name, open, err := parseWildcard(part, last)
			if err != nil {
				return err
			}
			if slices.Contains(names, name) {
				return fmt.Errorf("the wildcard name %s is used twice", strict.Quote(name))
			}
			names = append(names, name)
			if p.Open = open; !open {
				p.Segments = append(p.Segments, Wildcard)
			}
		default:
			literal, err := parseLiteral(part)
			if err != nil {
				return err
			}
			p.Segments = append(p.Segments, literal)
		}
	}
	return nil
}

func parseWildcard(part string, last bool) (name string, open bool, err error) {
	name, opened := strings.CutPrefix(part, "{")
	name, closed := strings.CutSuffix(name, "}")
	if !opened || !closed {
		return "", false, fmt.Errorf("a wildcard must be a whole segment, such as /{id}/, and %s is not", strict.Quote(part))
	}
	name, open = strings.CutSuffix(name, "...")
	if (open || name == "$") && !last {
		return "", false, fmt.Errorf("%s must end the path", strict.Quote(part))
	}
	valid := name != ""
	for i, r := range name {
		valid = valid && (r == '_' || unicode.IsLetter(r) || i > 0 && unicode.IsDigit(r))
	}
	if !valid {
		return "", false, fmt.Errorf("the name in %s must be letters, digits and underscores, and not start with a digit", strict.Quote(part))
	}
	return name, open, nil
}

func parseLiteral(part string) (string, error) {
	literal, err := url.PathUnescape(part)
	switch {
	case err != nil:
		return "", fmt.Errorf("%s has a %% without two hex digits", strict.Quote(part))
	case literal == "" || literal == "." || literal == "..":
		return "", errors.New(`requests are cleaned of "//", "." and ".." before matching, so this path never matches`)
	case len(literal) > maxSegmentSize:
		return "", fmt.Errorf("a segment is longer than %d bytes", maxSegmentSize)
	case strings.Contains(part, "*") || part[0] == ':' || part[0] == '<':
		// The wildcard syntax of other routers would be a literal here, and the route would match nothing.
		return "", fmt.Errorf("%s is no wildcard: write {name} for one segment or {name...} for the rest, or percent-encode a literal", strict.Quote(part))
	}
	return literal, nil
}

// Conflicts reports whether some request matches both patterns while neither is the more specific.
func (p *Pattern) Conflicts(q *Pattern) bool {
	// pWider: p matches a request that q does not.
	pWider, qWider := !coversMethod(q.Method, p.Method), !coversMethod(p.Method, q.Method)
	if pWider && qWider {
		return false
	}
	for i := range min(len(p.Segments), len(q.Segments)) {
		switch a, b := p.Segments[i], q.Segments[i]; {
		case a == b:
		case a == Wildcard:
			pWider = true
		case b == Wildcard:
			qWider = true
		default:
			return false
		}
	}
	switch longer := len(p.Segments) - len(q.Segments); {
	case longer < 0 && p.Open:
		pWider = true
	case longer > 0 && q.Open:
		qWider = true
	case longer != 0 || p.Open != q.Open:
		return false
	}
	return pWider == qWider
}

func coversMethod(wide, narrow string) bool {
	return wide == narrow || wide == "" || wide == "GET" && narrow == "HEAD"
}
