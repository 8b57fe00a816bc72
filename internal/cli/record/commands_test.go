package record_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

func testList(w *fixture) {
	created, failed := w.add(payment("k1", "acct_1", 201)), w.add(payment("k1", "acct_2", 500))
	// Claim times have millisecond resolution.
	boundary := time.Now().Truncate(time.Millisecond).Add(time.Millisecond)
	testutil.WaitUntil(w.t, "the next millisecond", func() bool { return time.Now().After(boundary) })
	between := boundary.In(time.FixedZone("", 3600)).Format(time.RFC3339Nano)
	running := w.add(payment("k2", "acct_1", 0))
	unknown := w.add(attempt{policy: "payments", route: "refund", key: "k3", holder: "gateway-2", scope: account("acct_1"), status: -1})
	hook := w.add(attempt{policy: "hooks", route: "open", key: "k1", status: 503})

	w.expectIDs("list", created, failed, running, unknown, hook)
	w.expectIDs("list --policy payments --route create", created, failed, running)
	w.expectIDs("list --state Unknown,running", running, unknown)
	w.expectIDs("list --status 5XX", failed, hook)
	w.expectIDs("list --status 201 --status 503", created, hook)
	w.expectIDs("list --holder gateway-2", unknown)
	w.expectIDs(`list --key "k1"`, created, failed, hook)
	w.expectIDs("list --key k1 --scope acct_2", failed)
	w.expectIDs("list --until "+between, created, failed)
	w.expectIDs("list --since "+between, running, unknown, hook)
	w.expectIDs("list --since 2d --status 201", created)
	w.expectIDs("list --until 1h")
	w.expectIDs("list --state finished "+created+" "+strings.ToUpper(hook)+" "+running, created, hook)
	w.expectOutput(0, "list --status 500", "ID  ", failed+"  finished    500 ", "gateway-1", "payments/create\n", "1 record.")
	w.expectOutput(1, "list --key k1 --scope acct_3", `x-account-id="acct_3"`)
}

func testKeyHashes(w *fixture) {
	add := func(caller string, keyHash store.Hash) string {
		a := payment("k", caller, 201)
		a.keyHash = keyHash
		return w.add(a)
	}
	current := w.add(payment("k", "acct_1", 201))
	previous := add("acct_2", store.NewSecret([]byte(previousSecret)).HashKey("k"))
	format1 := add("acct_3", store.Format1KeyHash("k"))
	removed := add("acct_4", store.NewSecret([]byte("a removed secret")).HashKey("k"))
	w.add(payment("other", "acct_1", 201))

	w.expectIDs("list --key k", current, previous, format1)
	w.expectIDs("list --key k --scope acct_4", removed)
}

func testDelete(w *fixture) {
	var bad []string
	for i := range 120 {
		bad = append(bad, w.add(payment(fmt.Sprint("bad", i), "acct_1", 500)))
	}
	own, other := w.add(payment("k", "acct_1", 201)), w.add(payment("k", "acct_2", 201))
	running, unknown := w.add(payment("live", "acct_1", 0)), w.add(payment("lost", "acct_1", -1))

	w.expectOutput(0, "delete --status 500", "would-delete", "Would delete 120 records")
	w.expectIDs("list --status 500", bad...)
	w.expectOutput(0, "delete --status 500 --yes", "Deleted 120 records", "30s (cache.maxAge)")
	w.expectIDs("list", own, other, running, unknown)
	w.expectIDs("delete --key k --scope acct_1 --yes", own)
	w.add(payment("k", "acct_1", 0))
	w.expectOutput(1, "delete --yes "+running+" "+unknown, "kept-running    "+running, "deleted         "+unknown, "1 still running")
	w.expectOutput(1, "delete --all --yes", "Deleted 1 record.", "2 still running")
	w.expectIDs("list", own, running)
}

func testShow(w *fixture) {
	a := payment("k1", "acct_1", 201)
	a.headers, a.body = httpmsg.Headers{{Name: "location", Value: "/payments/7"}}, "{\r\n\t\"payee\": \"Zoë <z>\"\r\n}"
	id := w.add(a)
	const command = "show --policy payments --route create --scope acct_1 --key "
	w.expectOutput(0, command+"k1", id, "status        201", "version       v7", "\n\nlocation: /payments/7\n\n{\n\t\"payee\": \"Zoë <z>\"\n}\n")
	w.expectOutput(0, command+`"k1" --json`, `"headers":[["location","/payments/7"]],"body":"{\r\n\t\"payee\": \"Zoë <z>\"\r\n}"`)
	w.expectOutput(1, command+"k2", "no record has that key")

	a.key, a.body = "binary", "\x1f\x8b\x00"
	w.add(a)
	w.expectOutput(0, command+"binary", "3 bytes that are not text")
	w.expectOutput(0, command+"binary --json", `"body_base64":"H4sA"`)

	w.expectOutput(2, "show --policy payment --key k1 --scope acct_1", `did you mean "payments"`)
	w.expectOutput(2, "show --policy payments --route other --key k1", "create")
	w.expectOutput(2, "show --policy payments --key k1", "--scope x-account-id=VALUE")
	w.expectOutput(2, "show --key k1 --scope shared", "choose with --policy")
}

