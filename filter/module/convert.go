package module

// #include "abi.h"
import "C"

import (
	"encoding/binary"
	"strings"
	"unsafe"

	"github.com/idemgate/idemgate/internal/httpmsg"
)

// viewString returns a view of Envoy's memory, which lasts until the hook returns or changes something.
func viewString(t C.text) string { return unsafe.String((*byte)(unsafe.Pointer(t.data)), t.size) }

func viewBytes(t C.text) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(t.data)), t.size) }

// toText lets Envoy read s during one call. Its pointer is never null, which Envoy takes for no value.
func toText(s string) C.text {
	data := unsafe.StringData(s)
	if s == "" {
		data = &emptyText
	}
	return C.text{data: (*C.char)(unsafe.Pointer(data)), size: C.size_t(len(s))}
}

var emptyText byte

func bytesToText(b []byte) C.text { return toText(unsafe.String(unsafe.SliceData(b), len(b))) }

// findPseudoHeader returns a view of the value of name. Envoy lists pseudo-headers first.
func findPseudoHeader(fields []C.field, name string) string {
	for i := range fields {
		if viewString(fields[i].name) == name {
			return viewString(fields[i].value)
		}
	}
	return ""
}

// copyFields copies all but the pseudo-headers, and the given views, into one block of memory.
func copyFields(fields []C.field, views ...*string) httpmsg.Headers {
	size := 0
	for i := range fields {
		size += int(fields[i].name.size + fields[i].value.size)
	}
	var all strings.Builder
	all.Grow(size)
	copyString := func(s string) string {
		all.WriteString(s)
		return all.String()[all.Len()-len(s):]
	}
	for _, s := range views {
		*s = copyString(*s)
	}
	list := make(httpmsg.Headers, 0, max(len(fields)-len(views), 0))
	for i := range fields {
		if name := viewString(fields[i].name); !strings.HasPrefix(name, ":") {
			list = append(list, httpmsg.Field{Name: copyString(name), Value: copyString(viewString(fields[i].value))})
		}
	}
	return list
}

// packFields encodes lists as abi.h describes.
func packFields(lists ...httpmsg.Headers) C.packed {
	count, size := 0, 0
	for _, list := range lists {
		count, size = count+len(list), size+list.Size()
	}
	bytes := make([]byte, 0, size+2*4*count)
	for _, list := range lists {
		for _, field := range list {
			bytes = append(binary.NativeEndian.AppendUint32(bytes, uint32(len(field.Name))), field.Name...)
			bytes = append(binary.NativeEndian.AppendUint32(bytes, uint32(len(field.Value))), field.Value...)
		}
	}
	return C.packed{bytes: bytesToText(bytes), count: C.size_t(count)}
}
