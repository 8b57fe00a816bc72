package canon

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/idemgate/idemgate/canon/internal/jsondoc"
)

const (
	wildcard         = "*"
	maxPointerLength = 512
)

// Pointer is a JSON Pointer (RFC 6901) to one value of a body.
type Pointer struct {
	text   string
	tokens []string
	// Map.Bind sets these for a protobuf field: its path by JSON names, and by field numbers.
	jsonNames, numbers []string
}

// ParsePointer parses a pointer to a single value. It rejects "*".
func ParsePointer(text string) (*Pointer, error) {
	tokens, err := SplitPointer(text)
	if err != nil {
		return nil, err
	}
	if slices.Contains(tokens, wildcard) {
		return nil, errors.New("must name one value, so it cannot hold *")
	}
	return &Pointer{text: text, tokens: tokens}, nil
}

// String returns the pointer as it was written.
func (p *Pointer) String() string { return p.text }

var (
	tokenUnescaper = strings.NewReplacer("~1", "/", "~0", "~")
	tokenEscaper   = strings.NewReplacer("/", "~1", "~", "~0")
)

// SplitPointer returns the unescaped tokens of a pointer, which may contain "*".
func SplitPointer(text string) ([]string, error) {
	switch {
	case !strings.HasPrefix(text, "/"):
		return nil, errors.New("must be a JSON pointer that starts with /, such as /customer/id")
	case len(text) > maxPointerLength:
		return nil, fmt.Errorf("is longer than %d bytes", maxPointerLength)
	case !utf8.ValidString(text):
		return nil, errors.New("is not valid UTF-8")
	case strings.Count(text, "~") != strings.Count(text, "~0")+strings.Count(text, "~1"):
		return nil, errors.New("has a stray ~: write ~0 for ~ and ~1 for /")
	case strings.Count(text, "/") > jsondoc.MaxDepth:
		return nil, fmt.Errorf("goes deeper than a body may nest (%d levels)", jsondoc.MaxDepth)
	}
	tokens := strings.Split(text[1:], "/")
	for i, token := range tokens {
		tokens[i] = tokenUnescaper.Replace(token)
	}
	return tokens, nil
}

// arrayIndex parses token as a decimal index without leading zeros, or returns -1.
func arrayIndex[T string | []byte](token T) int {
	if len(token) == 0 || len(token) > 9 || token[0] == '0' && len(token) > 1 {
		return -1
	}
	index := 0
	for i := range len(token) {
		if !jsondoc.IsDigit(token[i]) {
			return -1
		}
		index = index*10 + int(token[i]-'0')
	}
	return index
}

func memberPointer(parent string, name []byte) string {
	return parent + "/" + tokenEscaper.Replace(string(name))
}

func elementPointer(parent string, index int) string {
	return parent + "/" + strconv.Itoa(index)
}
