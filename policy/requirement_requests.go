package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/idemgate/idemgate/canon/urlpath"
)

// This file enumerates one request for each class of requests that a set's routes can distinguish.

// maxEnumerationSteps bounds the comparisons of a segment with a route, and so the time and memory for one rule.
const maxEnumerationSteps = 200_000

// enumerateMethods returns one method for each class of the methods that rule matches.
func enumerateMethods(rule *Pattern, s *Set) []string {
	var distinct []string
	hasUnnamed := false
	// No route can name TRACE.
	for _, method := range append(slices.Clone(methods), "TRACE") {
		if !coversMethod(rule.Method, method) {
			continue
		}
		isNamed := slices.ContainsFunc(s.entries, func(e *entry) bool { return e.Method != "" && coversMethod(e.Method, method) })
		if isNamed || !hasUnnamed {
			distinct, hasUnnamed = append(distinct, method), hasUnnamed || !isNamed
		}
	}
	return distinct
}

// pathPrefix is a class of path prefixes.
type pathPrefix struct {
	example string
	// candidates are the routes that match the prefix in some letter case.
	candidates []candidateRoute
	// caseHistory records the segments that selected between literals that differ only in letter case. It
	// determines the order in which matching visits those literals.
	caseHistory string
}

type candidateRoute struct {
	*entry
	// exactCase is set if the prefix has the letter case of the route's literals.
	exactCase bool
}

// enumeratePaths returns one path for each class of the paths that rule matches, in any letter case. It extends
// all prefixes by one segment at a time, and merges those that every continuation would route identically.
func enumeratePaths(rule *Pattern, s *Set) (paths []string, complete bool) {
	var root pathPrefix
	for _, e := range s.entries {
		if coversMethod(e.Method, rule.Method) || coversMethod(rule.Method, e.Method) {
			root.candidates = append(root.candidates, candidateRoute{e, true})
		}
	}
	maxDepth := len(rule.Segments)
	if rule.Open {
		maxDepth = max(maxDepth, s.depth) + 1
	}
	remainingSteps := maxEnumerationSteps
	for depth, prefixes := 0, []pathPrefix{root}; depth <= maxDepth; depth++ {
		var extended []pathPrefix
		seen := map[string]bool{}
		for _, prefix := range prefixes {
			if depth >= len(rule.Segments) {
				paths = append(paths, cmp.Or(prefix.example, "/"))
			}
			if depth == maxDepth || depth >= len(rule.Segments) && len(prefix.candidates) == 0 {
				continue
			}
			ruleSegment := Wildcard
			if depth < len(rule.Segments) {
				ruleSegment = rule.Segments[depth]
			}
			for child := range prefix.extend(depth, ruleSegment) {
				if remainingSteps -= 1 + len(child.candidates); remainingSteps < 0 {
					return nil, false
				}
				if key := child.computeKey(); !seen[key] {
					seen[key], extended = true, append(extended, child)
				}
			}
		}
		prefixes = extended
	}
	return paths, true
}

func (p *pathPrefix) computeKey() string {
	key := []byte(p.caseHistory)
	for _, c := range p.candidates {
		key = fmt.Appendf(key, " %d%t", c.positions.order, c.exactCase)
	}
	return string(key)
}

// extend yields p with each class of segment at depth that ruleSegment matches.
func (p *pathPrefix) extend(depth int, ruleSegment string) func(yield func(pathPrefix) bool) {
	var wildcards []candidateRoute
	byFoldedLiteral := map[string][]candidateRoute{}
	for _, c := range p.candidates {
		switch segments := c.pattern.Segments; {
		case depth < len(segments) && segments[depth] != Wildcard:
			folded := foldCase(segments[depth])
			byFoldedLiteral[folded] = append(byFoldedLiteral[folded], c)
		case depth < len(segments) || c.pattern.Open:
			wildcards = append(wildcards, c)
		}
	}
	classes := []string{ruleSegment}
	if ruleSegment == Wildcard {
		unmatched := "x"
		for byFoldedLiteral[unmatched] != nil {
			unmatched += "x"
		}
		classes = append([]string{unmatched}, slices.Sorted(maps.Keys(byFoldedLiteral))...)
	}
	return func(yield func(pathPrefix) bool) {
		for _, class := range classes {
			matching := byFoldedLiteral[foldCase(class)]
			var literals []string
			for _, c := range matching {
				literals = append(literals, c.pattern.Segments[depth])
			}
			literals = slices.Compact(slices.Sorted(slices.Values(literals)))
			segments := literals
			if variant, found := findUnusedCase(class, literals); found {
				segments = append(segments, variant)
			}
			for _, segment := range segments {
				child := pathPrefix{p.example + "/" + url.PathEscape(segment), slices.Clone(wildcards), p.caseHistory}
				if len(literals) > 1 {
					child.caseHistory += fmt.Sprintf("%d%q", depth, segment)
				}
				for _, c := range matching {
					child.candidates = append(child.candidates, candidateRoute{c.entry, c.exactCase && c.pattern.Segments[depth] == segment})
				}
				if !yield(child) {
					return
				}
			}
		}
	}
}

func foldCase(text string) string { return string(urlpath.AppendFolded(nil, []byte(text))) }

// findUnusedCase returns text in a letter case that is not among used, if there is one.
func findUnusedCase(text string, used []string) (variant string, found bool) {
	// Each iteration visits a distinct variant, so there are at most len(used)+1.
	for variants, i := []string{text}, 0; i < len(variants); i++ {
		if !slices.Contains(used, variants[i]) {
			return variants[i], true
		}
		for offset, letter := range variants[i] {
			// Folding maps U+0130 and U+0131 to i, and SimpleFold does not.
			for _, other := range []rune{unicode.SimpleFold(letter), 'i', 'İ', 'ı'} {
				if other != letter && foldCase(string(other)) == foldCase(string(letter)) {
					changed := variants[i][:offset] + strings.Replace(variants[i][offset:], string(letter), string(other), 1)
					if !slices.Contains(variants, changed) {
						variants = append(variants, changed)
					}
				}
			}
		}
	}
	return "", false
}