func testScopes(w *fixture) {
	open := w.add(attempt{policy: "hooks", route: "open", key: "k", status: 200})
	w.expectIDs("show --route open --key k", open)
	w.expectIDs("delete --route open --key k --scope shared --yes", open)

	tenant := w.add(attempt{policy: "hooks", route: "tenant", key: `"evt"`, status: 200, scope: httpmsg.Headers{
		{Name: "body:/team", Value: "a=b"}, {Name: "host", Value: "api.example.com"}, {Name: "path", Value: "/hooks/stripe"},
	}})
	const command = `show --route tenant --key "evt" `
	w.expectIDs(command+"--scope path=/hooks/%73tripe --scope Host=API.example.com:443 --scope /team=a=b", tenant)
	w.expectIDs(command+"--scope a=b --scope api.example.com --scope /hooks/stripe", tenant)
	w.expectOutput(1, command+"--scope /hooks/stripe --scope api.example.com --scope a", `/team="/hooks/stripe"`)
	w.expectOutput(2, command+"--scope a --scope host=h --scope /p", "--scope /team=VALUE --scope host=VALUE --scope path=VALUE")
}

func testResolve(w *fixture) {
	const command = "resolve --policy payments --route create --scope acct_1 --status 201 --key "
	w.add(payment("lost", "acct_1", -1))
	w.expectOutput(2, command+"lost --body "+writeFile(w.t, strings.Repeat("x", 1025)), "maxResponseBytes")
	w.expectOutput(0, command+"lost -H Location:/payments/7 --body -", "finished", "from stdin")
	_, retry := w.claim(payment("lost", "acct_1", 0))
	expected := httpmsg.Headers{{Name: "location", Value: "/payments/7"}, {Name: "content-type", Value: "application/json"}}
	if r := retry.Record; r == nil || r.Response.Status != 201 || string(r.Response.Body) != "from stdin" || !slices.Equal(r.Response.Headers, expected) {
		w.t.Errorf("a retry finds %+v", r)
	}
	w.expectOutput(1, command+"lost", "is finished")
	w.add(payment("live", "acct_1", 0))
	w.expectOutput(1, command+"live", "is running")
	w.expectOutput(1, command+"absent", "no record")
}

func testEscaping(w *fixture) {
	const controlText = "a\x1b[2J\u009b\u202e\x7f\rb\U000e0001"
	a := payment("k", "acct_1", 200)
	a.holder, a.headers, a.body = controlText+"\nforged", httpmsg.Headers{{Name: "x-note", Value: controlText + "\xff"}}, controlText
	w.add(a)
	const show = "show --policy payments --key k --scope acct_1"
	for _, line := range []string{"list", "list --json", show, show + " --json"} {
		stdout, _ := w.run(0, line)
		if stdout == "" || strings.Contains(stdout, "\nforged") || strings.ContainsFunc(stdout, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			w.t.Errorf("%s prints %q", line, stdout)
		}
	}
	var shown struct{ Response struct{ Body string } }
	stdout, _ := w.run(0, show+" --json")
	if err := json.Unmarshal([]byte(stdout), &shown); err != nil || shown.Response.Body != controlText {
		w.t.Errorf("the JSON gives the body %q, %v", shown.Response.Body, err)
	}
}

func testUnreadable(w *fixture) {
	byID, byKey := storetest.NewID(), store.Identify(w.namespace, "payments", account("acct_1"), "k").ID
	w.backend.MustSwap(storetest.Claim(byID, []byte("\xff garbage")), storetest.Claim(byKey, []byte("\xff garbage")))
	w.expectOutput(0, "delete --all --yes", "Deleted 0 records", "Skipped 2 records")
	w.expectIDs("list --state unreadable", byID.String(), byKey.String())
	w.expectOutput(2, "show --policy payments --key k --scope acct_1", "unreadable record")
	w.expectIDs("delete --yes "+byID.String(), byID.String())
	w.expectIDs("delete --yes --policy payments --key k --scope acct_1", byKey.String())
	w.expectIDs("list --state unreadable")
}

func TestInvalidArguments(t *testing.T) {
	w := &fixture{t: t, config: writeFile(t, fmt.Sprintf(settingsText, "edge", "memory://", testutil.SecretsFile(t)))}
	for line, expected := range map[string]string{
		"list":                                                  "inside the filter's process",
		"list abc":                                              "not a record id",
		"list --state done":                                     "running, finished, unknown",
		"list --status 50":                                      "500 or 5xx",
		"list --since 2027-01-04T15:00:00":                      "with its zone",
		"list --since 1h --until 2h":                            "earlier than",
		"list --scope acct_1":                                   "needs --key",
		"delete --yes":                                          "or --all",
		"delete --yes --all --status 500":                       "--all takes no",
		"delete --yes --status 500 --holder=":                   "--holder is empty",
		"delete --yes --policy p --state=":                      "--state is empty",
		"delete --yes --key k --scope=":                         "--scope is empty",
		"delete --yes --key k":                                  "--key needs --scope",
		"delete --yes --state unreadable":                       "only by id",
		"show " + storetest.NewID().String():                    "not with its id",
		"resolve --executed":                                    "needs record ids",
		"resolve --executed abc":                                "not a record id",
		"resolve --from - --status 200":                         "--from takes no --status",
		"resolve --executed --key k --body -":                   "--executed takes no --body",
		"resolve --key k --status 200 --yes":                    "--yes needs --from",
		"resolve --status 200":                                  "--key is required",
		"resolve --from - --reason " + strings.Repeat("x", 257): "256 bytes",
		"resolve --key k":                                       "--status is required",
		"resolve --status 204 --body -":                         "has no body",
		"resolve --status 200 -H Location":                      "'Name: value'",
		"resolve --status 200 -H Connection:end":                "cannot set connection",
	} {
		w.expectOutput(2, line, expected)
	}
}
