package strict

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const (
	maxErrors = 20
	maxQuoted = 120
)

// Position is a location in a document. Line and Field are zero if they do not apply.
type Position struct {
	File  string
	Line  int
	Field string
}

func (p Position) String() string {
	text := p.File
	if p.Line > 0 {
		text += ":" + strconv.Itoa(p.Line)
	}
	if p.Field != "" {
		text += ": " + p.Field
	}
	return text
}

// Error is a validation error at a position.
type Error struct {
	Position
	Reason string
}

// Errorf returns an Error at p.
func (p Position) Errorf(format string, args ...any) *Error {
	return &Error{Position: p, Reason: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Position, e.Reason) }

// Report collects errors, so that one run reports all of them. The zero value is ready to use.
type Report struct {
	errors []*Error
	// count includes duplicates, which arise when many routes inherit one invalid default.
	count int
	// values is the running total of countValues over the documents read.
	values int
}

// Add records err, unless the report is full or already contains it.
func (r *Report) Add(err *Error) {
	r.count++
	if !r.Full() && !slices.ContainsFunc(r.errors, func(e *Error) bool { return *e == *err }) {
		r.errors = append(r.errors, err)
	}
}

// Count returns the number of calls to Add. Callers compare counts to detect whether a step failed.
func (r *Report) Count() int { return r.count }

// Full reports whether further errors would be dropped.
func (r *Report) Full() bool { return len(r.errors) >= maxErrors }

// Err returns the errors in the order of their lines, or nil.
func (r *Report) Err() error {
	if len(r.errors) == 0 {
		return nil
	}
	slices.SortStableFunc(r.errors, func(a, b *Error) int {
		return cmp.Or(strings.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return Errors(r.errors)
}

// Errors prints one error a line.
type Errors []*Error

func (list Errors) Error() string {
	lines := make([]string, 0, len(list)+1)
	for _, err := range list {
		lines = append(lines, err.Error())
	}
	if len(list) >= maxErrors {
		lines = append(lines, fmt.Sprintf("stopped after %d errors", maxErrors))
	}
	return strings.Join(lines, "\n")
}

// Unwrap lets errors.As find the first *Error.
func (list Errors) Unwrap() []error {
	wrapped := make([]error, len(list))
	for i, err := range list {
		wrapped[i] = err
	}
	return wrapped
}

// Quote quotes and truncates user input for a one-line message.
func Quote(text string) string {
	if utf8.RuneCountInString(text) > maxQuoted {
		return fmt.Sprintf("%.*q...", maxQuoted, text)
	}
	return strconv.Quote(text)
}

// ClosestMatch returns the choice that is most similar to word, or "" if none is similar enough.
func ClosestMatch(word string, choices []string) string {
	if word == "" || len(word) > maxQuoted {
		return ""
	}
	word = strings.ToLower(word)
	length := utf8.RuneCountInString(word)
	best, bestDistance := "", max(2, length/3)+1
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		distance := levenshtein.ComputeDistance(word, lower)
		if sharesStem(word, lower) {
			distance = min(distance, 2)
		}
		if distance < bestDistance && distance < length {
			best, bestDistance = choice, distance
		}
	}
	return best
}

func sharesStem(a, b string) bool {
	shorter := min(len(a), len(b))
	return shorter >= 4 && (strings.Contains(a, b) || strings.Contains(b, a)) || shorter >= 6 && a[:shorter-1] == b[:shorter-1]
}

// Hint returns the suffix of a message about an unknown word: the closest match, or else all choices.
func Hint(word string, choices []string) string {
	if closest := ClosestMatch(word, choices); closest != "" {
		return "did you mean " + Quote(closest) + "?"
	}
	return "expected " + formatChoices(choices)
}

func formatChoices(choices []string) string {
	if last := len(choices) - 1; last > 0 {
		return strings.Join(choices[:last], ", ") + " or " + choices[last]
	}
	return strings.Join(choices, "")
}
