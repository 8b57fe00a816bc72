package strict

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Day is the unit "d" of a duration.
const Day = 24 * time.Hour

// Text returns a string, and whether v is one.
func (v Value) Text() (string, bool) {
	if !v.Present() {
		return "", false
	}
	if tag := v.node.ShortTag(); !v.IsScalar() || tag == boolTag || tag == intTag || tag == floatTag {
		v.Expected("text")
		return "", false
	}
	return v.node.Value, true
}

// RawText returns the source text of a scalar of any type, and "" for other values. It reports no error.
func (v Value) RawText() string {
	if !v.IsScalar() {
		return ""
	}
	return v.node.Value
}

// IsOff reports whether v is off, or the false to which YAML 1.1 tools such as Helm convert it.
func (v Value) IsOff() bool {
	value, ok := v.boolean()
	return ok && !value || v.RawText() == "off"
}

func (v Value) boolean() (value, ok bool) {
	if v.IsScalar() && v.node.Style == 0 {
		switch strings.ToLower(v.node.Value) {
		case "true", "yes", "on":
			return true, true
		case "false", "no", "off":
			return false, true
		}
	}
	return false, false
}

// Bool returns a boolean. It accepts the YAML 1.1 forms too, so a file has the same meaning with and without Helm.
func (v Value) Bool(fallback bool) bool {
	if value, ok := v.boolean(); ok {
		return value
	}
	if v.Present() {
		v.Expected("true or false")
	}
	return fallback
}

// Choice returns one of choices, or "".
func (v Value) Choice(choices ...string) string {
	switch word := v.RawText(); {
	case slices.Contains(choices, word):
		return word
	case v.IsScalar():
		v.Errorf("unknown value %s; %s", Quote(word), Hint(word, choices))
	case v.Present():
		v.Expected(formatChoices(choices))
	}
	return ""
}

// Integer returns an integer, and whether v is one. It accepts an exponent, which Helm writes for large values. It
// reports no error.
func (v Value) Integer() (int64, bool) {
	if !v.IsScalar() || v.node.ShortTag() != intTag && v.node.ShortTag() != floatTag {
		return 0, false
	}
	number, err := strconv.ParseFloat(v.node.Value, 64)
	return int64(number), err == nil && number == math.Trunc(number) && math.Abs(number) <= 1<<53
}

// Int returns an integer from minValue to maxValue.
func (v Value) Int(fallback, minValue, maxValue int) int {
	if !v.Present() {
		return fallback
	}
	number, ok := v.Integer()
	if _, err := strconv.Atoi(v.RawText()); !ok && err == nil {
		v.Expected("a number without quotes")
		return fallback
	}
	if !ok || number < int64(minValue) || number > int64(maxValue) {
		v.reportInvalid("a whole number from " + strconv.Itoa(minValue) + " to " + strconv.Itoa(maxValue))
		return fallback
	}
	return int(number)
}

func (v Value) reportInvalid(expected string) {
	if v.IsScalar() {
		v.Errorf("expected %s, found %s", expected, Quote(v.node.Value))
	} else {
		v.Expected(expected)
	}
}

var durationSyntax = regexp.MustCompile(`^(?:([0-9]{1,4})d)?((?:[0-9]+(?:\.[0-9]+)?(?:h|ms|m|s))*)$`)

// Duration returns a duration from minValue to maxValue, such as 500ms, 1h30m or 7d.
func (v Value) Duration(fallback, minValue, maxValue time.Duration) time.Duration {
	if !v.Present() {
		return fallback
	}
	duration, ok := ParseDuration(v.RawText())
	switch {
	case !ok:
		v.reportInvalid("a duration with a unit, such as 500ms, 30s, 24h or 7d")
	case duration < minValue || duration > maxValue:
		v.reportInvalid("a duration from " + FormatDuration(minValue) + " to " + FormatDuration(maxValue))
	default:
		return duration
	}
	return fallback
}

// ParseDuration reads text as Duration does.
func ParseDuration(text string) (time.Duration, bool) {
	parts := durationSyntax.FindStringSubmatch(text)
	if parts == nil || text == "" {
		return 0, text == "0"
	}
	days, _ := strconv.Atoi(parts[1])
	duration, err := time.ParseDuration(strconv.Itoa(days*24) + "h" + parts[2])
	return duration, err == nil
}

// FormatDuration writes d in the largest unit that divides it.
func FormatDuration(d time.Duration) string {
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{Day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d >= unit.size && d%unit.size == 0 {
			return strconv.FormatInt(int64(d/unit.size), 10) + unit.name
		}
	}
	return d.String()
}

var (
	sizeSyntax = regexp.MustCompile(`^([0-9]+(?:\.[0-9]+)?) ?([KMG]i|[kKMG])?B?$`)
	sizeUnits  = map[string]float64{"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30}
)

// Size returns a byte count from minValue to maxValue, such as 4096, 64Ki or 1.5Gi.
func (v Value) Size(fallback, minValue, maxValue int64) int64 {
	if !v.Present() {
		return fallback
	}
	size, ok := v.Integer()
	if !ok {
		size, ok = ParseSize(v.RawText())
	}
	switch {
	case !ok:
		v.reportInvalid("a size in bytes, such as 4096, 64Ki or 1Mi")
	case size < minValue || size > maxValue:
		v.reportInvalid("a size from " + formatSize(minValue) + " to " + formatSize(maxValue))
	default:
		return size
	}
	return fallback
}

// ParseSize reads text as Size does.
func ParseSize(text string) (int64, bool) {
	parts := sizeSyntax.FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	size := int64(min(math.Round(number*sizeUnits[parts[2]]), 1<<62))
	return size, err == nil && (parts[2] != "" || number == math.Trunc(number))
}

func formatSize(size int64) string {
	for _, name := range []string{"Gi", "Mi", "Ki"} {
		if unit := int64(sizeUnits[name]); size >= unit && size%unit == 0 {
			return strconv.FormatInt(size/unit, 10) + name
		}
	}
	return strconv.FormatInt(size, 10)
}
