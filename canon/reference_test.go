package canon_test

// This file is an unoptimized reference implementation of docs/fingerprint.md, on a tree of values.

import (
	"bytes"
	"fmt"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"encoding/json/jsontext"

	"golang.org/x/text/unicode/norm"

	"github.com/idemgate/idemgate/canon"
)

type node struct {
	kind jsontext.Kind
	// text is a string's content, or the source text of a number or literal.
	text     string
	members  map[string]*node
	elements []*node
	// tag is set for a list that came from a form.
	tag string
}

var null = &node{kind: 'n', text: "null"}

func parseTree(t tester, text string, tagged bool) *node {
	t.Helper()
	d := jsontext.NewDecoder(strings.NewReader(text))
	var read func() *node
	read = func() *node {
		token, err := d.ReadToken()
		if err != nil {
			t.Fatalf("parsing %q: %v", text, err)
		}
		n := &node{kind: token.Kind(), text: token.String(), members: map[string]*node{}}
		for n.kind == '{' && d.PeekKind() != '}' {
			name := read().text
			n.members[name] = read()
		}
		for n.kind == '[' && d.PeekKind() != ']' {
			n.elements = append(n.elements, read())
		}
		if n.kind == '{' || n.kind == '[' {
			read()
		}
		if n.kind == '[' && tagged {
			n.tag, n.elements = n.elements[0].text, n.elements[1:]
		}
		return n
	}
	return read()
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text)
	return string(quoted)
}

func (n *node) canonical(double bool) string {
	var items []string
	switch n.kind {
	case '{':
		byUnits := func(a, b string) int { return slices.Compare(utf16.Encode([]rune(a)), utf16.Encode([]rune(b))) }
		for _, name := range slices.SortedFunc(maps.Keys(n.members), byUnits) {
			items = append(items, quote(name)+":"+n.members[name].canonical(double))
		}
		return "{" + strings.Join(items, ",") + "}"
	case '[':
		if n.tag != "" {
			items = append(items, quote(n.tag))
		}
		for _, element := range n.elements {
			items = append(items, element.canonical(double))
		}
		return "[" + strings.Join(items, ",") + "]"
	case '"':
		return quote(n.text)
	case '0':
		exact := exactNumber(n.text)
		if rounded, err := strconv.ParseFloat(exact, 64); double && err == nil {
			return exactNumber(strconv.FormatFloat(rounded, 'e', -1, 64))
		}
		return exact
	}
	return n.text
}

var numberPattern = regexp.MustCompile(`^(-?)(0|[1-9][0-9]*)(?:\.([0-9]+))?(?:[eE]([-+]?0*[0-9]{1,18}))?$`)

func exactNumber(text string) string {
	match := numberPattern.FindStringSubmatch(text)
	sign, digits := match[1], strings.TrimLeft(match[2]+match[3], "0")
	exponent, _ := strconv.Atoi(match[4])
	n := exponent + len(digits) - len(match[3])
	digits = strings.TrimRight(digits, "0")
	switch k := len(digits); {
	case k == 0:
		return "0"
	case k <= n && n <= 21:
		return sign + digits + strings.Repeat("0", n-k)
	case 0 < n && n <= 21:
		return sign + digits[:n] + "." + digits[n:]
	case -6 < n && n <= 0:
		return sign + "0." + strings.Repeat("0", -n) + digits
	}
	return fmt.Sprintf("%s%se%+d", sign, strings.TrimSuffix(digits[:1]+"."+digits[1:], "."), n-1)
}

func sameValue(a, b string) bool {
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	return x.Cmp(y) == 0
}

// referenceAccepts applies the rules that jsontext has, and the two limits that it lacks.
func referenceAccepts(body []byte) bool {
	if !jsontext.Value(body).IsValid() {
		return false
	}
	for d := jsontext.NewDecoder(bytes.NewReader(body)); ; {
		token, err := d.ReadToken()
		if err != nil {
			return true
		}
		if d.StackDepth() > 64 || token.Kind() == '0' && !numberPattern.MatchString(token.String()) {
			return false
		}
	}
}

// paths holds the remaining tokens of some pointers.
type paths [][]string

func split(pointers ...string) (p paths) {
	for _, pointer := range pointers {
		tokens, _ := canon.SplitPointer(pointer)
		p = append(p, tokens)
	}
	return p
}

func (p paths) has(test func([]string) bool) bool { return slices.ContainsFunc(p, test) }

func (p paths) endHere() bool { return p.has(func(tokens []string) bool { return len(tokens) == 0 }) }

