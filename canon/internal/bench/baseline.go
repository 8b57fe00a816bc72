package main

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf16"

	"encoding/json/jsontext"

	"github.com/idemgate/idemgate/canon"
)

// baseline is the fingerprint as one would build it on jsontext, reusing every buffer.
type baseline struct {
	// selection is nil for the whole body.
	selection *selection
	input     bytes.Buffer
	decoder   jsontext.Decoder
	value     jsontext.Value
	out       []byte
}

// selection is a tree of member names. Its leaves receive the included values.
type selection struct {
	name   string
	quoted []byte
	below  []*selection
	value  jsontext.Value
}

func newBaseline(pointers []string) (*baseline, error) {
	if pointers == nil {
		return &baseline{}, nil
	}
	root := &selection{}
	for _, pointer := range pointers {
		names, err := canon.SplitPointer(pointer)
		if err != nil {
			return nil, err
		}
		node := root
		for _, name := range names {
			if node, err = node.child(name); err != nil {
				return nil, err
			}
		}
	}
	return &baseline{selection: root}, nil
}

func (s *selection) child(name string) (*selection, error) {
	at, found := slices.BinarySearchFunc(s.below, name, func(s *selection, name string) int {
		return slices.Compare(utf16.Encode([]rune(s.name)), utf16.Encode([]rune(name)))
	})
	if !found {
		quoted, err := jsontext.AppendQuote(nil, name)
		if err != nil {
			return nil, err
		}
		s.below = slices.Insert(s.below, at, &selection{name: name, quoted: quoted})
	}
	return s.below[at], nil
}

func (b *baseline) canonical(body []byte) ([]byte, error) {
	b.out = append(b.out[:0], method+"|"+target+"|"...)
	if b.selection == nil {
		b.value = append(b.value[:0], body...)
		err := b.value.Canonicalize()
		b.out = append(b.out, b.value...)
		return b.out, err
	}
	b.input = *bytes.NewBuffer(body)
	b.decoder.Reset(&b.input)
	err := b.selection.read(&b.decoder)
	b.out = b.selection.appendTo(b.out)
	return b.out, err
}

func (s *selection) read(d *jsontext.Decoder) error {
	if s.below == nil {
		value, err := d.ReadValue()
		if err != nil {
			return err
		}
		s.value = append(s.value[:0], value...)
		return s.value.Canonicalize()
	}
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != '}' {
		var name jsontext.Value
		if name, err = d.ReadValue(); err != nil {
			return err
		}
		if i := slices.IndexFunc(s.below, func(s *selection) bool { return bytes.Equal(s.quoted, name) }); i >= 0 {
			err = s.below[i].read(d)
		} else {
			_, err = d.ReadValue()
		}
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

func (s *selection) appendTo(dst []byte) []byte {
	if s.below == nil {
		return append(dst, s.value...)
	}
	separator := byte('{')
	for _, member := range s.below {
		dst = member.appendTo(append(append(append(dst, separator), member.quoted...), ':'))
		separator = ','
	}
	return append(dst, '}')
}

// threePointers returns the first, middle and last of the plainly named members that
// hold a scalar other than null and lie in no array.
func threePointers(body []byte) []string {
	var all []string
	d := jsontext.NewDecoder(bytes.NewReader(body))
	for {
		if d.PeekKind() == '[' && d.SkipValue() == nil {
			continue
		}
		token, err := d.ReadToken()
		if err != nil {
			break
		}
		_, read := d.StackIndex(d.StackDepth())
		isValue := d.StackDepth() > 0 && read%2 == 0 && strings.ContainsRune(`"0tf`, rune(token.Kind()))
		if pointer := string(d.StackPointer()); isValue && !strings.ContainsFunc(pointer, isUnusual) {
			all = append(all, pointer)
		}
	}
	if len(all) == 0 {
		return nil
	}
	return []string{all[0], all[len(all)/2], all[len(all)-1]}
}

func isUnusual(r rune) bool { return r <= ' ' || r >= '~' || r == '*' }
