package policy

import (
	"strings"

	"github.com/idemgate/idemgate/canon/urlpath"
)

// entry is a route with the metadata that only this package uses.
type entry struct {
	Route
	hosts     []string
	positions positions
}

// table holds the routes of one host, in a tree for each method.
type table []methodTree

type methodTree struct {
	method string
	root   *node
}

// node is a trie node for a prefix of path segments.
type node struct {
	literals map[string]*node
	// folded maps a case-folded literal to the nodes of its letter cases, in document order.
	folded   map[string][]*node
	wildcard *node
	// exact is the route that ends at this node; open is the route that also matches further segments.
	exact, open *entry
}

func (t table) root(method string) *node {
	for i := range t {
		if t[i].method == method {
			return t[i].root
		}
	}
	return nil
}

// add inserts e, or returns the route that conflicts with it. If several do, it returns the first in document
// order, so that the error is deterministic.
func (t *table) add(e *entry) (conflict *entry) {
	t.visitOverlapping(&e.pattern, func(other *entry) {
		if e.pattern.Conflicts(&other.pattern) && (conflict == nil || other.positions.order < conflict.positions.order) {
			conflict = other
		}
	})
	if conflict != nil {
		return conflict
	}
	n := t.root(e.Method)
	if n == nil {
		n = &node{}
		*t = append(*t, methodTree{e.Method, n})
	}
	for _, segment := range e.pattern.Segments {
		n = n.addChild(segment)
	}
	if e.pattern.Open {
		n.open = e
	} else {
		n.exact = e
	}
	return nil
}

func (n *node) addChild(segment string) *node {
	if segment == Wildcard {
		if n.wildcard == nil {
			n.wildcard = &node{}
		}
		return n.wildcard
	}
	if n.literals == nil {
		n.literals, n.folded = map[string]*node{}, map[string][]*node{}
	}
	if n.literals[segment] == nil {
		child, key := &node{}, string(urlpath.AppendFolded(nil, []byte(segment)))
		n.literals[segment], n.folded[key] = child, append(n.folded[key], child)
	}
	return n.literals[segment]
}

// visitOverlapping visits every route that overlaps p. It may also visit routes that do not.
func (t table) visitOverlapping(p *Pattern, visit func(*entry)) {
	for _, tree := range t {
		if coversMethod(tree.method, p.Method) || coversMethod(p.Method, tree.method) {
			tree.root.visitOverlapping(p, 0, visit)
		}
	}
}

func (n *node) visitOverlapping(p *Pattern, depth int, visit func(*entry)) {
	if n == nil {
		return
	}
	if n.open != nil {
		visit(n.open)
	}
	if n.exact != nil && depth >= len(p.Segments) {
		visit(n.exact)
	}
	switch {
	case depth >= len(p.Segments) && !p.Open:
		return
	case depth < len(p.Segments) && p.Segments[depth] != Wildcard:
		n.literals[p.Segments[depth]].visitOverlapping(p, depth+1, visit)
	default:
		for _, child := range n.literals {
			child.visitOverlapping(p, depth+1, visit)
		}
	}
	n.wildcard.visitOverlapping(p, depth+1, visit)
}

// find returns the most specific route for a request. Routes do not conflict, so that is the first one found.
func (t table) find(method string, path *requestPath) *entry {
	if e := t.root(method).find(path, 0); e != nil {
		return e
	}
	if method == "HEAD" {
		if e := t.root("GET").find(path, 0); e != nil {
			return e
		}
	}
	return t.root("").find(path, 0)
}

func (n *node) find(path *requestPath, depth int) *entry {
	switch {
	case n == nil:
		return nil
	case depth == path.length && path.trailingSlash:
		return n.open
	case depth == path.length:
		return n.exact
	case depth == maxSegments:
		return n.open
	}
	var child *node
	if segment := path.segments[depth]; strings.Contains(segment, "%") {
		child = n.escapedChild(segment)
	} else {
		child = n.literals[segment]
	}
	if e := child.find(path, depth+1); e != nil {
		return e
	}
	if path.ignoreCase && n.folded != nil {
		for _, variant := range n.foldedChildren(path.segments[depth]) {
			if variant == child {
				continue
			}
			if e := variant.find(path, depth+1); e != nil {
				return e
			}
		}
	}
	if e := n.wildcard.find(path, depth+1); e != nil {
		return e
	}
	return n.open
}

func (n *node) escapedChild(segment string) *node {
	var buffer [maxSegmentSize]byte
	if decoded, ok := urlpath.Decode(buffer[:0], segment); ok {
		return n.literals[string(decoded)]
	}
	return nil
}

// foldedChildren returns the children whose literals equal segment under case folding.
func (n *node) foldedChildren(segment string) []*node {
	var decodeBuffer, foldBuffer [maxSegmentSize]byte
	decoded, ok := urlpath.Decode(decodeBuffer[:0], segment)
	if !ok {
		return nil
	}
	return n.folded[string(urlpath.AppendFolded(foldBuffer[:0], decoded))]
}
