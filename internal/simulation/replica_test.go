package simulation

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/budget"
	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/store"
)

// replica is one process: a real filter.Gate on a real store.Store.
type replica struct {
	sim    *simulator
	number int
	gate   *filter.Gate
	store  *store.Store
	budget *budget.Budget
	memory int64
	relay  bool
	clock  processClock

	policy   replicaPolicy
	policies *policy.Set

	crashed                       bool
	pausedUntil, partitionedUntil time.Duration
}

// replicaPolicy is the part of the policy on which replicas may disagree.
type replicaPolicy struct {
	fingerprint fingerprintMap
	observe     bool
	percent     int
}

// fingerprintMap is a map's YAML, and which fields it is expected to distinguish.
type fingerprintMap struct {
	text       string
	note, meta bool
}

var fingerprintMaps = []fingerprintMap{
	{text: "{}", note: true, meta: true},
	{text: "{exclude: [/meta]}", note: true},
	{text: "{include: [/amount, /meta/trace]}", meta: true},
	{text: "{include: [/amount]}"},
}

func (m fingerprintMap) areEquivalent(a, b intent) bool {
	return a.path == b.path && a.amount == b.amount && (a.note == b.note || !m.note) && (a.meta == b.meta || !m.meta)
}

func (sim *simulator) startReplica() *replica {
	r := &replica{sim: sim, number: len(sim.processes), memory: 64 << 20, relay: sim.drawBool(0.5) || sim.rules.hasResolver() && sim.drawBool(0.5)}
	sim.processes = append(sim.processes, r)
	if sim.faultRates.lowMemory {
		r.memory = pickRandom[int64](&sim.scheduler, 96<<10, 160<<10, 256<<10)
	}
	cache := pickRandom[int64](&sim.scheduler, 0, 1<<20, 1<<20, 1<<10)
	sim.tracef("r%d starts: relay %t, cache %d", r.number, r.relay, cache)
	r.loadPolicy()

	clock := processClock{&sim.scheduler, r, time.Unix(1_800_000_000, 0).Add(sim.drawUniform(48 * time.Hour))}
	log := slog.New(slog.NewTextHandler(logChecker{sim}, nil))
	recordStore, err := store.New(backendClient{sim, r}, store.Options{
		Holder: "replica", CacheSize: cache, CacheMaxAge: cacheMaxAge, Jitter: sim.drawUniform, Clock: clock, Log: log,
	})
	if err != nil {
		panic(err)
	}
	r.store, r.clock, r.budget = recordStore, clock, emptyBudgets.Get().(*budget.Budget)
	r.budget.SetMemoryLimit(r.memory)
	// budget.New would derive the slot count from GOMAXPROCS, which differs between machines.
	r.budget.Compute.Init(1, clock)
	config := filter.Config{
		Namespace: namespace, Policies: func() *policy.Set { return r.policies }, Store: recordStore, StoreTimeout: storeTimeout,
		Budget: r.budget, Observer: observer{sim}, Clock: clock, Log: log,
	}
	if r.relay {
		config.Relay = relay{sim}
	}
	r.gate = filter.NewGate(config)
	return r
}

const namespace, policyName = "edge", "payments"

// policyCache avoids parsing the same YAML in every schedule.
var policyCache sync.Map

func (r *replica) loadPolicy() {
	sim := r.sim
	r.policy = replicaPolicy{fingerprint: pickRandom(&sim.scheduler, fingerprintMaps...), percent: 100}
	if sim.faultRates.rollout {
		r.policy.observe, r.policy.percent = sim.drawBool(0.3), pickRandom(&sim.scheduler, 100, 100, 50, 50, 0)
	}
	sim.tracef("r%d loads %+v", r.number, r.policy)
	settings := struct {
		rules
		replicaPolicy
	}{sim.rules, r.policy}
	set, ok := policyCache.Load(settings)
	if !ok {
		var err error
		if set, err = policy.Parse("simulated", []byte(formatPolicy(sim.rules, r.policy))); err != nil {
			panic(err)
		}
		policyCache.Store(settings, set)
	}
	r.policies = set.(*policy.Set)
}

