package record

import (
	"fmt"
	"strconv"
	"time"

	"github.com/idemgate/idemgate/internal/cli/output"
	"github.com/idemgate/idemgate/store"
)

// entryView is the output format of the unencrypted part of a record.
type entryView struct {
	ID        string `json:"id"`
	State     string `json:"state"`
	Status    int    `json:"status,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Policy    string `json:"policy,omitempty"`
	Route     string `json:"route,omitempty"`
	Holder    string `json:"holder,omitempty"`
	ClaimedAt string `json:"claimed_at,omitempty"`
	Remaining int64  `json:"expires_in_seconds"`
	KeyHash   string `json:"key_hash,omitempty"`
	// MayRunUntil is set while the record is running or unknown.
	MayRunUntil    string `json:"may_run_until,omitempty"`
	LookupCount    int    `json:"lookup_count,omitempty"`
	MarkedExecuted bool   `json:"marked_executed,omitempty"`
	SettledBy      string `json:"settled_by,omitempty"`
	SettledAt      string `json:"settled_at,omitempty"`
	Reason         string `json:"settled_reason,omitempty"`
	Error          string `json:"error,omitempty"`
	Result         string `json:"result,omitempty"`
}

func newEntryView(e *store.Entry) entryView {
	view := entryView{ID: e.ID.String(), State: e.State.String(), Remaining: int64(e.Remaining / time.Second)}
	if e.Unreadable != nil {
		view.Error = e.Unreadable.Error()
		return view
	}
	view.Status, view.Namespace, view.Policy, view.Route, view.Holder = e.Status, e.Namespace, e.Policy, e.Route, e.Holder
	view.ClaimedAt, view.KeyHash = output.FormatTime(e.ClaimedAt), e.KeyHash.String()
	view.MayRunUntil, view.LookupCount = output.FormatTime(e.AttemptDeadline()), e.LookupCount
	view.MarkedExecuted = e.IsMarkedExecuted()
	view.SettledBy, view.SettledAt, view.Reason = e.Settlement.By, output.FormatTime(e.Settlement.At), e.Settlement.Reason
	return view
}

// formatNote returns what a row shows after the route.
func (v *entryView) formatNote() string {
	if v.SettledAt == "" {
		if v.State == store.Unknown.String() && v.MayRunUntil != "" {
			return "  may run until " + v.MayRunUntil
		}
		return ""
	}
	action := "settled"
	if v.MarkedExecuted {
		action = "marked as executed"
	}
	note := fmt.Sprintf("  %s by %s at %s", action, v.SettledBy, v.SettledAt)
	if v.Reason != "" {
		note += ": " + v.Reason
	}
	return note
}

func (v *entryView) statusText(none string) string {
	if v.Status == 0 {
		return none
	}
	return strconv.Itoa(v.Status)
}

func (v *entryView) remainingText() string {
	return (time.Duration(v.Remaining) * time.Second).String()
}

func formatRecordCount(count int) string {
	if count == 1 {
		return "1 record"
	}
	return strconv.Itoa(count) + " records"
}
