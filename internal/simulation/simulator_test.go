package simulation

import (
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// faultsEnd is the latest time at which a fault starts or a client arrives.
	faultsEnd = 20 * time.Second
	// finalRetryTime is when all work must have ended, and each key is sent once more.
	finalRetryTime = 60 * time.Second
	endTime        = 240 * time.Second

	lease        = 3 * time.Second
	storeTimeout = 500 * time.Millisecond
	cacheMaxAge  = 2 * time.Second

	maxRequestBytes  = 24 << 10
	maxResponseBytes = 40 << 10
	// largeBodySize exceeds the limits for inline fingerprinting and for buffering a whole response.
	largeBodySize = 17 << 10

	// secret is part of every key, caller, credential, request value and response.
	secret = "s3cr3t"
)

// simulator is the state of one schedule.
type simulator struct {
	scheduler
	rules         rules
	faultRates    faultRates
	injectedFault environmentFault
	contents      storeContents
	replicas      []*replica
	// processes also includes crashed replicas.
	processes       []*replica
	keys            []*key
	calls           []*call
	attemptCount    int
	operatorRunning bool

	tracing    bool
	history    []string
	violations []violation
	// coverage counts the events that the schedule has reached.
	coverage map[string]int
}

// rules are the route settings that all replicas share.
type rules struct {
	retention, wait time.Duration
	// resolverDelay is the resolver's after, or zero without a resolver.
	resolverDelay                          time.Duration
	retryUnknown, failOpen                 bool
	keyInBody, credential, duplicateWindow bool
}

func (r rules) hasResolver() bool { return r.resolverDelay > 0 }

// timeout is the route's timeout. Only a relayed attempt takes longer.
func (r rules) timeout() time.Duration { return min(8*time.Second, r.retention) }

func (r rules) completionTimeout() time.Duration { return min(45*time.Second, r.retention) }

// faultRates has the probability of each kind of fault. Each is zero in many schedules, so that the others reach deep
// states.
type faultRates struct {
	storeFaults, upstreamFaults, disconnects float64
	rollout, lowMemory                       bool
}

func newSimulator(seed uint64, injectedFault environmentFault, tracing bool) *simulator {
	sim := &simulator{injectedFault: injectedFault, tracing: tracing, contents: storeContents{}, coverage: map[string]int{}}
	sim.random = rand.New(rand.NewPCG(seed, 0))
	s := &sim.scheduler
	sim.rules = rules{
		retention:    pickRandom(s, time.Hour, time.Hour, time.Hour, 10*time.Second, lease),
		wait:         pickRandom(s, 0, 0, 300*time.Millisecond, 2*time.Second),
		retryUnknown: sim.drawBool(0.3), failOpen: sim.drawBool(0.15),
		keyInBody: sim.drawBool(0.2), credential: sim.drawBool(0.3), duplicateWindow: sim.drawBool(0.15),
	}
	if !sim.rules.retryUnknown {
		sim.rules.resolverDelay = pickRandom(s, 0, 0, 300*time.Millisecond, 2*time.Second)
	}
	sim.faultRates = faultRates{
		storeFaults: pickRandom(s, 0, 0.03, 0.15, 0.4), upstreamFaults: pickRandom(s, 0.1, 0.5, 0.8), disconnects: pickRandom(s, 0, 0.2, 0.5),
		rollout: sim.drawBool(0.25), lowMemory: sim.drawBool(0.2),
	}
	sim.tracef("%+v %+v", sim.rules, sim.faultRates)
	for range 2 + sim.random.IntN(2) {
		sim.replicas = append(sim.replicas, sim.startReplica())
	}
	sim.generateKeys()
	sim.scheduleClients()
	for kind, plan := range []func(){sim.pauseReplica, sim.crashReplica, sim.reloadPolicy, sim.partitionReplica, sim.loseClaim, sim.runOperatorCommand} {
		for range pickRandom(s, 0, 0, 1+kind/2, 2+kind) {
			sim.scheduleAfter(sim.drawUniform(faultsEnd), nil, plan)
		}
	}
	sim.scheduleAfter(finalRetryTime, nil, sim.retryAll)
	return sim
}

func (sim *simulator) runWhile(condition func() bool) {
	for condition() {
		if !sim.runNextEvent() {
			return
		}
	}
}

func (sim *simulator) run() {
	sim.runWhile(func() bool { return sim.now < endTime && len(sim.violations) == 0 })
	if len(sim.violations) == 0 {
		sim.checkExecutions()
		sim.checkLeaks()
	}
	if len(sim.violations) == 0 {
		for _, r := range sim.replicas {
			emptyBudgets.Put(r.budget)
		}
	}
}

func (sim *simulator) isInjectingFaults() bool { return sim.now < faultsEnd }

func (sim *simulator) tracef(format string, args ...any) {
	if sim.tracing {
		label := ""
		if sim.cause != nil {
			label = sim.cause.String()
		}
		sim.history = append(sim.history, fmt.Sprintf("%10.6f %-12s", sim.now.Seconds(), label)+fmt.Sprintf(format, args...))
	}
}

func (sim *simulator) countEvent(eventName string) {
	sim.coverage[eventName]++
	sim.tracef("%s", eventName)
}

// invariant is a property that every schedule must satisfy.
type invariant string

const (
	atMostOnce         invariant = "a key executes at most once"
	firstResponse      invariant = "a retry gets the first response"
	correctResponse    invariant = "no response is replayed to a different request or caller"
	noFalseMismatch    invariant = "an equivalent retry is never a mismatch"
	noLeaks            invariant = "nothing leaks or panics"
	noPlaintext        invariant = "nothing is stored or logged in plaintext"
	saveBeforeResponse invariant = "a save is tried before the client sees the end"
	pauseEnds          invariant = "every pause ends within its timeout"
	validRejection     invariant = "every rejection has a valid cause"
	keyReleased        invariant = "an attempt that did not execute releases its key"
	leaseRenewed       invariant = "a healthy holder keeps its key"
	lookupsAreDelayed  invariant = "a lookup waits for after, or for its backoff"
	resolverSettles    invariant = "a working resolver leaves no key unknown"
	observeIsPassive   invariant = "observe mode changes nothing"
	memoryBounded      invariant = "memory stays within the budget"
	hostContract       invariant = "steps follow the hosts' contract"
)

type violation struct {
	invariant invariant
	detail    string
}

func (sim *simulator) assertf(condition bool, invariant invariant, format string, args ...any) {
	if !condition {
		sim.violations = append(sim.violations, violation{invariant, fmt.Sprintf(format, args...)})
		sim.tracef("VIOLATION %s: %s", invariant, fmt.Sprintf(format, args...))
	}
}
