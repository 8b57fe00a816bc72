package canon

import "github.com/idemgate/idemgate/canon/internal/jsondoc"

// maxNullBytes limits the null members that are written for absent ones. Otherwise a long array of {} would grow
// by the size of the map for every three input bytes.
const maxNullBytes = 64 << 10

// absence selects the output for an included member that is absent or null.
type absence uint8

const (
	// absentDistinct writes the member as it was sent.
	absentDistinct absence = iota
	// absentAsNull and absentOmitted both make absent and null equal.
	absentAsNull
	absentOmitted
)

// pruner writes the parts of a document that a map's rules select. It handles every structured kind of body.
type pruner struct {
	jsondoc.Writer
	absence absence
	// found is set once an include pointer has matched a non-null value.
	found     bool
	nullBytes int
	// edgeMembers is a stack. For each edge of each open object's rule, it holds the index of the member with that
	// name, or -1.
	edgeMembers []int
	normalizer
}

// writeBody writes the document, and reports whether the included pointers matched nothing.
func (p *pruner) writeBody(root *rule, absence absence) (matchedNothing bool) {
	p.absence, p.found, p.nullBytes = absence, false, 0
	start, pos := len(p.Out), p.Root()
	if root.selecting && p.canDescend(pos, root) {
		if p.prune(pos, root); p.nullBytes > maxNullBytes {
			p.Out, p.absence, p.nullBytes = p.Out[:start], absentOmitted, 0
			p.prune(pos, root)
		}
		if p.found {
			return false
		}
		p.Out = p.Out[:start]
	}
	if root.selecting {
		p.prune(pos, root.whole)
	} else {
		p.prune(pos, root)
	}
	return root.selecting
}

// canDescend reports whether the pointers of the selecting rule r apply to the children of the value at pos.
func (p *pruner) canDescend(pos jsondoc.Cursor, r *rule) bool {
	return p.Text[pos.Offset] == '{' || !r.selectsByName && p.IsList(pos)
}

func (p *pruner) prune(pos jsondoc.Cursor, r *rule) jsondoc.Cursor {
	first, included := p.Text[pos.Offset], r.included
	if r.selecting && !p.canDescend(pos, r) {
		r, included = r.whole, true
	}
	if included && first != 'n' {
		p.found = true
	}
	switch {
	case r.changesNothing():
	case first == '{' && !r.leaf:
		return p.pruneObject(pos, r)
	case first == '"' && r.steps != 0:
		return p.normalizeString(pos, r.steps)
	case p.IsList(pos):
		return p.pruneList(pos, r)
	}
	return p.Write(pos)
}

// pruneObject merges two sorted lists: the rule's edges, and the other retained members.
func (p *pruner) pruneObject(pos jsondoc.Cursor, r *rule) jsondoc.Cursor {
	edges, others := len(p.edgeMembers), len(p.Order)
	end := p.matchMembers(pos, r)
	edgeMembers, rest := p.edgeMembers[edges:], p.Order[others:]
	p.SortMembers(rest)
	p.Out = append(p.Out, '{')
	for i, e := range r.edges {
		for ; len(rest) > 0 && jsondoc.CompareNames(p.Name(&p.Members[rest[0].Index]), e.name) < 0; rest = rest[1:] {
			p.pruneOther(rest[0].Index, r)
		}
		if e.exact.keeps() {
			p.pruneEdgeMember(edgeMembers[i], e)
		}
	}
	for _, item := range rest {
		p.pruneOther(item.Index, r)
	}
	p.Close('}')
	p.edgeMembers, p.Order = p.edgeMembers[:edges], p.Order[:others]
	return end
}

// matchMembers pushes an object's retained members onto p.edgeMembers and p.order.
func (p *pruner) matchMembers(pos jsondoc.Cursor, r *rule) jsondoc.Cursor {
	edges, last := len(p.edgeMembers), -1
	for range r.edges {
		p.edgeMembers = append(p.edgeMembers, -1)
	}
	members, keepsOthers := p.Members, r.others.keeps()
	for i := p.FirstMember(pos); i >= 0; i = members[i].Sibling() {
		m, keeps := &members[i], keepsOthers
		if last = i; r.mayMatch(m) {
			next, edge := r.member(p.Name(m))
			if keeps = edge < 0 && next.keeps(); edge >= 0 {
				p.edgeMembers[edges+edge] = i
			}
		}
		if keeps {
			p.Order = jsondoc.Push(p.Order, jsondoc.SortItem{Key: jsondoc.SortKey(p.Name(m)), Index: i})
		}
	}
	return p.AfterObject(pos, last)
}

