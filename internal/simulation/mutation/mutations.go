package main

// mutation is a defect to inject into the product, by replacing old with new. old must occur exactly once in file.
type mutation struct{ name, file, old, new string }

var mutations = []mutation{
	{"no holder check", "store/holder.go", " && incumbent.claimID == c.summary.claimID", ""},
	{"a late holder recreates a deleted record", "store/holder.go", " && c.lostByStore()", " && op.Old != nil && op.New != nil"},
	{"a late holder overwrites a resolved record", "store/holder.go", `ours && incumbent.State == Running:`, `ours && incumbent.State == Running, err == nil && incumbent.claimID == c.summary.claimID+1:`},
	{"a released takeover deletes the record", "store/claim.go", "c.takeover = true", "c.takeover = false"},
	{"the lease is not renewed", "store/holder.go", "c.after(c.summary.lease/3, (*Claim).renew)", "c.after(2*c.summary.lease, (*Claim).renew)"},
	{"the lease expires early", "store/record.go", "> entry.lease", "> entry.lease/4"},
	{"a failed save is not retried", "store/holder.go", "case c.store.isClosed() ||", "case c.step == stepFinish ||"},
	{"an ambiguous claim is released only once", "store/holder.go", "c.asked-c.ending.began < c.summary.lease", "false"},
	{"a claim that timed out counts as held", "store/claim.go", "case op.Err != nil && !errors.Is(op.Err, ErrNotApplied):",
		"case op.Err != nil && !errors.Is(op.Err, ErrNotApplied):\nc.verdict.Claim = c\ncase false:"},
	{"the LRU outlives the record", "store/cache.go", "min(remaining, c.maxAge)", "c.maxAge"},
	{"the LRU ignores maxAge", "store/cache.go", "min(remaining, c.maxAge)", "remaining"},
	{"the operator deletes a live claim", "store/operator.go", "entry.State == Running", "false"},
	{"records are not encrypted", "store/seal.go", "plain = slices.Grow(plain, tagSize)",
		"plain = slices.Grow(plain, tagSize)\nif true {\nreturn plain\n}"},
	{"the scope is ignored", "filter/identify.go", "x.route.Policy, d.scope, d.key)", "x.route.Policy, nil, d.key)"},
	{"the credential is ignored", "filter/decide.go", "record.Credential != d.intent.Credential", "false"},
	{"the record's map is ignored", "filter/examine.go", "if !bytes.Equal(d.record.Map, d.intent.Map) {", "if false {"},
	{"an unknown key is taken over under hold", "filter/decide.go", "!x.route.RetryUnknown || ", ""},
	{"a waiter fails open", "filter/decide.go", "case errors.Is(err, store.ErrUnreadable):", "case x.route.FailOpen:\nx.bypass()\ncase errors.Is(err, store.ErrUnreadable):"},
	{"an attempt that was sent is released", "filter/attempt.go", "x.conclude(ResultUnknown)", "x.conclude(ResultReleased)"},
	{"a disconnect ends a relayed attempt", "filter/attempt.go", "case a.relaying:", "case false:"},
	{"a truncated response is stored", "filter/attempt.go", "case len(a.response.Body) == a.length:", "case len(a.response.Body) > 0:"},
	{"Envoy's retries stay on", "filter/attempt.go", `httpmsg.HeaderMaxRetries, Value: "0"`, `httpmsg.HeaderMaxRetries, Value: "1"`},
	{"any local reply deletes the record", "filter/classify.go", "head.Local && neverSent(head)", "head.Local"},
	{"the last chunk is not delayed until the save", "filter/response.go", "case len(a.response.Body) == a.length && !x.observing():", "case false:"},
	{"a stopped waiter is still counted", "filter/exchange.go", "x.waiter.Stop() {\n\t\tx.tasks--", "x.waiter.Stop() {"},
	{"memory is not released", "filter/exchange.go", "x.drop(x.held)", ""},
}
