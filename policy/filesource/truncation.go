package filesource

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/idemgate/idemgate/policy"
)

// detectTruncation returns an error if a file may be partially written, since a truncated YAML
// file is often still valid. current was parsed from loaded, and changes result from observed.
func detectTruncation(loaded, observed []file, current *policy.Set, changes []policy.BreakingChange) error {
	reasons := map[string]string{}
	for _, change := range changes {
		if _, position := current.Pattern(change.Old); !change.Disabled {
			reasons[position.File] = change.Reason
		}
	}
	for _, f := range observed {
		previous := findFile(loaded, f.name)
		if previous == nil || bytes.Equal(f.data, previous.data) || f.isComplete() {
			continue
		}
		reason := reasons[f.name]
		if bytes.HasPrefix(previous.data, f.data) {
			reason = "it is a prefix of the loaded version"
		} else if endsWithNewline(previous.data) && !endsWithNewline(f.data) {
			reason = "it no longer ends with a newline"
		}
		if reason != "" {
			return fmt.Errorf(`%s: may be truncated (a write cut short): %s; if the file is complete, end it with the line "..." or replace it by a rename`, f.name, reason)
		}
	}
	return nil
}

// isComplete reports whether f was replaced atomically or has an explicit end.
func (f *file) isComplete() bool {
	text := bytes.TrimSpace(f.data)
	return f.projected || !f.overwritten || bytes.HasSuffix(text, []byte("\n...")) || json.Valid(text)
}

func endsWithNewline(data []byte) bool { return bytes.HasSuffix(data, []byte("\n")) }
