package canon

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// Version is the canonical form of the maps that Compile returns. Records outlive releases, so a
// change to the bytes that an existing map produces needs a new version, and Decode must
// continue to support the earlier ones. A new option needs only a new row in encodedOptions.
const Version = 2

var errCorruptMap = errors.New("the stored fingerprint map is corrupt")

// encodedOption converts one option to and from a list of strings, which is empty for its default.
type encodedOption struct {
	get func(*Options) []string
	set func(*Options, []string)
}

// encodedOptions defines the encoding of a form 2 map: the version byte, then the index and the
// list of each option that is not at its default. Rows may only be appended.
var encodedOptions = []encodedOption{
	listOption(func(o *Options) *[]string { return &o.Include }),
	listOption(func(o *Options) *[]string { return &o.Exclude }),
	listOption(func(o *Options) *[]string { return &o.Headers }),
	listOption(func(o *Options) *[]string { return &o.IgnoreQuery }),
	stringOption(func(o *Options) *string { return &o.Missing }),
	stringOption(func(o *Options) *string { return &o.Numbers }),
	{(*Options).normalizePairs, (*Options).setNormalizePairs},
	listOption(func(o *Options) *[]string { return &o.Keys }),
	{(*Options).formatKeySegments, (*Options).parseKeySegments},
	{(*Options).formatBodyFormat, func(o *Options, list []string) { o.BodyFormat, _ = ParseBodyFormat(list[0]) }},
	{func(o *Options) []string { return listIf(o.KeyMayMove, "") }, func(o *Options, _ []string) { o.KeyMayMove = true }},
	{
		func(o *Options) []string { return listIf(len(o.MessageSchema) > 0, string(o.MessageSchema)) },
		func(o *Options, list []string) { o.MessageSchema = []byte(list[0]) },
	},
}

// listIf returns a list of text if isSet, and otherwise an empty list.
func listIf(isSet bool, text string) []string {
	if !isSet {
		return nil
	}
	return []string{text}
}

func listOption(field func(*Options) *[]string) encodedOption {
	return encodedOption{
		get: func(o *Options) []string { return *field(o) },
		set: func(o *Options, list []string) { *field(o) = list },
	}
}

func stringOption(field func(*Options) *string) encodedOption {
	return encodedOption{
		get: func(o *Options) []string { return listIf(*field(o) != "", *field(o)) },
		set: func(o *Options, list []string) { *field(o) = list[0] },
	}
}

// normalizePairs returns the pointers and steps of o.Normalize, alternating and sorted by pointer.
func (o *Options) normalizePairs() (pairs []string) {
	for _, pointer := range slices.Sorted(maps.Keys(o.Normalize)) {
		pairs = append(pairs, pointer, o.Normalize[pointer])
	}
	return pairs
}

func (o *Options) setNormalizePairs(pairs []string) {
	for o.Normalize = map[string]string{}; len(pairs) >= 2; pairs = pairs[2:] {
		o.Normalize[pairs[0]] = pairs[1]
	}
}

func (o *Options) formatKeySegments() (list []string) {
	for _, index := range o.KeySegments {
		list = append(list, strconv.Itoa(index))
	}
	return list
}

func (o *Options) parseKeySegments(list []string) {
	for _, text := range list {
		o.KeySegments = append(o.KeySegments, arrayIndex(text))
	}
}

func (o *Options) formatBodyFormat() []string {
	return listIf(o.BodyFormat != AutoFormat, o.BodyFormat.String())
}

func encodeOptions(o Options, version byte) []byte {
	if version == form1 {
		return encodeForm1Options(o)
	}
	encoded := []byte{version}
	for index, option := range encodedOptions {
		if list := option.get(&o); len(list) > 0 {
			encoded = appendStrings(append(encoded, byte(index)), list)
		}
	}
	return encoded
}

func decodeOptions(encoded []byte) (o Options, err error) {
	switch encoded[0] {
	case form1:
		return decodeForm1Options(encoded)
	case Version:
	default:
		return o, fmt.Errorf("the stored fingerprint map has canonical form %d; this release supports forms up to %d", encoded[0], Version)
	}
	for reader := stringReader(encoded[1:]); len(reader) > 0; {
		index := int(reader[0])
		if index >= len(encodedOptions) {
			return o, fmt.Errorf("the stored fingerprint map has option %d, which this release does not support", index)
		}
		reader = reader[1:]
		if list := reader.readList(); len(list) > 0 {
			encodedOptions[index].set(&o, list)
		}
	}
	return o, nil
}

// Decode is the inverse of Map.Encoded. The map keeps the canonical form in which it was encoded.
func Decode(encoded []byte) (*Map, error) {
	if len(encoded) == 0 {
		return nil, errCorruptMap
	}
	options, err := decodeOptions(encoded)
	if err != nil {
		return nil, err
	}
	// Re-encoding detects the corruption that stringReader tolerates.
	m, err := compileVersion(options, encoded[0])
	if err != nil || !bytes.Equal(m.encoded, encoded) {
		return nil, errCorruptMap
	}
	return m, nil
}

func appendStrings(dst []byte, list []string) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(list)))
	for _, text := range list {
		dst = appendLengthPrefixed(dst, text)
	}
	return dst
}

func appendLengthPrefixed(dst []byte, text string) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// stringReader reads the output of appendStrings. After invalid input it returns empty values.
type stringReader []byte

func (r *stringReader) readLength() int {
	length, size := binary.Uvarint(*r)
	if size <= 0 || length > uint64(len(*r)-size) {
		*r = nil
		return 0
	}
	*r = (*r)[size:]
	return int(length)
}

func (r *stringReader) readString() string {
	length := r.readLength()
	text := string((*r)[:length])
	*r = (*r)[length:]
	return text
}

func (r *stringReader) readList() []string {
	list := make([]string, r.readLength())
	for i := range list {
		list[i] = r.readString()
	}
	return list
}
