package chaos

import (
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	alice = key{Caller: "alice", Name: "k", Path: directPath}
	bob   = key{Caller: "bob", Name: "k", Path: directPath}
	carol = key{Caller: "carol", Name: "k", Path: relayedPath}
)

// newValidHistory has a replay, a mismatch, a disconnect and an unknown outcome. An attempt's ID is its index.
func newValidHistory() *history {
	forAlice, forBob := responseSummary{201, "/1", "a"}, responseSummary{500, "/2", "b"}
	h := &history{
		faults:     []fault{{Kind: "kill", Start: 0, End: 100}},
		executions: []execution{{0, alice, 5, forAlice, 1}, {4, bob, 5, forBob, 41}, {6, carol, 5, responseSummary{201, "/3", "c"}, 61}},
		attempts: []attempt{
			0: {Key: alice, Amount: 5, Response: forAlice},
			1: {Key: alice, Amount: 5, Response: forAlice, Replayed: true},
			2: {Key: alice, Amount: 6, Problem: "FingerprintMismatch"},
			3: {Key: alice, Amount: 5, Response: forAlice, Replayed: true, Final: true},
			4: {Key: bob, Amount: 5},
			5: {Key: bob, Amount: 5, Response: forBob, Replayed: true, Final: true},
			6: {Key: carol, Amount: 5, Problem: "UpstreamReset"},
			7: {Key: carol, Amount: 5, Problem: "RequestInProgress"},
			8: {Key: carol, Amount: 5, Problem: "OutcomeUnknown", Final: true},
		},
	}
	for i := range h.attempts {
		a := &h.attempts[i]
		a.ID, a.Start, a.End = int64(i), 10*time.Duration(i), 10*time.Duration(i)+5
	}
	return h
}

func TestCheckerAcceptsValidHistory(t *testing.T) {
	if found := checkHistory(newValidHistory()); len(found) > 0 {
		t.Errorf("found %v", found)
	}
}

func TestCheckerDetectsMutations(t *testing.T) {
	setRejection := func(a *attempt, problem string) {
		a.Response, a.Replayed, a.Problem = responseSummary{}, false, problem
	}
	for name, c := range map[string]struct {
		mutate   func(h *history)
		expected violationKind
	}{
		"a retry executes without a response": {func(h *history) {
			h.attempts[7].Problem = ""
			h.executions = append(h.executions, execution{7, carol, 5, responseSummary{201, "/4", "d"}, 71})
		}, executedTwice},
		"one request is delivered twice": {func(h *history) {
			h.executions = append(h.executions, execution{4, bob, 5, responseSummary{201, "/4", "d"}, 42})
		}, executedTwice},
		"the upstream gets another body":   {func(h *history) { h.executions[2].Amount = 7 }, unmatchedExecution},
		"the upstream gets an unknown key": {func(h *history) { h.executions[2].Key.Name = "other" }, unmatchedExecution},
		"503, but it was sent":             {func(h *history) { setRejection(&h.attempts[4], "StoreUnavailable") }, rejectedButExecuted},
		"a replay without an execution":    {func(h *history) { h.attempts[1].Response.Location = "/9" }, unmatchedResponse},
		"a replay loses its headers":       {func(h *history) { h.attempts[5].Response.Location = "" }, unmatchedResponse},
		"a bare 200":                       {func(h *history) { h.attempts[4].Response.Status = 200 }, unmatchedResponse},
		"Bob gets Alice's response":        {func(h *history) { h.attempts[5].Response = h.executions[0].Response }, wrongCaller},
		"a changed amount gets a replay":   {func(h *history) { h.attempts[1].Amount = 6 }, wrongAmount},
		"a replay's body differs":          {func(h *history) { h.attempts[1].Response.Body = "b" }, alteredResponse},
		"a replay's status differs":        {func(h *history) { h.attempts[5].Response.Status = 200 }, alteredResponse},
		"the first response is truncated":  {func(h *history) { h.attempts[0].Response.Body = "" }, alteredResponse},
		"a replay is not marked":           {func(h *history) { h.attempts[1].Replayed = false }, wrongReplayHeader},
		"the first response is marked":     {func(h *history) { h.attempts[0].Replayed = true }, wrongReplayHeader},
		"the only amount is a mismatch":    {func(h *history) { setRejection(&h.attempts[7], "FingerprintMismatch") }, falseMismatch},
		"the executed amount is rejected":  {func(h *history) { setRejection(&h.attempts[1], "FingerprintMismatch") }, falseMismatch},
		"a panic":                          {func(h *history) { setRejection(&h.attempts[7], "InternalError") }, unexpectedError},
		"a replayed key turns unknown":     {func(h *history) { setRejection(&h.attempts[3], "OutcomeUnknown") }, lostResponse},
		"a relayed response is discarded":  {func(h *history) { setRejection(&h.attempts[8], "ResponseNotStored") }, discardedResponse},
		"the resolver leaves a key unknown": {func(h *history) {
			h.attempts = append(h.attempts, attempt{ID: 9, Key: key{"dave", "k", resolvedPath}, Problem: "OutcomeUnknown", Final: true})
		}, noFinalState},
		"a claim never expires":    {func(h *history) { setRejection(&h.attempts[8], "RequestInProgress") }, noFinalState},
		"the store never recovers": {func(h *history) { setRejection(&h.attempts[5], "StoreUnavailable") }, noFinalState},
		"a key has no final retry": {func(h *history) { h.attempts[8].Final = false }, noFinalState},
	} {
		t.Run(name, func(t *testing.T) {
			h := newValidHistory()
			c.mutate(h)
			if found := checkHistory(h); len(found) != 1 || found[0].kind != c.expected {
				t.Errorf("found %v, expected only %q", found, c.expected)
			}
		})
	}
}

