package protodoc

import (
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Omission selects the fields of a message that the conversion omits. Omitting them during the conversion is cheaper
// than pruning its result. A nil *Omission omits nothing.
type Omission struct {
	// fields is parallel to message.fields. Each element is nil, wholeField, or the Omission for a submessage.
	fields []*Omission
}

var wholeField = &Omission{}

// OmitTopLevel returns the Omission of the top-level fields whose member name isKept rejects.
func (s *Schema) OmitTopLevel(isKept func(name []byte) bool) *Omission {
	root := s.messages[0]
	omission := &Omission{make([]*Omission, len(root.fields))}
	for i := range root.fields {
		if !isKept(root.fields[i].memberName()) {
			omission.fields[i] = wholeField
		}
	}
	return omission
}

// OmitPaths returns the Omission of the fields at paths, which are values of Path.Numbers. It returns false if a path
// ends elsewhere than at a field, or passes through a map or a single element of a list.
func (s *Schema) OmitPaths(paths [][]string) (omission *Omission, ok bool) {
	for _, path := range paths {
		if omission, ok = omission.addPath(s.messages[0], path); !ok {
			return nil, false
		}
	}
	return omission, true
}

func (o *Omission) addPath(m *message, path []string) (result *Omission, ok bool) {
	if o == wholeField {
		return o, true
	}
	if m == nil || len(path) == 0 {
		return nil, false
	}
	number, _ := strconv.ParseInt(path[0], 10, 32)
	index := slices.IndexFunc(m.fields, func(f field) bool { return f.number == protowire.Number(number) })
	if index < 0 {
		return nil, false
	}
	if o == nil {
		o = &Omission{make([]*Omission, len(m.fields))}
	}
	switch f, rest := &m.fields[index], path[1:]; {
	case len(rest) == 0:
		o.fields[index], ok = wholeField, true
	case f.cardinality < repeated:
		o.fields[index], ok = o.fields[index].addPath(f.message, rest)
	case f.cardinality == repeated && rest[0] == wildcard:
		o.fields[index], ok = o.fields[index].addPath(f.message, rest[1:])
	}
	return o, ok
}
