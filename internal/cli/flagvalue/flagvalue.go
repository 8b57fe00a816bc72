// Package flagvalue parses the flag values that the record and trace commands share.
package flagvalue

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/strict"
)

// ParseTime parses the value of flag as an RFC 3339 time, or as an age before now. Empty text gives now.
func ParseTime(flag, text string, now time.Time) (time.Time, error) {
	if ago, ok := strict.ParseDuration(text); ok || text == "" {
		return now.Add(-ago), nil
	}
	// RFC 3339 allows a space for the T, and lower case.
	instant, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(strings.TrimSpace(text), " ", "T", 1)))
	if err != nil {
		return instant, fmt.Errorf("%s: expected a time with its zone, such as 2027-01-04T15:00:00Z, or an age, such as 90m or 2d; found %s", flag, strict.Quote(text))
	}
	return instant, nil
}

// RejectEmpty returns an error for a flag set to "", so that an unset shell variable cannot widen a selection.
func RejectEmpty(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.Contains(values, "") {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}

// ParseKey returns the keys that text can stand for. A key from a header may be passed quoted,
// and a key from a body may contain literal quotes.
func ParseKey(text string) []string {
	if key, err := filter.ParseKey(strings.TrimSpace(text)); err == nil && key != text {
		return []string{key, text}
	}
	return []string{text}
}
