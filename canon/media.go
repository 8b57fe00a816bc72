package canon

import (
	"strings"

	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

// kind selects the parser for a body.
type kind uint8

const (
	emptyKind kind = iota
	bytesKind
	jsonKind
	jwtKind
	protoKind
	formKind
	formDataKind
	// partsKind is any other multipart type. Its parts have no names.
	partsKind
)

// structured reports whether the body is converted to JSON, so that pointers apply to it.
func (k kind) structured() bool { return k >= jsonKind }

// tagged reports whether the body is read as form fields.
func (k kind) tagged() bool { return k >= formKind }

// mediaType is a Content-Type header.
type mediaType struct {
	kind kind
	// name is the type and subtype, or empty if the header is absent, repeated or malformed.
	name              string
	parameters        string
	charset, boundary string
	// protocol is set if the body is a gRPC frame. The other members then describe its message.
	protocol string
}

var tokenBytes = urlpath.NewByteSet(urlpath.Alphanumeric + "!#$%&'*+-.^_`|~")

// readMediaType returns bytesKind if Content-Type is absent or ambiguous, since an upstream could parse the body
// in several ways.
func readMediaType(headers httpmsg.Headers) mediaType {
	value, count := headers.Find("content-type")
	if count != 1 {
		return mediaType{kind: bytesKind}
	}
	switch value {
	case "application/json":
		return mediaType{kind: jsonKind, name: value}
	case "application/grpc":
		return mediaType{kind: bytesKind, name: value}
	}
	return parseMediaType(value)
}

func parseMediaType(value string) mediaType {
	name, parameters, _ := strings.Cut(value, ";")
	m := mediaType{kind: bytesKind, name: trimWhitespace(name), parameters: parameters}
	major, minor, _ := strings.Cut(m.name, "/")
	repeated := false
	wellFormed := eachParameter(parameters, func(name, value string) {
		if strings.EqualFold(name, "charset") {
			repeated, m.charset = repeated || m.charset != "", value
		} else if strings.EqualFold(name, "boundary") {
			repeated, m.boundary = repeated || m.boundary != "", value
		}
	})
	switch {
	case !wellFormed || repeated || !isToken(major) || !isToken(minor):
		return mediaType{kind: bytesKind}
	case m.is("application/json"), len(minor) > 5 && strings.EqualFold(minor[len(minor)-5:], "+json"):
		m.kind = jsonKind
	case m.is("application/x-www-form-urlencoded"):
		m.kind = formKind
	case m.is("multipart/form-data"):
		m.kind = formDataKind
	case strings.EqualFold(major, "multipart"):
		m.kind = partsKind
	}
	return m
}

func (m *mediaType) is(name string) bool {
	return len(m.name) == len(name) && strings.EqualFold(m.name, name)
}

// appendTo appends the lower-case type and the parameters that were not consumed by parsing.
func (m *mediaType) appendTo(dst []byte, headers httpmsg.Headers, decoded bool) []byte {
	if m.name == "" {
		return appendLines(dst, headers, "content-type")
	}
	dst = appendLowerLabel(dst, m.name)
	eachParameter(m.parameters, func(name, value string) {
		if decoded && strings.EqualFold(name, "charset") || m.kind == partsKind && strings.EqualFold(name, "boundary") {
			return
		}
		dst = append(appendLowerLabel(append(dst, ';'), name), '=')
		for i := range len(value) {
			dst = urlpath.AppendByte(dst, value[i], urlpath.Unreserved)
		}
	})
	return dst
}

// appendLines appends each line of the header name unparsed, after an "&".
func appendLines(dst []byte, headers httpmsg.Headers, name string) []byte {
	for i := range headers {
		if headers[i].Name == name {
			dst = appendLabel(append(dst, '&'), trimWhitespace(headers[i].Value))
		}
	}
	return dst
}

// eachParameter visits the parameters after a header's first semicolon, and reports whether they are well formed.
// A quoted value loses its quotes but keeps its backslashes, which clients interpret inconsistently.
func eachParameter(text string, visit func(name, value string)) bool {
	for {
		if text = strings.TrimLeft(text, " \t;"); text == "" {
			return true
		}
		name, rest, found := strings.Cut(text, "=")
		if name = trimWhitespace(name); !found || !isToken(name) {
			return false
		}
		var value string
		if rest = trimWhitespace(rest); strings.HasPrefix(rest, `"`) {
			end := 1
			for ; end < len(rest) && rest[end] != '"'; end++ {
				if rest[end] == '\\' {
					end++
				}
			}
			if end >= len(rest) {
				return false
			}
			if value, text = rest[1:end], trimWhitespace(rest[end+1:]); text != "" && text[0] != ';' {
				return false
			}
		} else {
			value, text, _ = strings.Cut(rest, ";")
			// Proxies join repeated headers with a comma.
			if value = trimWhitespace(value); strings.ContainsAny(value, `",`) {
				return false
			}
		}
		visit(name, value)
	}
}

func isToken(text string) bool { return text != "" && tokenBytes.PrefixLength(text) == len(text) }

func trimWhitespace(text string) string { return strings.Trim(text, " \t") }

func lowerASCII(c byte) byte {
	if c-'A' < 26 {
		return c + 'a' - 'A'
	}
	return c
}

func appendLowerLabel(dst []byte, text string) []byte {
	for i := range len(text) {
		dst = urlpath.AppendByte(dst, lowerASCII(text[i]), labelBytes)
	}
	return dst
}