// pruneEdgeMember writes the member at index, which is -1 if the edge's member is absent.
func (p *pruner) pruneEdgeMember(index int, e *edge) {
	if e.leadsToKey && index >= 0 && p.containsOnlyKeys(p.ValueOf(index), e.exact) {
		index = -1
	}
	missing := e.expected && p.absence != absentDistinct && (index < 0 || p.Text[p.Members[index].Value] == 'n')
	switch {
	case !missing && index >= 0:
		p.Out = append(p.Out, e.label...)
		p.pruneValueOf(index, e.exact)
	case missing && p.absence == absentAsNull && p.nullBytes <= maxNullBytes:
		p.Out = append(append(p.Out, e.label...), "null,"...)
		p.nullBytes += len(e.label) + len("null")
	}
}

// containsOnlyKeys reports whether the value at pos is an object with no content other than movable keys.
func (p *pruner) containsOnlyKeys(pos jsondoc.Cursor, r *rule) bool {
	if p.Text[pos.Offset] != '{' {
		return false
	}
	for i := p.FirstMember(pos); i >= 0; i = p.Members[i].Sibling() {
		next, edgeIndex := r.member(p.Name(&p.Members[i]))
		if next.keeps() && (edgeIndex < 0 || !r.edges[edgeIndex].leadsToKey || !p.containsOnlyKeys(p.ValueOf(i), next)) {
			return false
		}
	}
	return true
}

// pruneOther writes a member whose name does not equal the name of any edge of r.
func (p *pruner) pruneOther(index int, r *rule) {
	m, next := &p.Members[index], r.others
	if r.mayMatch(m) {
		next, _ = r.member(p.Name(m))
	}
	p.Out = p.AppendName(p.Out, m)
	p.pruneValueOf(index, next)
}

func (p *pruner) pruneValueOf(index int, r *rule) {
	if m := &p.Members[index]; m.Verbatim && r.changesNothing() {
		p.found = p.found || r.included && p.Text[m.Value] != 'n'
		p.Out = append(p.Out, p.Text[m.Value:m.End]...)
	} else {
		p.prune(p.ValueOf(index), r)
	}
	p.Out = append(p.Out, ',')
}

// pruneList writes null for an element that is not included, so that later ones keep their index.
func (p *pruner) pruneList(pos jsondoc.Cursor, r *rule) jsondoc.Cursor {
	// Under a wildcard the length is significant, so trailing nulls are retained.
	dropFinalNulls := r.selecting && !r.selectsAll && p.absence != absentDistinct
	asSet := r.steps&(1<<setStep) != 0
	open := p.OpenList(pos)
	if p.Out = append(p.Out, p.Text[pos.Offset:open.Offset]...); p.Tagged {
		p.Out = append(p.Out, ',')
	}
	base, gaps := len(p.elements), 0
	pos, more := p.NextElement(open)
	for index := 0; more; index++ {
		switch next := r.element(index); {
		case next == excluded:
			pos = p.Skip(pos)
		case next == unselected || dropFinalNulls && p.Text[pos.Offset] == 'n':
			pos, gaps = p.Skip(pos), gaps+1
		default:
			for ; gaps > 0; gaps-- {
				p.Out = append(p.Out, "null"...)
				p.endElement(len(p.Out)-len("null"), asSet)
			}
			start := len(p.Out)
			pos = p.prune(pos, next)
			p.endElement(start, asSet)
		}
		pos, more = p.NextElement(pos)
	}
	p.sortElements(base)
	p.Close(']')
	return pos
}

func (p *pruner) endElement(start int, asSet bool) {
	if asSet {
		p.elements = jsondoc.Push(p.elements, span{uint32(start), uint32(len(p.Out))})
	}
	p.Out = jsondoc.Push(p.Out, ',')
}