func (p paths) into(name string, anyCase bool) (next paths) {
	for _, tokens := range p {
		if len(tokens) > 0 && (tokens[0] == "*" || tokens[0] == name || anyCase && strings.EqualFold(tokens[0], name)) {
			next = append(next, tokens[1:])
		}
	}
	return next
}

type selection struct {
	include, exclude paths
	steps            map[string]paths
}

func (s selection) into(name string) selection {
	next := selection{s.include.into(name, true), s.exclude.into(name, false), map[string]paths{}}
	for step, p := range s.steps {
		next.steps[step] = p.into(name, false)
	}
	return next
}

type referencePruner struct{ distinct, double, found bool }

func referencePrune(root *node, o canon.Options) (text string, matchedNothing bool) {
	s := selection{split(o.Include...), split(o.Exclude...), map[string]paths{}}
	for _, key := range o.Keys {
		s.exclude = append(s.exclude, split(key)...)
	}
	for pointer, step := range o.Normalize {
		s.steps[step] = append(s.steps[step], split(pointer)...)
	}
	p := referencePruner{distinct: o.Missing == "distinct", double: o.Numbers == "double"}
	pruned := p.prune(root, s)
	if matchedNothing = s.include != nil && (!p.found || !fits(root, s.include)); matchedNothing {
		s.include = nil
		pruned = p.prune(root, s)
	}
	return pruned.canonical(p.double), matchedNothing
}

var indexOrWildcard = regexp.MustCompile(`^(\*|0|[1-9][0-9]{0,8})$`)

func fits(n *node, include paths) bool {
	byName := include.has(func(tokens []string) bool { return !indexOrWildcard.MatchString(tokens[0]) })
	return n.kind == '{' || n.kind == '[' && n.tag != "?" && !byName
}

func (p *referencePruner) prune(n *node, s selection) *node {
	if s.include != nil && (s.include.endHere() || !fits(n, s.include)) {
		s.include, p.found = nil, p.found || n.kind != 'n'
	}
	switch {
	case n.kind == '{':
		return p.object(n, s)
	case n.kind == '[' && n.tag != "?":
		return p.list(n, s)
	case n.kind == '"':
		return normalized(n.text, s.steps)
	}
	return n
}

func (p *referencePruner) object(n *node, s selection) *node {
	members := maps.Clone(n.members)
	for _, tokens := range s.include {
		if name := tokens[0]; name != "*" && members[name] == nil && !p.distinct {
			members[name] = null
		}
	}
	out := &node{kind: '{', members: map[string]*node{}}
	for name, value := range members {
		if next := s.into(name); !next.exclude.endHere() && (s.include == nil || next.include != nil) {
			out.members[name] = p.prune(value, next)
		}
	}
	return out
}

func (p *referencePruner) list(n *node, s selection) *node {
	out, length := &node{kind: '[', tag: n.tag}, 0
	keepsNull := s.include == nil || p.distinct || s.include.has(func(tokens []string) bool { return tokens[0] == "*" })
	for i, value := range n.elements {
		switch next := s.into(strconv.Itoa(i)); {
		case next.exclude.endHere():
		case s.include != nil && next.include == nil:
			out.elements = append(out.elements, null)
		default:
			if out.elements = append(out.elements, p.prune(value, next)); keepsNull || value.kind != 'n' {
				length = len(out.elements)
			}
		}
	}
	if out.elements = out.elements[:length]; s.steps["set"].endHere() {
		slices.SortFunc(out.elements, func(a, b *node) int { return strings.Compare(a.canonical(p.double), b.canonical(p.double)) })
	}
	return out
}

var timestampPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d[Tt]\d\d:\d\d:\d\d)(\.\d+)?([Zz]|[-+](?:[01]\d|2[0-3]):[0-5]\d)$`)

func normalized(text string, steps map[string]paths) *node {
	if steps["trim"].endHere() {
		text = strings.TrimSpace(text)
	}
	if steps["nfc"].endHere() {
		text = norm.NFC.String(text)
	}
	if steps["lowercase"].endHere() {
		text = strings.ToLower(text)
	}
	if steps["decimal"].endHere() && numberPattern.MatchString(text) {
		return &node{kind: '0', text: text}
	}
	if match := timestampPattern.FindStringSubmatch(text); steps["timestamp"].endHere() && match != nil {
		instant, err := time.Parse(time.RFC3339, strings.ToUpper(match[1]+match[3]))
		if instant = instant.UTC(); err == nil && instant.Year() >= 0 && instant.Year() <= 9999 {
			text = instant.Format("2006-01-02T15:04:05") + strings.TrimSuffix(strings.TrimRight(match[2], "0"), ".") + "Z"
		}
	}
	return &node{kind: '"', text: text}
}
