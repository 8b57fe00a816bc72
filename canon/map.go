package canon

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon/internal/protodoc"
)

// Options selects the parts of a request that are fingerprinted. The zero value selects the whole body.
type Options struct {
	// Include and Exclude are JSON pointers, in which "*" matches every member or element.
	Include, Exclude []string
	// Headers names the headers that count; IgnoreQuery the query parameters that do not.
	Headers, IgnoreQuery []string
	// Missing is "null", "distinct", or "" to choose by method and media type.
	Missing string
	// Numbers is "exact" (also "") or "double".
	Numbers string
	// Normalize maps a pointer to one of Steps. Here the empty pointer is the whole body.
	Normalize map[string]string
	// Keys holds the pointers to the idempotency key in the body, which is excluded.
	Keys []string
	// KeySegments holds the indexes of the path segments that are the idempotency key, which are excluded.
	KeySegments []int
	// KeyMayMove is set if a request may have its key elsewhere than at Keys. An object that is the parent of a key
	// and has no other content then equals an absent one.
	KeyMayMove bool
	BodyFormat BodyFormat
	// Message is the type of a protobuf body, or nil. Pointers address its fields by name.
	Message protoreflect.MessageDescriptor `json:"-"`
	// MessageSchema is the part of Message that records store. Compile derives it, and uses it if Message is nil.
	MessageSchema []byte
}

const (
	missingNull     = "null"
	missingDistinct = "distinct"
	numbersExact    = "exact"
	numbersDouble   = "double"
)

// Map is a compiled set of Options. It is immutable and safe for concurrent use.
type Map struct {
	// version is the canonical form that the map produces.
	version byte
	options Options
	root    *rule
	// schema and messageRules apply to protobuf bodies. They are zero if the map has no message type.
	schema       *protodoc.Schema
	messageRules messageRules
	// headers is Options.Headers plus the method overrides, sorted.
	headers []string
	// headerLengths has the lengthBit of each name in headers, to skip other headers quickly.
	headerLengths uint64
	encoded       []byte
	id            MapID
}

// MapID identifies a Map by its content.
type MapID [16]byte

// String returns the id in hex.
func (id MapID) String() string { return hex.EncodeToString(id[:]) }

// Compile checks options and prepares them for use. Its error is an *OptionError.
func Compile(options Options) (*Map, error) { return compileVersion(options, Version) }

func compileVersion(options Options, version byte) (*Map, error) {
	m := &Map{version: version, options: options.normalizeOptions()}
	if err := options.validate(); err != nil {
		return nil, err
	}
	if err := m.compileRoots(); err != nil {
		return nil, err
	}
	m.headers = sortedSet(slices.Concat(m.options.Headers, methodOverrides))
	for _, name := range m.headers {
		m.headerLengths |= lengthBit(len(name))
	}
	m.encoded = slices.Clip(encodeOptions(m.options, version))
	sum := sha256.Sum256(m.encoded)
	m.id = MapID(sum[:])
	return m, nil
}

// Encoded returns the map as records store it. Callers must not change the bytes.
func (m *Map) Encoded() []byte { return m.encoded }

// ID returns the hash of Encoded.
func (m *Map) ID() MapID { return m.id }

// Options returns a copy of the map's options, with each list sorted.
func (m *Map) Options() Options { return m.options.normalizeOptions() }

// normalizeOptions returns a deep copy of o in the representation that all equivalent options share.
func (o Options) normalizeOptions() Options {
	o.Headers = slices.Clone(o.Headers)
	for i, name := range o.Headers {
		o.Headers[i] = strings.ToLower(name)
	}
	for _, list := range o.lists() {
		*list = sortedSet(*list)
	}
	o.Keys, o.KeySegments = sortedSet(o.Keys), sortedSet(o.KeySegments)
	o.KeyMayMove, o.MessageSchema = o.KeyMayMove && len(o.Keys) > 0, slices.Clone(o.MessageSchema)
	if o.Numbers == numbersExact {
		o.Numbers = ""
	}
	if o.Normalize = maps.Clone(o.Normalize); len(o.Normalize) == 0 {
		o.Normalize = nil
	}
	return o
}

// lists is in the order of the form 1 encoding.
func (o *Options) lists() []*[]string {
	return []*[]string{&o.Include, &o.Exclude, &o.Headers, &o.IgnoreQuery}
}

func sortedSet[T cmp.Ordered](list []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}

// validate checks all options except the pointers, which compileRoots checks.
func (o Options) validate() error {
	if !slices.Contains(missingModes, o.Missing) {
		return &OptionError{"missing", o.Missing, fmt.Sprintf("must be %s or %s", missingNull, missingDistinct)}
	}
	if o.Numbers != "" && o.Numbers != numbersExact && o.Numbers != numbersDouble {
		return &OptionError{"numbers", o.Numbers, fmt.Sprintf("must be %s or %s", numbersExact, numbersDouble)}
	}
	for _, name := range o.Headers {
		if !httpguts.ValidHeaderFieldName(name) {
			return &OptionError{"headers", name, "is not a header name"}
		}
		if strings.EqualFold(name, "host") {
			return &OptionError{"headers", name, "does not reach a filter as a header: put host in the scope"}
		}
		if strings.EqualFold(name, methodField) {
			return &OptionError{"headers", name, "is reserved for the form field that overrides the method"}
		}
	}
	if slices.Contains(o.IgnoreQuery, "") {
		return &OptionError{"ignoreQuery", "", "is not a parameter name"}
	}
	return nil
}