func formatPolicy(shared rules, own replicaPolicy) string {
	includeIf := func(on bool, text string) string {
		if on {
			return text
		}
		return ""
	}
	return fmt.Sprintf("{apiVersion: idemgate/v1, name: %s, routes: {pay: {match: 'POST /pay/{id}', ", policyName) +
		"scope: [{header: x-account}" + includeIf(shared.credential, ", {credential: authorization}") + "], " +
		includeIf(shared.keyInBody, "keyFrom: {body: /id}, ") + includeIf(shared.retryUnknown, "onUnknown: retry, ") +
		includeIf(shared.hasResolver(), fmt.Sprintf("resolver: {path: '/by-key/{key}', after: %s}, ", shared.resolverDelay)) +
		includeIf(shared.failOpen, "failurePolicy: Ignore, ") + includeIf(shared.duplicateWindow, "duplicateWindow: 2s, ") + includeIf(own.observe, "mode: observe, ") +
		fmt.Sprintf("fingerprint: %s, enforcePercent: %d, retention: %s, wait: %s, lease: %s, timeout: %s, completionTimeout: %s, maxRequestBytes: %d, maxResponseBytes: %d}}}\n",
			own.fingerprint.text, own.percent, shared.retention, shared.wait, lease, shared.timeout(), shared.completionTimeout(), maxRequestBytes, maxResponseBytes)
}

func (sim *simulator) reloadPolicy() { pickRandom(&sim.scheduler, sim.replicas...).loadPolicy() }

func (sim *simulator) pauseReplica() {
	sim.pauseReplicaFor(pickRandom(&sim.scheduler, sim.replicas...), sim.drawLogUniform(200*time.Millisecond, 4*lease))
}

func (sim *simulator) pauseReplicaFor(r *replica, duration time.Duration) {
	r.pausedUntil = max(r.pausedUntil, sim.now+duration)
	sim.tracef("r%d is paused until %s", r.number, r.pausedUntil)
}

func (sim *simulator) partitionReplica() {
	r := pickRandom(&sim.scheduler, sim.replicas...)
	r.partitionedUntil = max(r.partitionedUntil, sim.now+sim.drawLogUniform(200*time.Millisecond, 3*lease))
	sim.tracef("r%d is partitioned from the store until %s", r.number, r.partitionedUntil)
}

func (sim *simulator) crashReplica() {
	i := sim.random.IntN(len(sim.replicas))
	sim.replicas[i].crashed = true
	sim.tracef("r%d crashes", sim.replicas[i].number)
	sim.replicas[i] = sim.startReplica()
}

type logChecker struct{ sim *simulator }

func (l logChecker) Write(line []byte) (int, error) {
	_, text, _ := strings.Cut(strings.TrimSpace(string(line)), " ") // The line starts with the real time.
	l.sim.tracef("log: %s", text)
	l.sim.assertf(!strings.HasPrefix(text, "level=ERROR"), noLeaks, "an error was logged: %s", text)
	l.sim.assertf(!strings.Contains(text, secret), noPlaintext, "a log line contains the secret")
	return len(line), nil
}

type observer struct{ sim *simulator }

func (observer) Begin(httpmsg.Headers, filter.Parent) filter.Trace { return filter.Trace{} }

func (observer) Inject(_ filter.Trace, _ filter.Parent, headers httpmsg.Headers) httpmsg.Headers {
	return headers
}

func (o observer) End(report *filter.Report) {
	sim, c := o.sim, o.sim.findCall(strings.TrimPrefix(report.Route.Name, routeNamePrefix))
	c.reports++
	sim.countEvent("outcome " + report.Outcome.String())
	if report.Result != filter.NoAttempt {
		sim.countEvent("ending " + report.Result.String())
	}
	report.Attributes(func(name, value string) {
		sim.assertf(!strings.Contains(value, secret), noPlaintext, "the attribute %s contains the secret", name)
	})
	sim.assertf(!c.replayed || report.Outcome == filter.Hit, hostContract, "a replay was reported as %s", report.Outcome)
	sim.assertf(c.forwarding != claimed || report.Outcome == filter.Miss, hostContract, "a first attempt was reported as %s", report.Outcome)
}
