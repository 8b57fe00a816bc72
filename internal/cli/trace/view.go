package trace

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/idemgate/idemgate/internal/cli/output"
)

const shortHashDigits = 8

type periodView struct {
	From string `json:"from"`
	To   string `json:"to"`
}

func newPeriodView(period timeRange) periodView {
	return periodView{output.FormatTime(period.start), output.FormatTime(period.end)}
}

// reportView is the output format of a report.
type reportView struct {
	periodView
	RanTwice string        `json:"ran_twice"`
	Attempts []attemptView `json:"attempts"`
	Findings []findingView `json:"findings"`
	Warnings []string      `json:"warnings"`
}

type attemptView struct {
	Number         int    `json:"number"`
	Time           string `json:"time"`
	DurationMillis int64  `json:"duration_ms"`
	Service        string `json:"service"`
	Namespace      string `json:"namespace"`
	Policy         string `json:"policy"`
	Route          string `json:"route"`
	Mode           string `json:"mode"`
	Outcome        string `json:"outcome"`
	Ending         string `json:"ending,omitempty"`
	Error          string `json:"error,omitempty"`
	Changed        string `json:"changed,omitempty"`
	Run            int    `json:"run,omitempty"`
	Caller         int    `json:"caller,omitempty"`
	KeyHash        string `json:"key_hash,omitempty"`
	Fingerprint    string `json:"fingerprint,omitempty"`
	RecordID       string `json:"record_id,omitempty"`
	TraceID        string `json:"trace_id"`
	SpanID         string `json:"span_id"`
	URL            string `json:"url"`
}

type findingView struct {
	Kind      string `json:"kind"`
	RanTwice  string `json:"ran_twice"`
	Namespace string `json:"namespace"`
	Route     string `json:"route"`
	Attempts  []int  `json:"attempts"`
	Message   string `json:"message"`
}

func newReportView(r *report, period timeRange, formatURL func(traceID string) string) *reportView {
	view := &reportView{newPeriodView(period), r.ranTwice().String(), []attemptView{}, []findingView{}, append([]string{}, r.warnings...)}
	for _, a := range r.attempts {
		attributes := a.attributes
		row := attemptView{
			Number: a.number, Time: output.FormatTime(a.start), DurationMillis: a.duration.Milliseconds(),
			Service: a.service, Namespace: a.namespace(), Policy: attributes[policyAttribute], Route: attributes[patternAttribute],
			Mode: attributes[modeAttribute], Outcome: attributes[outcomeAttribute], Ending: attributes[endingAttribute],
			Error: attributes[errorAttribute], Changed: attributes[changedAttribute], Run: a.runNumber,
			KeyHash: attributes[keyHashAttribute], Fingerprint: attributes[fingerprintAttribute], RecordID: a.recordID(),
			TraceID: a.id.trace, SpanID: a.id.span, URL: formatURL(a.id.trace),
		}
		if a.caller != nil {
			row.Caller = a.caller.number
		}
		view.Attempts = append(view.Attempts, row)
	}
	for _, f := range r.findings {
		first := f.attempts[0]
		row := findingView{Kind: f.kind, RanTwice: f.ranTwice.String(), Namespace: first.namespace(), Route: first.attributes[patternAttribute], Message: f.message}
		for _, a := range f.attempts {
			row.Attempts = append(row.Attempts, a.number)
		}
		view.Findings = append(view.Findings, row)
	}
	return view
}

func (v *reportView) formatText() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "Attempts from %s to %s: %d\n\n", v.From, v.To, len(v.Attempts))
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for i, a := range v.Attempts {
		if i == 0 {
			fmt.Fprintln(table, "#\tTIME\tNAMESPACE\tROUTE\tKEY\tOUTCOME\tRUN\tTRACE")
		}
		run := "-"
		if a.Run > 0 {
			run = fmt.Sprint(a.Run)
		}
		cells := []string{fmt.Sprint(a.Number), a.Time, a.Namespace, a.Route, cmp.Or(a.KeyHash[:min(len(a.KeyHash), shortHashDigits)], "-"), a.formatOutcome(), run, a.URL}
		for i, cell := range cells {
			cells[i] = output.EscapeText(strings.ReplaceAll(cell, "\t", " "))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush() // A bytes.Buffer cannot fail.

	printLine := func(format string, args ...any) { fmt.Fprintln(&out, output.EscapeText(fmt.Sprintf(format, args...))) }
	for _, f := range v.Findings {
		out.WriteByte('\n')
		printLine("%s %s: %s (ran twice: %s)", f.Namespace, f.Route, f.Kind, f.RanTwice)
		printLine("  %s", f.Message)
		for _, number := range f.Attempts {
			if a := v.Attempts[number-1]; a.Run > 0 && a.RecordID != "" {
				printLine("  #%d has the record %s", number, a.RecordID)
			}
		}
	}
	for _, warning := range v.Warnings {
		out.WriteByte('\n')
		printLine("Warning: %s", warning)
	}
	return out.Bytes()
}

func (a *attemptView) formatOutcome() string {
	text := a.Outcome
	if detail := cmp.Or(a.Ending, a.Changed, a.Error); detail != "" {
		text += ", " + detail
	}
	if a.Mode == "observe" {
		text += " (observed)"
	}
	return text
}

func formatDuration(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}
