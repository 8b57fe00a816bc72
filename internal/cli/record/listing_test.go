package record

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/idemgate/idemgate/store"
)

func TestProgressIsPrintedOnlyToTerminalAndErasedBeforeRows(t *testing.T) {
	for _, terminal := range []bool{false, true} {
		var output bytes.Buffer
		cmd := &cobra.Command{}
		cmd.SetOut(&output)
		cmd.SetErr(&output)
		l := newListing(cmd, true, false)
		expected := `{"id"`
		if terminal {
			l.stderrIsTerminal, l.stdoutIsTerminal = true, true
			expected = eraseLine + "scanned 1, selected 0" + eraseLine + expected
		}
		l.countScanned()
		if err := errors.Join(l.add(store.Entry{}, ""), l.close()); err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(output.String(), expected) {
			t.Errorf("the output is %q, expected %q first", &output, expected)
		}
	}
}
