package canon

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// maxRules limits the rules that overlapping wildcards can generate. Stored maps must still compile, so it must
// never decrease.
const maxRules = 10_000

type purpose uint8

const (
	toInclude purpose = iota
	toExclude
	toNormalize
)

// pattern is one of a map's pointers.
type pattern struct {
	field, text string
	tokens      []string
	purpose     purpose
	step        int
	// isMovableKey is set for a key under Options.KeyMayMove.
	isMovableKey bool
}

func readPatterns(o Options) ([]pattern, error) {
	var patterns []pattern
	for _, text := range o.Include {
		patterns = append(patterns, pattern{field: "include", text: text, purpose: toInclude})
	}
	for _, text := range o.Exclude {
		patterns = append(patterns, pattern{field: "exclude", text: text, purpose: toExclude})
	}
	for _, text := range slices.Sorted(maps.Keys(o.Normalize)) {
		step := slices.Index(Steps(), o.Normalize[text])
		if step < 0 {
			reason := fmt.Sprintf("has the unknown step %q; the steps are %s", o.Normalize[text], strings.Join(Steps(), ", "))
			return nil, &OptionError{"normalize", text, reason}
		}
		patterns = append(patterns, pattern{field: "normalize", text: text, purpose: toNormalize, step: step})
	}
	for _, text := range o.Keys {
		if _, err := ParsePointer(text); err != nil {
			return nil, &OptionError{"keyFrom", text, err.Error()}
		}
		patterns = append(patterns, pattern{field: "keyFrom", text: text, purpose: toExclude, isMovableKey: o.KeyMayMove})
	}
	for i := range patterns {
		p := &patterns[i]
		var err error
		if p.tokens, err = SplitPointer(p.text); err != nil && (p.purpose != toNormalize || p.text != "") {
			return nil, &OptionError{p.field, p.text, err.Error()}
		}
	}
	return patterns, nil
}

func (p pattern) withTokens(tokens []string) pattern {
	p.tokens = tokens
	return p
}

// compileRoots compiles the map's pointers for each kind of body.
func (m *Map) compileRoots() error {
	patterns, err := readPatterns(m.options)
	if err == nil {
		err = m.compileSchema(patterns)
	}
	if err != nil {
		return err
	}
	if m.schema != nil {
		var byNumber []pattern
		if byNumber, patterns, err = resolvePatterns(m.schema, patterns); err != nil {
			return err
		}
		if m.messageRules, err = compileMessageRules(m.schema, byNumber); err != nil {
			return err
		}
	}
	m.root, err = compileRules(patterns)
	return err
}

// compileRules returns the rule for the root of a body.
func compileRules(patterns []pattern) (*rule, error) {
	active := make([]int, len(patterns))
	for i := range active {
		active[i] = i
	}
	c := ruleCompiler{patterns: patterns, known: map[string]*rule{}}
	root := c.rule(0, active)
	if c.err != nil {
		return nil, c.err
	}
	return root, nil
}

// ruleCompiler builds one rule for each set of patterns that can be active at once, as in the subset construction
// of an automaton.
type ruleCompiler struct {
	patterns []pattern
	known    map[string]*rule
	err      *OptionError
}

func (c *ruleCompiler) filter(active []int, keep func(*pattern) bool) (kept []int) {
	for _, i := range active {
		if keep(&c.patterns[i]) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (c *ruleCompiler) containsPattern(active []int, test func(*pattern) bool) bool {
	return slices.ContainsFunc(active, func(i int) bool { return test(&c.patterns[i]) })
}

func includes(p *pattern) bool { return p.purpose == toInclude }

func (c *ruleCompiler) rule(depth int, active []int) *rule {
	key := fmt.Sprint(depth, active)
	if r := c.known[key]; r != nil {
		return r
	}
	if len(c.known) >= maxRules && len(active) > 0 {
		p := &c.patterns[active[0]]
		c.err = &OptionError{p.field, p.text, "is one of too many pointers, or of too many whose wildcards overlap"}
		return excluded
	}
	r := &rule{}
	c.known[key] = r
	for _, i := range active {
		if p := &c.patterns[i]; len(p.tokens) == depth {
			if r.included = r.included || includes(p); p.purpose == toNormalize {
				r.steps |= 1 << p.step
			}
		}
	}
	if r.selecting = !r.included && c.containsPattern(active, includes); r.selecting {
		r.whole = c.rule(depth, c.filter(active, func(p *pattern) bool { return !includes(p) }))
	}
	deeper := c.filter(active, func(p *pattern) bool { return len(p.tokens) > depth && (r.selecting || !includes(p)) })
	if r.leaf = len(deeper) == 0; r.leaf {
		r.others = unchanged
	} else {
		c.link(r, depth, deeper)
	}
	return r
}

// link adds the edges of r for the active patterns that are longer than depth.
func (c *ruleCompiler) link(r *rule, depth int, active []int) {
	follow := func(matches func(p *pattern, token string) bool) *rule {
		if c.err != nil {
			return excluded
		}
		next := c.filter(active, func(p *pattern) bool { return p.tokens[depth] == wildcard || matches(p, p.tokens[depth]) })
		switch {
		case c.containsPattern(next, func(p *pattern) bool { return p.purpose == toExclude && len(p.tokens) == depth+1 }):
			return excluded
		case r.selecting && !c.containsPattern(next, includes):
			return unselected
		}
		return c.rule(depth+1, next)
	}
	r.others = follow(func(*pattern, string) bool { return false })
	for _, i := range active {
		p := &c.patterns[i]
		name := p.tokens[depth]
		if name == wildcard {
			r.selectsAll = r.selectsAll || includes(p)
			continue
		}
		index, found := slices.BinarySearchFunc(r.edges, []byte(name), func(e *edge, name []byte) int { return jsondoc.CompareNames(e.name, name) })
		if !found {
			// Only include pointers ignore letter case: including too much causes a mismatch, never a wrong replay.
			matchesFolded := func(p *pattern, token string) bool { return includes(p) && strings.EqualFold(token, name) }
			exact := follow(func(p *pattern, token string) bool { return token == name || matchesFolded(p, token) })
			r.addEdge(index, []byte(name), exact, follow(matchesFolded))
		}
		if e := r.edges[index]; includes(p) {
			e.expected, r.selectsByName = true, r.selectsByName || e.index < 0
		} else if p.isMovableKey {
			e.leadsToKey = true
		}
	}
}

func (r *rule) addEdge(index int, name []byte, exact, variant *rule) {
	e := &edge{name: name, label: append(jsondoc.AppendString(nil, name), ':'), index: arrayIndex(name), exact: exact, variant: variant}
	if r.edges = slices.Insert(r.edges, index, e); e.index >= 0 {
		r.indexes = append(r.indexes, e)
	}
	// Some letters outside ASCII are a k or an s in another case, and longer.
	if r.lengths |= lengthBit(len(name)); jsondoc.PlainEnd(name, 0) < len(name) {
		r.lengths = ^uint64(0)
	}
}
