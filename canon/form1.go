package canon

import (
	"slices"
	"strings"

	"github.com/idemgate/idemgate/canon/urlpath"
)

// form1 is the canonical form of release 0.1.0, which stored records still use.
// It differs from form 2 in the path and in the encoding of maps.
const form1 = 1

// Form1Path returns the path of target in canonical form 1, which normalizes only percent-encoding.
func Form1Path(target string) string {
	path, _, _ := strings.Cut(target, "?")
	return urlpath.Normalize(path)
}

// A form 1 map is the version byte, a byte of these flags, and then length-prefixed lists of
// strings: Options.lists, Options.normalizePairs, and finally the key as one string.
const (
	missingBits = 0b011
	doubleBit   = 0b100
)

// missingModes is indexed by missingBits.
var missingModes = []string{"", missingNull, missingDistinct}

func encodeForm1Options(o Options) []byte {
	flags := byte(slices.Index(missingModes, o.Missing))
	if o.Numbers == numbersDouble {
		flags |= doubleBit
	}
	encoded := []byte{form1, flags}
	for _, list := range o.lists() {
		encoded = appendStrings(encoded, *list)
	}
	return appendLengthPrefixed(appendStrings(encoded, o.normalizePairs()), strings.Join(o.Keys, ""))
}

func decodeForm1Options(encoded []byte) (o Options, err error) {
	if len(encoded) < 2 || int(encoded[1]&missingBits) >= len(missingModes) {
		return o, errCorruptMap
	}
	if o.Missing = missingModes[encoded[1]&missingBits]; encoded[1]&doubleBit != 0 {
		o.Numbers = numbersDouble
	}
	reader := stringReader(encoded[2:])
	for _, list := range o.lists() {
		*list = reader.readList()
	}
	o.setNormalizePairs(reader.readList())
	if key := reader.readString(); key != "" {
		o.Keys = []string{key}
	}
	return o, nil
}
