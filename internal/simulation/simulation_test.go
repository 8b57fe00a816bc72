package simulation

import (
	"flag"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	schedules = flag.Uint64("schedules", 5000, "number of schedules to run")
	onlySeed  = flag.Uint64("seed", 0, "run only this schedule, and print its history")
)

func runSchedule(seed uint64, injectedFault environmentFault, tracing bool) *simulator {
	sim := newSimulator(seed, injectedFault, tracing)
	sim.run()
	return sim
}

// findFailingSeed runs the seeds from 1 upwards. It returns the lowest seed that violates one of invariants (by default,
// any invariant), or 0, and the count of each covered event.
func findFailingSeed(injectedFault environmentFault, invariants ...invariant) (failing uint64, coverage map[string]int) {
	var (
		next    atomic.Uint64
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	coverage = map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for more := true; more; {
				seed := next.Add(1)
				if seed > *schedules {
					return
				}
				sim := runSchedule(seed, injectedFault, false)
				fails := slices.ContainsFunc(sim.violations, func(v violation) bool { return invariants == nil || slices.Contains(invariants, v.invariant) })
				mu.Lock()
				if fails && (failing == 0 || seed < failing) {
					failing = seed
				}
				for eventName, count := range sim.coverage {
					coverage[eventName] += count
				}
				coverage["requests"] += len(sim.calls)
				more = failing == 0
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return failing, coverage
}

// requiredCoverage lists events that some schedule must reach, so that a change cannot silently weaken the simulation.
var requiredCoverage = []string{
	"outcome miss", "outcome hit", "outcome unkeyed", "outcome bypassed", "outcome abandoned",
	"ending stored", "ending not_stored", "ending released", "ending unknown",
	"FingerprintMismatch", "RequestInProgress", "OutcomeUnknown", "ResponseNotStored", "CallerChanged",
	"StoreUnavailable", "Overloaded", "ScopeMissing", "BodyInvalid", "BodyTooLarge",
	"ServiceUnreachable", "UpstreamReset", "UpstreamTimeout", "ResponseCut", "TooManyRequests",
	"a relayed response was streamed", "a replay was streamed", "a decoded replay was streamed", "a streamed response was reset",
	"the client disconnected in mid-stream", "the relay paused", "the relay resumed", "the relay was canceled",
	"a forwarded response paused", "a pool was overdrawn", "waiters shared a read", "an attempt continued after its 504",
	"relayed", "observed", "replayed from the LRU", "replayed under another map",
	"a lease expired", "a takeover", "a holder finished late", "a lost claim was written again", "a key executed again after its record was removed",
	"the operator deleted a record", "the operator resolved a record", "op will apply after its timeout",
	"the operator marked a record as executed", "the operator settled a record after a lookup", "an attempt was past its send deadline",
	`lookup outcome ""`, `lookup outcome "unknown"`, "the resolver released a record", "the resolver finished a record",
	"a lookup superseded an attempt", "a lookup superseded a lookup",
}

func TestInvariants(t *testing.T) {
	seed := *onlySeed
	if seed == 0 {
		var coverage map[string]int
		if seed, coverage = findFailingSeed(noFault); seed == 0 {
			t.Logf("%d schedules reached: %v", *schedules, coverage)
			for _, eventName := range requiredCoverage {
				if coverage[eventName] == 0 {
					t.Errorf("no schedule reached %q", eventName)
				}
			}
			return
		}
	}
	sim := runSchedule(seed, noFault, true)
	t.Log("\n" + strings.Join(sim.history, "\n"))
	for _, b := range sim.violations {
		t.Errorf("seed %d violates %q: %s", seed, b.invariant, b.detail)
	}
	if t.Failed() || *onlySeed == 0 {
		t.Errorf("run it again with: go test ./internal/simulation -run TestInvariants -seed %d", seed)
	}
}

func TestSeedDeterminesHistory(t *testing.T) {
	for seed := uint64(1); seed <= 50; seed++ {
		if first, second := runSchedule(seed, noFault, true), runSchedule(seed, noFault, true); !slices.Equal(first.history, second.history) {
			t.Fatalf("seed %d produced two different histories", seed)
		}
	}
}

// environmentFault is a defect in a simulated dependency. Defects in the product are in mutation/mutations.go.
type environmentFault string

const (
	noFault               environmentFault = ""
	swapIgnoresOld        environmentFault = "the store's swap ignores the old value"
	storeEvicts           environmentFault = "the store evicts live records"
	upstreamResends       environmentFault = "a request is resent after a reset"
	hostHidesLocalReplies environmentFault = "the host reports local replies as upstream responses"
	hostIgnoresPauses     environmentFault = "the host does not pause responses"
	hostOmitsClose        environmentFault = "the host never closes an exchange"
	wakeIsLost            environmentFault = "the host loses a wake"
	// These two violate the resolver's contract.
	resolverAlwaysReleases environmentFault = "the resolver releases an attempt that it has received"
	attemptArrivesLate     environmentFault = "an attempt reaches the upstream later than the resolver's after"
)

func TestEnvironmentFaultsAreDetected(t *testing.T) {
	for injectedFault, rules := range map[environmentFault][]invariant{
		swapIgnoresOld:         {firstResponse, atMostOnce},
		storeEvicts:            {atMostOnce},
		upstreamResends:        {atMostOnce},
		hostHidesLocalReplies:  {atMostOnce, validRejection, keyReleased},
		hostIgnoresPauses:      {saveBeforeResponse},
		hostOmitsClose:         {noLeaks},
		wakeIsLost:             {pauseEnds},
		resolverAlwaysReleases: {atMostOnce},
		attemptArrivesLate:     {atMostOnce},
	} {
		t.Run(string(injectedFault), func(t *testing.T) {
			if seed, _ := findFailingSeed(injectedFault, rules...); seed == 0 {
				t.Errorf("no schedule violated one of %q", rules)
			}
		})
	}
}
