package record_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store/storetest"
)

func (w *fixture) addUnknown(key string, timeout time.Duration) string {
	a := payment(key, "acct_1", -1)
	a.timeout = timeout
	return w.add(a)
}

// expectResults checks the result that a command prints for each record id.
func (w *fixture) expectResults(expectedCode int, line string, expected map[string]string) {
	w.t.Helper()
	stdout, _ := w.run(expectedCode, line, "--json")
	got := map[string]string{}
	for text := range strings.Lines(stdout) {
		var entry struct{ ID, Result string }
		if err := json.Unmarshal([]byte(text), &entry); err != nil {
			w.t.Fatal(err)
		}
		got[entry.ID] = entry.Result
	}
	if !maps.Equal(got, expected) {
		w.t.Errorf("%s: the results are %v, expected %v", line, got, expected)
	}
}

func testAttemptDeadline(w *fixture) {
	recent, timedOut := w.addUnknown("recent", time.Hour), w.addUnknown("timed-out", time.Nanosecond)
	w.expectOutput(0, "list "+recent, "may run until 20")
	w.expectResults(0, "delete --state unknown", map[string]string{recent: "kept-may-run", timedOut: "would-delete"})
	w.expectOutput(1, "delete --state unknown --yes", "Deleted 1 record.", "1 possibly running", "--force")
	w.expectIDs("list", recent)
	running := w.add(payment("live", "acct_1", 0))
	w.expectResults(1, "delete --all --force --yes", map[string]string{recent: "deleted", running: "kept-running"})
}

func testMarkExecuted(w *fixture) {
	id, byKey, running := w.addUnknown("lost", time.Hour), w.addUnknown("other", 0), w.add(payment("live", "acct_1", 0))
	absent := storetest.NewID().String()
	w.expectResults(1, "resolve --by ops --reason ticket-4417 --executed "+id+" "+running+" "+absent,
		map[string]string{id: "marked", running: "kept-running", absent: "missing"})
	w.expectResults(0, "resolve --executed "+id, map[string]string{id: "unchanged"})
	w.expectResults(0, "resolve --executed --policy payments --key other --scope acct_1", map[string]string{byKey: "marked"})
	if _, retry := w.claim(payment("lost", "acct_1", 0)); retry.Record == nil || !retry.Record.ResponseLost {
		w.t.Errorf("a retry finds %+v", retry)
	}
	w.expectOutput(0, "list "+id, "finished", "marked as executed by ops at 20", ": ticket-4417\n")
	w.expectOutput(0, "list --json "+byKey, `"marked_executed":true`, `@`, `"settled_at":"20`)

	const name = " --policy payments --key lost --scope acct_1"
	w.expectOutput(0, "show"+name, "settled by    ops\n", "settled at    20", "reason        ticket-4417\n", "has no response")
	w.expectOutput(0, "resolve --status 201 --body - --by finance --reason found"+name, "from stdin", "settled by    finance\n")
	w.expectOutput(0, "list "+id, "settled by finance at 20", ": found\n")
}

