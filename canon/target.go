package canon

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon/urlpath"
	"github.com/idemgate/idemgate/internal/httpmsg"
)

const (
	// methodField is the form field with which many frameworks override the method of a POST.
	methodField = "_method"
)

var methodOverrides = []string{"x-http-method", "x-http-method-override", "x-method-override"}

// labelBytes excludes the separators of the canonical form.
var labelBytes = urlpath.NewByteSet(urlpath.Alphanumeric + "-._~" + "+,;=/")

// appendLabel appends text with the separators of the canonical form escaped.
func appendLabel[T string | []byte](dst []byte, text T) []byte {
	for i := range len(text) {
		dst = urlpath.AppendByte(dst, text[i], labelBytes)
	}
	return dst
}

// appendPath appends the normalized path, with "{key}" for each segment whose index is in keySegments.
func appendPath(dst []byte, path string, keySegments []int) []byte {
	if len(keySegments) == 0 {
		return urlpath.AppendNormalized(dst, path)
	}
	index := 0
	for segment := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		if dst = append(dst, '/'); slices.Contains(keySegments, index) {
			dst = append(dst, "{key}"...)
		} else {
			dst = urlpath.AppendNormalized(dst, segment)
		}
		index++
	}
	return dst
}

// parameter is a query parameter. Its decoded name is in querySorter.decoded.
type parameter struct{ text, name span }

type querySorter struct {
	parameters []parameter
	decoded    []byte
}

// appendQuery appends "?" and the sorted parameters that are not in ignored, if there are any.
func (q *querySorter) appendQuery(dst []byte, query string, ignored []string) []byte {
	q.parameters = slices.Grow(q.parameters[:0], min(strings.Count(query, "&"), len(query)/2)+1)
	q.decoded, dst = slices.Grow(q.decoded[:0], len(query)), slices.Grow(dst, len(query)+2)
	for offset := 0; offset < len(query); offset++ {
		text, _, _ := strings.Cut(query[offset:], "&")
		start := len(q.decoded)
		q.decoded, _, _ = appendFormDecoded(q.decoded, text, '=')
		p := parameter{span{uint32(offset), uint32(offset + len(text))}, span{uint32(start), uint32(len(q.decoded))}}
		if text != "" && !slices.ContainsFunc(ignored, func(name string) bool { return name == string(p.name.in(q.decoded)) }) {
			q.parameters = append(q.parameters, p)
		}
		offset += len(text)
	}
	slices.SortFunc(q.parameters, func(a, b parameter) int {
		return cmp.Or(bytes.Compare(a.name.in(q.decoded), b.name.in(q.decoded)), cmp.Compare(a.text.start, b.text.start))
	})
	separator := byte('?')
	for _, p := range q.parameters {
		dst, separator = urlpath.AppendNormalized(append(dst, separator), query[p.text.start:p.text.end]), '&'
	}
	return dst
}

// appendHeaders writes "&name=value" for each line of the named headers.
func appendHeaders(dst []byte, names []string, headers httpmsg.Headers) []byte {
	for _, name := range names {
		for i := range headers {
			if headers[i].Name == name {
				dst = appendPair(dst, name, strings.Trim(headers[i].Value, " \t"))
			}
		}
	}
	return dst
}

func appendPair[T string | []byte](dst []byte, name string, value T) []byte {
	return appendLabel(append(appendLabel(append(dst, '&'), name), '='), value)
}

// IsMethodOverride reports whether frameworks let the lower-case header replace a request's method.
func IsMethodOverride(name string) bool { return slices.Contains(methodOverrides, name) }
