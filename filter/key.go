package filter

import (
	"errors"
	"fmt"
	"strings"
)

const maxKeySize = 255

// ParseKey reads a key header's value: a structured-field string (RFC 9651, section 3.3.3), the bare key, or a list
// of repetitions of one key, into which a proxy joins repeated headers. Its errors never quote the value.
func ParseKey(text string) (string, error) {
	if !strings.Contains(text, ",") {
		return parseSingleKey(text)
	}
	key, listErr := parseKeyList(text)
	if listErr == nil {
		return key, nil
	}
	// A bare key may itself contain commas and quotes.
	if key, err := parseSingleKey(text); err == nil {
		return collapseRepetitions(key), nil
	}
	return "", listErr
}

// parseKeyList reads a comma-separated list whose members are all the same key.
func parseKeyList(text string) (key string, err error) {
	for more := true; more; {
		var member string
		member, text, more = cutListMember(strings.TrimLeft(text, " \t"))
		if member, err = parseSingleKey(collapseRepetitions(member)); err != nil {
			return "", err
		}
		if member = collapseRepetitions(member); key != "" && member != key {
			return "", errors.New("the value is a list of different keys")
		}
		key = member
	}
	return key, nil
}

// cutListMember splits text at the first comma that is outside quotes and next to white space or a quote. Any other
// comma is part of a bare key.
func cutListMember(text string) (member, rest string, found bool) {
	const boundaries = " \t\""
	inQuotes := strings.HasPrefix(text, `"`)
	for i := 1; i < len(text); i++ {
		switch c := text[i]; {
		case inQuotes && c == '\\':
			i++
		case inQuotes:
			inQuotes = c != '"'
		case c == ',' && strings.ContainsAny(text[i-1:min(i+2, len(text))], boundaries):
			return strings.TrimRight(text[:i], " \t"), text[i+1:], true
		}
	}
	return strings.TrimRight(text, " \t"), "", false
}

// collapseRepetitions returns the shortest K for which text is "K,K" or a longer repetition, or else text.
func collapseRepetitions(text string) string {
	for size := 1; size <= min(len(text)/2, maxKeySize); size++ {
		if text[size] == ',' && (len(text)+1)%(size+1) == 0 && strings.HasPrefix(text, text[size+1:]) {
			return text[:size]
		}
	}
	return text
}

// parseSingleKey reads a structured-field string or a bare key.
func parseSingleKey(text string) (string, error) {
	key := strings.Trim(text, " \t")
	if strings.HasPrefix(key, `"`) {
		var err error
		if key, err = unquoteKey(key); err != nil {
			return "", err
		}
	}
	if err := checkKey(key); err != nil {
		return "", err
	}
	return key, nil
}

func unquoteKey(quoted string) (string, error) {
	var key strings.Builder
	for i := 1; i < len(quoted); i++ {
		switch c := quoted[i]; {
		case c == '"' && i == len(quoted)-1:
			return key.String(), nil
		case c == '"':
			return "", errors.New("the key has text after its closing quote")
		case c != '\\':
			key.WriteByte(c)
		case i+1 < len(quoted) && (quoted[i+1] == '"' || quoted[i+1] == '\\'):
			i++
			key.WriteByte(quoted[i])
		default:
			return "", errors.New(`the quoted key has an escape other than \" and \\`)
		}
	}
	return "", errors.New("the key lacks its closing quote")
}

func checkKey(key string) error {
	if key == "" {
		return errors.New("the key is empty")
	}
	if len(key) > maxKeySize {
		return fmt.Errorf("the key is longer than %d characters", maxKeySize)
	}
	for i := range len(key) {
		if key[i] <= ' ' || key[i] > '~' {
			return fmt.Errorf("character %d of the key is not visible ASCII", i+1)
		}
	}
	return nil
}