func testResolveFrom(w *fixture) {
	executed, notExecuted, mayRun := w.addUnknown("a", 0), w.addUnknown("b", 0), w.addUnknown("c", time.Hour)
	withJSON, withText, finished := w.addUnknown("d", 0), w.addUnknown("e", 0), w.add(payment("f", "acct_1", 201))
	command := "resolve --policy payments --reason outage --from " + writeFile(w.t, "\ufeff"+strings.Join([]string{
		fmt.Sprintf(`{"id": %q, "outcome": "Executed", "reason": "ledger 7", "status": null, "body": null}`, strings.ToUpper(executed)),
		fmt.Sprintf(`{"id": %q, "outcome": "not_executed"}`, notExecuted),
		"",
		fmt.Sprintf(`{"id": %q, "outcome": "not_executed"}`, mayRun),
		`{"key": "d", "scope": "acct_1", "outcome": "executed", "status": 201, "headers": {"Link": ["<a>", "<b>"]}, "body": {"total": 1.10}}`,
		`{"key": "e", "scope": ["acct_1"], "outcome": "executed", "status": 402, "headers": {"Content-Type": "text/plain"}, "body": "no\nfunds"}`,
		fmt.Sprintf(`{"id": %q, "outcome": "not_executed"}`, finished),
	}, "\r\n"))
	expect := func(flags string, results ...string) {
		w.t.Helper()
		expected := map[string]string{finished: "kept-finished"}
		for i, id := range []string{executed, notExecuted, mayRun, withJSON, withText} {
			expected[id] = results[i]
		}
		w.expectResults(1, command+flags, expected)
	}
	expect("", "would-mark", "would-delete", "kept-may-run", "would-resolve", "would-resolve")
	w.expectIDs("list --state unknown", executed, notExecuted, mayRun, withJSON, withText)
	expect(" --yes", "marked", "deleted", "kept-may-run", "resolved", "resolved")
	expect(" --yes --force", "unchanged", "unchanged", "deleted", "unchanged", "unchanged")
	w.expectIDs("list --state finished", executed, withJSON, withText, finished)
	w.expectOutput(0, "list", ": ledger 7\n", ": outage\n")

	for key, expected := range map[string]httpmsg.Response{
		"d": {Status: 201, Body: []byte(`{"total": 1.10}`), Headers: httpmsg.Headers{
			{Name: "link", Value: "<a>"}, {Name: "link", Value: "<b>"}, {Name: "content-type", Value: "application/json"},
		}},
		"e": {Status: 402, Body: []byte("no\nfunds"), Headers: httpmsg.Headers{{Name: "content-type", Value: "text/plain"}}},
	} {
		_, retry := w.claim(payment(key, "acct_1", 0))
		if got := retry.Record.Response; got.Status != expected.Status || !slices.Equal(got.Body, expected.Body) || !slices.Equal(got.Headers, expected.Headers) {
			w.t.Errorf("a retry of %s finds %+v", key, got)
		}
	}
}

func testInvalidFile(w *fixture) {
	id := w.addUnknown("a", 0)
	const byKey = `{"key": "b", "scope": "acct_1", "outcome": "executed", `
	for line, expected := range map[string]string{
		`{"id": "ID", "outcome": "not_executed"}`: "line 1 names the same record",
		`{"id": "ID"}`:                                                        `expected "executed" or "not_executed"`,
		`{"id": "ID", "outcom": "executed"}`:                                  "outcom",
		`{"id": "ID", "outcome": "executed", "status": 201}`:                  "needs key and scope",
		`{"id": "abc", "outcome": "executed"}`:                                "64 hex digits",
		`{"outcome": "executed"}`:                                             "expected id",
		`{"id": "ID", "outcome": "executed"`:                                  "unexpected EOF",
		`{"key": "b", "outcome": "executed"}`:                                 "x-account-id=VALUE",
		byKey + `"outcome": "not_executed"}`:                                  "duplicate",
		byKey + `"id": "ID"}`:                                                 "differs from id",
		byKey + `"body": {}}`:                                                 "not from 200 to 599",
		byKey + `"status": 200, "headers": {"A": "1\r\nB"}}`:                  "on one line",
		byKey + `"status": 200, "body": "` + strings.Repeat("x", 1025) + `"}`: "maxResponseBytes",
	} {
		path := writeFile(w.t, strings.ReplaceAll(`{"id": "ID", "outcome": "executed"}`+"\n"+line, "ID", id))
		w.expectOutput(2, "resolve --yes --policy payments --from "+path, path+":2: ", expected)
	}
	w.expectOutput(2, "resolve --from "+writeFile(w.t, "\n"), "has no lines")
	w.expectIDs("list --state unknown", id)
}

// Version 0.1.0 put the path into the scope without cleaning it.
func testFormat1Path(w *fixture) {
	add := func(key, path string) string {
		return w.add(attempt{policy: "hooks", route: "tenant", key: key, status: -1, scope: httpmsg.Headers{
			{Name: "body:/team", Value: "a"}, {Name: "host", Value: "example.com"}, {Name: "path", Value: path},
		}})
	}
	format1, format2 := add("old", "/hooks//stripe"), add("new", "/hooks/stripe")
	const name = " --route tenant --scope a --scope example.com --scope /hooks//stripe --key "
	w.expectIDs("list"+name+"new", format2)
	w.expectIDs("resolve --status 200"+name+"old", format1)
	w.expectIDs("delete --yes"+name+"old", format1)
	w.expectIDs("list", format2)
}
