package openapi

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

// These limits bound the search for fields, since schemas may be recursive or very wide.
const (
	maxHintDepth  = 4
	maxHintVisits = 2000
)

var (
	notAlphanumeric = regexp.MustCompile(`[^A-Za-z0-9]+`)
	accents         = regexp.MustCompile(`\p{Mn}`)
	wordBoundary    = regexp.MustCompile(`([a-z0-9])([A-Z])`)

	volatileName = regexp.MustCompile(`^(x-)?(((client|request|event|message)-)?timestamp|(client|request)-(date-)?time|ts|nonce|` +
		`(client-)?(request|trace|span|correlation)-?id|traceparent|(sent|requested|submitted|created|generated)-at|` +
		`attempt(-number|-count)?|retry(-count|-attempt)?|signature|user-agent|(client-)?ip-address|client-ip)$`)
	// dateTimeFormat also matches vendors' formats, such as ppaas_date_time_v3.
	dateTimeFormat = regexp.MustCompile(`(?i)date.?time`)
)

// toKebabCase converts name to lower-case ASCII words separated by dashes.
func toKebabCase(name string) string {
	name = wordBoundary.ReplaceAllString(accents.ReplaceAllString(norm.NFD.String(name), ""), "$1-$2")
	return strings.ToLower(strings.Trim(notAlphanumeric.ReplaceAllString(name, "-"), "-"))
}

// isVolatile reports whether a field's name or format suggests a new value on each attempt.
func isVolatile(name string, s shape) bool {
	return volatileName.MatchString(toKebabCase(name)) ||
		slices.ContainsFunc(s, func(s *schema) bool { return s.format != "" && dateTimeFormat.MatchString(s.format) })
}

// fieldFinder searches bodies for members. It caches each schema's parts, since operations share most of their schemas.
type fieldFinder struct {
	matches func(name string, s shape) bool
	cache   map[*schema][]part
}

func newFieldFinder(matches func(name string, s shape) bool) *fieldFinder {
	return &fieldFinder{matches, map[*schema][]part{}}
}

// part is a member or element that matches, or that has parts of its own.
type part struct {
	token   string
	shape   shape
	isMatch bool
}

func (f *fieldFinder) listParts(parent *schema) []part {
	parts, known := f.cache[parent]
	if known {
		return parts
	}
	add := func(token string, s shape, isMatch bool) {
		if !s.isReadOnly() && (isMatch || len(s.names())+len(s.elements()) > 0) {
			parts = append(parts, part{token, s, isMatch})
		}
	}
	own := shape{parent}
	for _, name := range own.names() {
		member := own.member(name)
		add(escapeToken.Replace(name), member, f.matches(name, member))
	}
	add("*", own.elements(), false)
	f.cache[parent] = parts
	return parts
}

// find returns pointers to the members that match, shallow ones first.
func (f *fieldFinder) find(body shape) (pointers []string) {
	type searchNode struct {
		shape   shape
		pointer string
		// ancestors holds the schemas on the path to this node, so that a recursive schema is visited once.
		ancestors shape
	}
	queue := []searchNode{{shape: body}}
	for i := 0; i < len(queue) && len(pointers) < maxListed; i++ {
		node := queue[i]
		for _, s := range node.shape {
			if slices.Contains(node.ancestors, s) {
				continue
			}
			for _, p := range f.listParts(s) {
				switch pointer := node.pointer + "/" + p.token; {
				case p.isMatch && !slices.Contains(pointers, pointer):
					pointers = append(pointers, pointer)
				case !p.isMatch && len(node.ancestors)+1 < maxHintDepth && len(queue) < maxHintVisits:
					queue = append(queue, searchNode{p.shape, pointer, append(slices.Clip(node.ancestors), s)})
				}
			}
		}
	}
	return pointers[:min(len(pointers), maxListed)]
}
