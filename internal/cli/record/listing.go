package record

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/idemgate/idemgate/internal/cli/output"
	"github.com/idemgate/idemgate/store"
)

const (
	rowLayout        = "%-64s  %-10s  %-6s  %-24s  %-10s  %-24s  %s\n"
	resultLayout     = "%-14s  "
	progressInterval = 200 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// listing prints records as they are found, and the scan's progress if standard error is a terminal.
// It is safe for concurrent use.
type listing struct {
	asJSON, withResults                bool
	stderr                             io.Writer
	stderrIsTerminal, stdoutIsTerminal bool

	mu                sync.Mutex
	stdout            *bufio.Writer
	scanned, count    int
	progressVisible   bool
	progressPrintedAt time.Time
}

func newListing(cmd *cobra.Command, asJSON, withResults bool) *listing {
	return &listing{
		asJSON: asJSON, withResults: withResults, stderr: cmd.ErrOrStderr(), stdout: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10),
		stderrIsTerminal: isTerminal(cmd.ErrOrStderr()), stdoutIsTerminal: isTerminal(cmd.OutOrStdout()),
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// countScanned counts one scanned record.
func (l *listing) countScanned() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.scanned++; l.stderrIsTerminal && time.Since(l.progressPrintedAt) >= progressInterval {
		fmt.Fprintf(l.stderr, "%sscanned %d, selected %d", eraseLine, l.scanned, l.count)
		l.progressVisible, l.progressPrintedAt = true, time.Now()
	}
}

func (l *listing) eraseProgress() {
	if l.progressVisible {
		fmt.Fprint(l.stderr, eraseLine)
		l.progressVisible = false
	}
}

func (l *listing) add(e store.Entry, result string) error {
	view := newEntryView(&e)
	view.Result = result
	return l.addView(view)
}

func (l *listing) addView(view entryView) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.count++
	var err error
	if l.asJSON {
		err = output.WriteJSON(l.stdout, view)
	} else {
		err = l.writeRow(&view)
	}
	if err != nil || !l.stdoutIsTerminal {
		return err
	}
	l.eraseProgress()
	return l.stdout.Flush()
}

// writeRow returns only the last write's error, because bufio.Writer errors are sticky.
func (l *listing) writeRow(v *entryView) error {
	if l.count == 1 {
		l.writeResult("RESULT")
		fmt.Fprintf(l.stdout, rowLayout, "ID", "STATE", "STATUS", "CLAIMED", "EXPIRES", "HOLDER", "ROUTE")
	}
	route := cmp.Or(v.Error, v.Policy+"/"+v.Route) + v.formatNote()
	l.writeResult(v.Result)
	_, err := fmt.Fprintf(l.stdout, rowLayout, v.ID, v.State, v.statusText("-"), cmp.Or(v.ClaimedAt, "-"), v.remainingText(), output.EscapeText(cmp.Or(v.Holder, "-")), output.EscapeText(route))
	return err
}

func (l *listing) writeResult(result string) {
	if l.withResults {
		fmt.Fprintf(l.stdout, resultLayout, result)
	}
}

// close flushes the rows. Only notes may be printed afterwards.
func (l *listing) close() error {
	l.eraseProgress()
	return l.stdout.Flush()
}

func (l *listing) printNote(format string, args ...any) { fmt.Fprintf(l.stderr, format+"\n", args...) }

func (l *listing) printScanNotes(s *selection) {
	if s.skippedCount > 0 {
		l.printNote("Skipped %s that this version cannot read: list --state unreadable shows them.", formatRecordCount(s.skippedCount))
	}
	if s.namespaceHint != "" {
		l.printNote("%s", s.namespaceHint)
	}
}
