package canon

import (
	"bytes"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// Found is the result of looking up one pointer in a body.
type Found struct {
	// Text is a string's content or a number's canonical text. It is set only if Scalar is.
	Text string
	// Literal is a number as it was written, if that differs from Text.
	Literal string
	// Count is 0 if the value is absent or null, and over 1 if the body has several candidates:
	// a repeated form field, or members whose names differ only in letter case.
	Count int
	// Scalar is set if there is exactly one value, and it is a string or a number.
	Scalar bool
}

// Lookup returns the value at each pointer. As for Options.Include, names match in any letter case. Pointers into a
// protobuf message must come from Bind. It fails if the body is invalid or has no fields. Under BytesFormat and
// IgnoreFormat, the body is parsed by its Content-Type.
func (m *Map) Lookup(r Request, pointers []*Pointer) ([]Found, error) {
	f := newForm(&r)
	defer f.Release()
	defer f.clearRequestReferences()
	s, format := &f.pruner.Scanner, m.options.BodyFormat
	if format == BytesFormat || format == IgnoreFormat {
		format = AutoFormat
	}
	if err := f.body.read(&r, m, format, s); err != nil {
		return nil, err
	}
	found := make([]Found, len(pointers))
	switch kind := f.body.media.kind; {
	case kind == emptyKind:
		return found, nil
	case kind == bytesKind && f.body.media.protocol != "":
		return nil, &BodyError{Reason: "the gRPC message cannot be searched: that needs a descriptor set, the proto codec, and gzip or no compression"}
	case kind == bytesKind || kind == partsKind:
		return nil, &BodyError{Reason: "the body cannot be searched: by its Content-Type and Content-Encoding it is not JSON or a form"}
	case kind == protoKind:
		if err := f.body.indexMessage(m.schema, pointers, s); err != nil {
			return nil, err
		}
	case kind.tagged():
		f.body.indexFields(s)
	}
	for i, pointer := range pointers {
		if f.body.media.kind != protoKind {
			found[i] = findValue(&s.Document, pointer.tokens, pointer.jsonNames)
		} else if pointer.numbers != nil {
			found[i] = findValue(&s.Document, pointer.numbers, nil)
		}
	}
	return found, nil
}

// findValue follows tokens from the root. aliases is nil, or has an alternative name for each token.
func findValue(d *jsondoc.Document, tokens, aliases []string) Found {
	pos := d.Root()
	for i, token := range tokens {
		alias := token
		if aliases != nil {
			alias = aliases[i]
		}
		var count int
		if pos, count = findChild(d, pos, token, alias); count != 1 {
			return Found{Count: count}
		}
	}
	return describeValue(d, pos)
}

// findChild returns the number of children of the value at p that match token or alias, and the cursor of one of them.
func findChild(d *jsondoc.Document, p jsondoc.Cursor, token, alias string) (child jsondoc.Cursor, count int) {
	switch index := arrayIndex(token); {
	case d.IsMixed(p):
		return p, 2
	case d.Text[p.Offset] == '{':
		name, aliasName := []byte(token), []byte(alias)
		for i := d.FirstMember(p); i >= 0; i = d.Members[i].Sibling() {
			if member := d.Name(&d.Members[i]); bytes.EqualFold(member, name) || alias != token && bytes.EqualFold(member, aliasName) {
				child, count = d.ValueOf(i), count+1
			}
		}
	case d.IsList(p) && index >= 0:
		for pos, more := d.NextElement(d.OpenList(p)); more; pos, more = d.NextElement(d.Skip(pos)) {
			if index--; index < 0 {
				return pos, 1
			}
		}
	}
	return child, count
}

func describeValue(d *jsondoc.Document, p jsondoc.Cursor) Found {
	text := d.Text[p.Offset:d.Skip(p).Offset]
	switch first := text[0]; {
	case first == 'n':
		return Found{}
	case d.IsMixed(p), d.Tagged && bytes.HasPrefix(text, []byte(jsondoc.RepeatedList)):
		return Found{Count: 2}
	case d.Tagged && bytes.HasPrefix(text, []byte(binaryPrefix)):
	case first == '"':
		var buffer [128]byte
		return Found{Text: string(jsondoc.AppendUnescaped(buffer[:0], text[1:len(text)-1])), Count: 1, Scalar: true}
	case first == '-' || jsondoc.IsDigit(first):
		found := Found{Text: string(jsondoc.AppendNumber(nil, text, false)), Count: 1, Scalar: true}
		if found.Text != string(text) {
			found.Literal = string(text)
		}
		return found
	}
	return Found{Count: 1}
}