// Without a filter, the real clients and upstream must produce a history with violations.
func TestCheckerDetectsUnguardedUpstream(t *testing.T) {
	h := newHistory()
	server := httptest.NewServer(&paymentUpstream{history: h})
	c := newClients(h, []string{server.URL})
	c.keys.Store(20)
	c.retryAllKeys(t.Context(), 0)
	c.retryAllKeys(t.Context(), 0)
	server.Close()
	duplicates := slices.DeleteFunc(checkHistory(h), func(v violation) bool { return v.kind != executedTwice })
	// A key whose connection was reset after its execution has further ones.
	if len(duplicates) < 20 {
		t.Errorf("%d duplicate executions, expected at least 20", len(duplicates))
	}
}

func TestStatisticsCountUnknownKeysByRoute(t *testing.T) {
	var got statistics
	got.add(newValidHistory())
	expected := statistics{relayed: routeStats{1, 1}, direct: routeStats{2, 0}, requests: 9, executionCount: 3, replays: 3, overlappingCount: 9, faults: 1}
	if !reflect.DeepEqual(got, expected) {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}

func TestInsufficientProgressIsAnError(t *testing.T) {
	valid := statistics{relayed: routeStats{750, 10}, direct: routeStats{250, 10}, executionCount: 900, replays: 900, settledCount: 20, overlappingCount: 500, faults: 10}
	if err := valid.checkProgress(1000, 10); err != nil {
		t.Error(err)
	}
	for expected, mutate := range map[string]func(*statistics){
		"750 keys":             func(t *statistics) { t.direct = routeStats{} },
		"9 faults":             func(t *statistics) { t.faults = 9 },
		"3 executions":         func(t *statistics) { t.executionCount = 3 },
		"0 conclusive lookups": func(t *statistics) { t.settledCount = 0 },
		"0 replays":            func(t *statistics) { t.replays = 0 },
		"0 requests during":    func(t *statistics) { t.overlappingCount = 0 },
		"240 keys that ended":  func(t *statistics) { t.relayed.unknown = 750 },
	} {
		mutated := valid
		mutate(&mutated)
		if err := mutated.checkProgress(1000, 10); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error containing %q", err, expected)
		}
	}
}
