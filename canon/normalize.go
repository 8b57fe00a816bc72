package canon

import (
	"bytes"
	"slices"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

// The normalization steps, in the order in which they apply to a value that several pointers match.
const (
	trimStep = iota
	nfcStep
	lowercaseStep
	decimalStep
	timestampStep
	setStep
)

// Steps returns the names that Options.Normalize takes.
func Steps() []string {
	return []string{"trim", "nfc", "lowercase", "decimal", "timestamp", "set"}
}

type normalizer struct {
	// elements is a stack of the output spans of the elements of all open sets.
	elements []span
	// current holds the string that is being normalised; a step writes to spare and swaps the two.
	current, scratch []byte
}

func (n *normalizer) swap(result []byte) []byte {
	n.current, n.scratch = result, n.current
	return result
}

// normalizeString writes the string at p after the steps whose bits are set.
func (p *pruner) normalizeString(pos jsondoc.Cursor, steps uint8) jsondoc.Cursor {
	end, _ := jsondoc.StringEnd(p.Text, pos.Offset)
	p.current = jsondoc.AppendUnescaped(p.current[:0], p.Text[pos.Offset+1:end-1])
	text := p.current
	pos.Offset = end
	if steps&(1<<trimStep) != 0 {
		text = bytes.TrimSpace(text)
	}
	if steps&(1<<nfcStep) != 0 && norm.NFC.QuickSpan(text) < len(text) {
		text = p.swap(norm.NFC.Append(p.scratch[:0], text...))
	}
	if steps&(1<<lowercaseStep) != 0 {
		text = p.swap(appendLower(p.scratch[:0], text))
	}
	if steps&(1<<decimalStep) != 0 {
		if end, form := jsondoc.ScanNumber(text, 0); end == len(text) && form <= jsondoc.OtherNumber {
			p.Out = jsondoc.AppendNumber(p.Out, text, p.Doubles)
			return pos
		}
	}
	if steps&(1<<timestampStep) != 0 {
		if instant, fraction, ok := parseTimestamp(text); ok {
			p.Out = instant.AppendFormat(append(p.Out, '"'), "2006-01-02T15:04:05")
			p.Out = append(append(p.Out, fraction...), `Z"`...)
			return pos
		}
	}
	p.Out = jsondoc.AppendString(p.Out, text)
	return pos
}

func appendLower(dst, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		dst, text = utf8.AppendRune(dst, unicode.ToLower(r)), text[size:]
	}
	return dst
}

// parseTimestamp reads RFC 3339 to the second, in UTC. It returns the fraction as text,
// with its point, since time.Time would drop digits past the ninth.
func parseTimestamp(text []byte) (instant time.Time, fraction []byte, ok bool) {
	const dateTime = "0000-00-00t00:00:00"
	if len(text) <= len(dateTime) || !matchesLayout(text[:len(dateTime)], dateTime) {
		return instant, nil, false
	}
	zone := text[len(dateTime):]
	if end := jsondoc.DigitsEnd(zone, 1); zone[0] == '.' && end > 1 {
		fraction, zone = bytes.TrimSuffix(jsondoc.TrimZeros(zone[:end]), []byte(".")), zone[end:]
	}
	pair := func(text []byte) int { return int(text[0]-'0')*10 + int(text[1]-'0') }
	var offset time.Duration
	if !matchesLayout(zone, "z") {
		if !matchesLayout(zone, "+00:00") && !matchesLayout(zone, "-00:00") || pair(zone[1:]) > 23 || pair(zone[4:]) > 59 {
			return instant, nil, false
		}
		if offset = time.Duration(pair(zone[1:])*60+pair(zone[4:])) * time.Minute; zone[0] == '-' {
			offset = -offset
		}
	}
	month, day, minute, second := time.Month(pair(text[5:])), pair(text[8:]), pair(text[14:]), pair(text[17:])
	local := time.Date(pair(text)*100+pair(text[2:]), month, day, pair(text[11:]), minute, second, 0, time.UTC)
	instant = local.Add(-offset)
	// time.Date carries a field that is out of range into the next one.
	ok = local.Month() == month && local.Day() == day && minute < 60 && second < 60
	return instant, fraction, ok && instant.Year() >= 0 && instant.Year() <= 9999
}

// matchesLayout reports whether text matches layout, in which 0 matches any digit and a letter matches either
// case.
func matchesLayout(text []byte, layout string) bool {
	if len(text) != len(layout) {
		return false
	}
	for i, c := range text {
		if lowerASCII(c) != layout[i] && (layout[i] != '0' || !jsondoc.IsDigit(c)) {
			return false
		}
	}
	return true
}

// sortElements orders the elements from base on by their canonical text, and pops them.
func (p *pruner) sortElements(base int) {
	elements := p.elements[base:]
	p.elements = p.elements[:base]
	if len(elements) < 2 {
		return
	}
	start, out := elements[0].start, p.Out
	slices.SortFunc(elements, func(a, b span) int { return bytes.Compare(a.in(out), b.in(out)) })
	p.scratch = slices.Grow(p.scratch[:0], len(out)-int(start))
	for _, element := range elements {
		p.scratch = append(append(p.scratch, element.in(out)...), ',')
	}
	copy(out[start:], p.scratch)
}
