// Package httpmsg has the HTTP message types that the hosts, the filter, the relay and records share.
package httpmsg

import "strconv"

// Field is one header or trailer line. Name is in lower case.
type Field struct {
	Name, Value string
}

// Headers holds fields in the order in which they came, without pseudo-headers.
type Headers []Field

// Find returns the first value of name, and how many lines carry that name.
func (h Headers) Find(name string) (value string, count int) {
	for i := range h {
		if h[i].Name == name {
			if count == 0 {
				value = h[i].Value
			}
			count++
		}
	}
	return value, count
}

// Get returns the first value of name, or "".
func (h Headers) Get(name string) string {
	for i := range h {
		if h[i].Name == name {
			return h[i].Value
		}
	}
	return ""
}

// Size returns the bytes that the names and values take.
func (h Headers) Size() int {
	size := 0
	for i := range h {
		size += len(h[i].Name) + len(h[i].Value)
	}
	return size
}

// UnknownLength is the result of ContentLength for a message that declares no valid length.
const UnknownLength = -1

// ContentLength returns the declared body size. It returns UnknownLength if the header is absent
// or malformed, or if repeated lines disagree (RFC 9110, section 8.6).
func (h Headers) ContentLength() int {
	length := UnknownLength
	for i := range h {
		if h[i].Name != "content-length" {
			continue
		}
		parsed, err := strconv.ParseUint(h[i].Value, 10, strconv.IntSize-1)
		if err != nil || length != UnknownLength && length != int(parsed) {
			return UnknownLength
		}
		length = int(parsed)
	}
	return length
}
