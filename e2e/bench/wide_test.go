//go:build bench

package bench

import (
	"fmt"
	"strings"

	"github.com/idemgate/idemgate/e2e/bench/load"
	"github.com/idemgate/idemgate/e2e/harness"
)

// measureWide measures other sizes, media types, outcomes, stores and worker counts, at half the duration.
func measureWide(l *runner) string {
	baselines := map[*row]*row{}
	var baseline *row
	add := func(w workload, variants ...variant) {
		for _, c := range variants {
			r := l.addRow(w, c)
			if c.host == harness.Bare {
				baseline = r
			}
			baselines[r] = baseline
		}
	}
	addPayloads(l, add)
	addPaths(l, add)
	if !l.runRounds(scaleDuration(0.5), nil) {
		return ""
	}
	return l.formatTable("To bare", func(r *row) *row { return baselines[r] }) + l.describeConditions()
}

func addPayloads(l *runner, add func(workload, ...variant)) {
	newRequestWorkload := func(name string, r load.Request) workload { return workload{name: name, requests: []load.Request{r}} }
	newResponseWorkload := func(name string, size int) workload {
		w := l.newWorkload(name, newKeys)
		w.receiptBytes = size
		return w
	}
	tiny := newRequestWorkload("200 B each way", newJSONRequest(200))
	tiny.receiptBytes = 200
	for _, w := range []workload{
		tiny,
		newRequestWorkload("Request of 16 KiB", newJSONRequest(16<<10)),
		newRequestWorkload("Request of 128 KiB", newJSONRequest(128<<10)),
		newResponseWorkload("Response of 16 KiB", 16<<10),
		newResponseWorkload("Response of 128 KiB", 128<<10),
		newRequestWorkload("Form of 23 fields", newFormRequest()),
		newRequestWorkload("Multipart, 64 KiB file", newMultipartRequest(64<<10)),
		newRequestWorkload("gzip, 16 KiB decoded", newGzipRequest(16<<10)),
	} {
		add(w, bare, module)
	}
	for _, w := range []workload{newRequestWorkload("Request of 1 MiB", newJSONRequest(mebibyte)), newResponseWorkload("Response of 1 MiB", mebibyte)} {
		add(w, bare, module, moduleRelay, processor)
		w.name, w.pattern = w.name+", replay", replays
		add(w, module)
	}
}

func addPaths(l *runner, add func(workload, ...variant)) {
	first := l.newWorkload("First attempt", newKeys)
	withStore := func(c variant, store *storeKind) variant {
		return c.with(c.name+", "+store.name, func(c *variant) { c.store = store })
	}
	add(first.withLatencyRate(lowRate), bare, module)
	add(first,
		module.with("Module, 2,000 routes", func(c *variant) { c.policy = buildPolicyWithRoutes(2000) }),
		module.with("Module, relay through Envoy", func(c *variant) { c.relay = harness.RelayToListener }),
		module.with("Module, memory://", useMemoryStore),
		withStore(module, redis), withStore(module, valkeyAOF), withStore(module, sentinel), withStore(module, cluster), withStore(module, postgres))
	add(l.newReplayWorkload(), withStore(moduleNoLRU, cluster), withStore(moduleNoLRU, postgres))
	add(l.newWorkload("Mismatch", mismatches), module)
	add(l.newWorkload("Observed", unrecorded), module.with("Module, mode: observe", func(c *variant) { c.policy = buildPolicyWith("mode: observe") }))
	add(l.newWorkload("Four at once, 5 ms service", waiters).withLatencyRate(lowRate), module.with("Module, wait: 10s", func(c *variant) { c.policy = buildPolicyWith("wait: 10s") }))

	mixed := l.newWorkload("Beside 1 MiB requests", newKeys).withLatencyRate(lowRate)
	mixed.withLargeRequests = true
	add(mixed, bare, module)

	twoWorkers := func(c variant) variant {
		return c.with(c.name+", two workers", func(c *variant) { c.workers = 2 })
	}
	add(first, twoWorkers(bare), twoWorkers(module), twoWorkers(moduleRelay))
	add(l.newReplayWorkload(), twoWorkers(module))
}

func buildPolicyWith(setting string) string { return harness.PaymentsPolicy + "    " + setting + "\n" }

func buildPolicyWithRoutes(count int) string {
	var policy strings.Builder
	policy.WriteString(harness.PaymentsPolicy)
	for i := range count - 1 {
		fmt.Fprintf(&policy, "  route-%d: {match: \"POST /v1/things%[1]d/{id}/capture\", scope: [{header: x-account-id}]}\n", i)
	}
	return policy.String()
}
