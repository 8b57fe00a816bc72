package jsondoc

// fixedCopySize is longer than most members.
const fixedCopySize = 64

// Writer appends the values of a scanned document to Out, in the encoding of RFC 8785. Its methods take the cursor
// of a value and return the cursor after it.
type Writer struct {
	Scanner
	Out []byte
	// Order is a stack: it holds the members of each open object, sorted.
	Order []SortItem
}

// Write appends the value at p.
func (w *Writer) Write(p Cursor) Cursor {
	switch w.Text[p.Offset] {
	case '{':
		return w.writeObject(p)
	case '[':
		return w.writeArray(p)
	case '"':
		w.Out, p.Offset = appendCanonicalString(w.Out, w.Text, p.Offset)
	case 't', 'n':
		w.Out = append(w.Out, w.Text[p.Offset:p.Offset+4]...)
		p.Offset += 4
	case 'f':
		w.Out = append(w.Out, "false"...)
		p.Offset += 5
	default:
		end, form := ScanNumber(w.Text, p.Offset)
		if form == canonicalNumber && !w.Doubles {
			w.Out = append(w.Out, w.Text[p.Offset:end]...)
		} else {
			w.Out = AppendNumber(w.Out, w.Text[p.Offset:end], w.Doubles)
		}
		p.Offset = end
	}
	return p
}

func (w *Writer) writeArray(p Cursor) Cursor {
	w.Out = append(w.Out, '[')
	p.Offset++
	p, more := w.NextElement(p)
	for more {
		p, more = w.NextElement(w.Write(p))
		w.Out = Push(w.Out, ',')
	}
	w.Close(']')
	return p
}

func (w *Writer) writeObject(p Cursor) Cursor {
	base, last := len(w.Order), -1
	text, members := w.Text, w.Members
	for i := w.FirstMember(p); i >= 0; i = members[i].Sibling() {
		if len(w.Order) == cap(w.Order) {
			w.Order = GrowIfNearlyFull(w.Order)
		}
		if m := &members[i]; m.Plain && int(m.Name) <= len(text)-8 {
			w.Order = append(w.Order, SortItem{Key: plainKey(wordAt(text, int(m.Name)), m.NameEnd-m.Name), Index: i})
		} else {
			w.Order = append(w.Order, SortItem{Key: SortKey(w.Name(m)), Index: i})
		}
		last = i
	}
	order := w.Order[base:]
	w.SortMembers(order)
	out := append(w.Out, '{')
	for _, item := range order {
		m := &members[item.Index]
		if !m.escaped && m.Value == m.NameEnd+2 {
			from, to := int(m.Name-1), int(m.End)
			if !m.Verbatim {
				to = int(m.Value)
			}
			// A fixed-size copy is inlined.
			if n := len(out); to-from <= fixedCopySize && from+fixedCopySize <= len(text) && n+fixedCopySize <= cap(out) {
				piece := [fixedCopySize]byte(text[from : from+fixedCopySize])
				*(*[fixedCopySize]byte)(out[n : n+fixedCopySize]) = piece
				out = out[:n+to-from]
			} else {
				out = append(out, text[from:to]...)
			}
		} else if out = w.AppendName(out, m); m.Verbatim {
			out = append(out, text[m.Value:m.End]...)
		}
		if !m.Verbatim {
			w.Out = out
			w.Write(w.ValueOf(item.Index))
			out = w.Out
		}
		out = append(out, ',')
	}
	w.Out, w.Order = CloseWith(out, '}'), w.Order[:base]
	return w.AfterObject(p, last)
}

// SortMembers sorts the members in list into canonical order.
func (w *Writer) SortMembers(list []SortItem) {
	if len(list) > 1 {
		SortByName(list, 0, func(index int) []byte { return w.Name(&w.Members[index]) })
	}
}

// AppendName appends the canonical name of m and a colon.
func (d *Document) AppendName(dst []byte, m *Member) []byte {
	if m.escaped {
		return append(AppendString(dst, d.Name(m)), ':')
	}
	return append(append(dst, d.Text[m.Name-1:m.NameEnd+1]...), ':')
}

// Close is CloseWith for w.Out.
func (w *Writer) Close(bracket byte) { w.Out = CloseWith(w.Out, bracket) }

// CloseWith ends an object or array in which a comma follows every item.
func CloseWith(out []byte, bracket byte) []byte {
	if last := len(out) - 1; out[last] == ',' {
		out[last] = bracket
		return out
	}
	return append(out, bracket)
}

// Footprint returns the total capacity of the buffers of w, in bytes.
func (w *Writer) Footprint() int {
	return cap(w.Out) + cap(w.names) + 24*cap(w.Members) + 16*cap(w.Order) + 4*cap(w.slots)
}
