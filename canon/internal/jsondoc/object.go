package jsondoc

import (
	"bytes"
	"math/bits"
	"slices"
)

// object scans an object. The writer sorts members, so only {} is verbatim.
func (s *Scanner) object(open, depth int) (end int, verbatim bool) {
	text := s.Text
	offset := SkipSpace(text, open+1)
	if ByteAt(text, offset) == '}' {
		return offset + 1, offset == open+1
	}
	o := openObject{first: len(s.Members), seed: filterSeed + uint64(depth)}
	for {
		var reached progress
		if offset, reached = s.scanSimpleMembers(&o, offset); reached == beforeName {
			if offset = s.scanName(&o, offset); offset == failed {
				return failed, false
			}
		}
		index := len(s.Members) - 1
		if reached != afterValue {
			offset = SkipSpace(text, offset)
			if ByteAt(text, offset) == '{' && depth < MaxDepth {
				end, verbatim = s.object(offset, depth+1)
			} else {
				end, verbatim = s.value(offset, depth)
			}
			if end == failed {
				return failed, false
			}
			m := &s.Members[index]
			m.Value, m.End, m.next, m.Verbatim = uint32(offset), uint32(end), uint32(len(s.Members)), verbatim
			offset = end
		}
		if offset = SkipSpace(text, offset); ByteAt(text, offset) != ',' {
			if s.Members[index].last = true; ByteAt(text, offset) == '}' && o.count <= filteredMembers {
				return offset + 1, false
			}
			return s.closeObject(&o, offset), false
		}
		offset = SkipSpace(text, offset+1)
	}
}

type openObject struct {
	first, count int
	seed         uint64
}

// progress is the scan state within a member.
type progress uint8

const (
	beforeName progress = iota
	beforeValue
	afterValue
)

// scanSimpleMembers is the fast path, where most of a request's time is spent. It scans members while they have
// unique plain names, and plain strings, integers or literals as values. It makes no calls, so that its variables
// stay in registers. The caller handles all other cases.
func (s *Scanner) scanSimpleMembers(o *openObject, offset int) (int, progress) {
	// With len equal to cap, the compiler emits one bounds check instead of two.
	text := s.Text[:len(s.Text):len(s.Text)]
	if ByteAt(text, offset) != '"' {
		return offset, beforeName
	}
	for ; len(s.Members) < cap(s.Members); offset++ {
		var word, marks uint64
		end, hash := offset+1, o.seed
		for ; ; end += 8 {
			if end < 0 || end > len(text)-16 {
				return offset, beforeName
			}
			word = wordAt(text, end)
			if marks = nonPlainByteMask(word); marks != 0 {
				break
			}
			hash = mixWord(hash, word)
		}
		hash, end = mixWord(hash, word&(marks&-marks>>7-1)), end+bits.TrailingZeros64(marks)>>3
		after, index := wordAt(text, end), len(s.Members)
		if uint16(after) != '"'|':'<<8 || s.seen.add(hash, o.first, index) && o.count < filteredMembers {
			break
		}
		o.count++
		s.Members = s.Members[:index+1]
		m, start := &s.Members[index], end+2
		m.Name, m.NameEnd, m.Value, m.next = uint32(offset+1), uint32(end), uint32(start), uint32(index+1)
		m.escaped, m.Plain, m.Verbatim, m.last = false, true, true, false
		switch first := byte(after >> 16); {
		case first == '"':
			for offset = start + 1; ; offset += 8 {
				if offset < 0 || offset > len(text)-16 {
					return start, beforeValue
				}
				if marks = nonPlainByteMask(wordAt(text, offset)); marks != 0 {
					break
				}
			}
			offset += bits.TrailingZeros64(marks) >> 3
			if after, offset = wordAt(text, offset), offset+1; after<<40 == ('"'|','<<8|'"'<<16)<<40 {
				m.End = uint32(offset)
				continue
			} else if byte(after) != '"' {
				return start, beforeValue
			}
		case IsDigit(first):
			if offset = shortIntegerEnd(text, start); ByteAt(text, offset) != ',' && ByteAt(text, offset) != '}' {
				return start, beforeValue
			}
		default:
			if offset = literalEnd(text, start); offset == start {
				return start, beforeValue
			}
		}
		if m.End = uint32(offset); ByteAt(text, offset) != ',' || ByteAt(text, offset+1) != '"' {
			return offset, afterValue
		}
	}
	return offset, beforeName
}

func (s *Scanner) closeObject(o *openObject, offset int) int {
	if ByteAt(s.Text, offset) != '}' {
		return s.unexpected(offset, ", or } after a JSON member")
	}
	if o.count > filteredMembers && !s.trusted {
		if before := s.findDuplicateName(o.first, o.count); before != nil {
			comma := SkipSpace(s.Text, int(before.End))
			return s.fail(SkipSpace(s.Text, comma+1), duplicateNameReason)
		}
	}
	return offset + 1
}

// scanName adds a member, and scans its name and colon. It is the slow path for any name.
func (s *Scanner) scanName(o *openObject, open int) (end int) {
	if ByteAt(s.Text, open) != '"' {
		return s.unexpected(open, "a JSON member name in double quotes")
	}
	end = PlainEnd(s.Text, open+1)
	plain := ByteAt(s.Text, end) == '"'
	end, escapes := s.restOfString(end)
	if end == failed {
		return failed
	}
	index := len(s.Members)
	if index == cap(s.Members) {
		// Each further member has a colon and at least four bytes.
		rest := s.Text[open:]
		s.Members = slices.Grow(s.Members, min(bytes.Count(rest, []byte(":")), len(rest)/4))
	}
	s.Members = append(s.Members, Member{})
	m := &s.Members[index]
	m.Name, m.NameEnd, m.Plain, m.escaped = uint32(open+1), uint32(end-1), plain, escapes != noEscapes
	if m.escaped {
		m.Name = uint32(len(s.names))
		s.names = AppendUnescaped(s.names, s.Text[open+1:end-1])
		m.NameEnd = uint32(len(s.names))
	}
	if o.count++; o.count <= filteredMembers && s.seen.add(hashName(o.seed, s.Name(m)), o.first, index) && s.isDuplicateName(o.first, index) {
		return s.fail(open, duplicateNameReason)
	}
	if end = SkipSpace(s.Text, end); ByteAt(s.Text, end) != ':' {
		return s.fail(end, "expected : after a JSON member name")
	}
	return end + 1
}
