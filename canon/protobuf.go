package canon

import (
	"errors"
	"slices"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
	"github.com/idemgate/idemgate/canon/internal/protodoc"
)

const tooManyFieldsReason = "has wildcards that match too many protobuf fields"

// compileSchema sets m.schema and m.options.MessageSchema, if the map has a message type.
func (m *Map) compileSchema(patterns []pattern) (err error) {
	switch o := &m.options; {
	case o.Message != nil:
		m.schema = protodoc.NewSchema(o.Message)
		o.MessageSchema = m.schema.Encode(func(name string) bool {
			return slices.ContainsFunc(patterns, func(p pattern) bool { return slices.Contains(p.tokens, name) })
		})
	case len(o.MessageSchema) > 0:
		m.schema, err = protodoc.DecodeSchema(o.MessageSchema)
	}
	return err
}

// resolvePatterns returns the patterns for a converted message, and those for a JSON body, in which each field may
// have its protobuf name or its JSON name.
func resolvePatterns(schema *protodoc.Schema, patterns []pattern) (byNumber, byName []pattern, err error) {
	byName = slices.Clone(patterns)
	for _, p := range patterns {
		paths, ok := schema.Resolve(p.tokens)
		if !ok {
			return nil, nil, &OptionError{p.field, p.text, tooManyFieldsReason}
		}
		spellings := [][]string{p.tokens}
		for _, path := range paths {
			if path.Partial && !includes(&p) {
				continue
			}
			byNumber = append(byNumber, p.withTokens(path.Numbers))
			// A partial match includes the whole value, which the pointer as written already does in JSON.
			for _, tokens := range [][]string{path.Names, path.JSONNames} {
				if tokens = slices.Concat(tokens, p.tokens[len(tokens):]); !slices.ContainsFunc(spellings, func(s []string) bool { return slices.Equal(s, tokens) }) {
					spellings, byName = append(spellings, tokens), append(byName, p.withTokens(tokens))
				}
			}
		}
	}
	hasInclude := func(p pattern) bool { return includes(&p) }
	if slices.ContainsFunc(patterns, hasInclude) && !slices.ContainsFunc(byNumber, hasInclude) {
		// No field has the number 0, so every message is reported by MatchedNothing.
		byNumber = append(byNumber, pattern{tokens: []string{"0"}, purpose: toInclude})
	}
	return byNumber, byName, nil
}

// CheckPointer returns an error if the map has a message type, and the pointer text matches none of its fields.
func (m *Map) CheckPointer(text string) error {
	tokens, err := SplitPointer(text)
	if m.options.Message == nil || err != nil {
		return nil //nolint:nilerr // Compile reports invalid pointers, and allows the empty one under normalize.
	}
	if paths, _ := m.schema.Resolve(tokens); slices.ContainsFunc(paths, func(path protodoc.Path) bool { return !path.Partial }) {
		return nil
	}
	return errors.New("matches no field of " + string(m.options.Message.FullName()))
}

// Bind returns p with its field names resolved in the map's message type, for Lookup.
func (m *Map) Bind(p *Pointer) *Pointer {
	if m.schema == nil {
		return p
	}
	bound := &Pointer{text: p.text, tokens: p.tokens}
	if paths, _ := m.schema.Resolve(p.tokens); len(paths) > 0 && !paths[0].Partial {
		bound.tokens, bound.jsonNames, bound.numbers = paths[0].Names, paths[0].JSONNames, paths[0].Numbers
	}
	return bound
}

// UseFieldNames makes Changed name protobuf fields as m does. A decoded map has only the names in its pointers.
func (f *Form) UseFieldNames(m *Map) {
	if m.schema != nil {
		f.schema = m.schema
	}
}

// messageRules is a map's pointers, compiled for protobuf bodies.
type messageRules struct {
	root *rule
	// omission selects fields that root does not keep. If omissionSuffices is set, root has no other effect.
	omission         *protodoc.Omission
	omissionSuffices bool
}

func compileMessageRules(schema *protodoc.Schema, patterns []pattern) (rules messageRules, err error) {
	if rules.root, err = compileRules(patterns); err != nil {
		return rules, err
	}
	var paths [][]string
	for _, p := range patterns {
		// The parent of a movable key may have to be removed too.
		if p.purpose == toExclude && (!p.isMovableKey || len(p.tokens) == 1) {
			paths = append(paths, p.tokens)
		}
	}
	if len(paths) == len(patterns) {
		rules.omission, rules.omissionSuffices = schema.OmitPaths(paths)
	}
	if !rules.omissionSuffices {
		rules.omission = schema.OmitTopLevel(func(name []byte) bool {
			next, _ := rules.root.member(name)
			return next.keeps()
		})
	}
	return rules, nil
}

// writeMessage writes a protobuf body under the rules of m.
func (f *Form) writeMessage(m *Map, r *Request) *BodyError {
	b, p, root := &f.body, &f.pruner, m.messageRules.root
	var err *jsondoc.SyntaxError
	if m.messageRules.omissionSuffices && !p.Doubles {
		p.Out, err = b.converter.Append(p.Out, m.schema, b.content, m.messageRules.omission)
		return newBodyError(err)
	}
	if b.tree, err = b.converter.Append(b.tree[:0], m.schema, b.content, m.messageRules.omission); err != nil {
		return newBodyError(err)
	}
	p.Index(b.tree, false)
	if f.matchedNothing = p.writeBody(root, m.absence(r.Method, &b.media)); f.matchedNothing {
		// The whole message counts, including the fields that the first conversion omitted.
		b.tree, err = b.converter.Append(b.tree[:0], m.schema, b.content, nil)
		p.Index(b.tree, false)
		p.Out = p.Out[:f.value]
		p.writeBody(root, absentDistinct)
	}
	return newBodyError(err)
}

// indexMessage converts the fields of a protobuf body that pointers address, and builds their index in s.
func (b *body) indexMessage(schema *protodoc.Schema, pointers []*Pointer, s *jsondoc.Scanner) *BodyError {
	omission := schema.OmitTopLevel(func(name []byte) bool {
		return slices.ContainsFunc(pointers, func(p *Pointer) bool { return len(p.numbers) > 0 && p.numbers[0] == string(name) })
	})
	var err *jsondoc.SyntaxError
	if b.tree, err = b.converter.Extract(b.tree[:0], schema, b.content, omission); err == nil {
		s.Index(b.tree, false)
	}
	return newBodyError(err)
}
