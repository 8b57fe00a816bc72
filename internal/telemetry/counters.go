package telemetry

import (
	"sync/atomic"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/policy"
)

// modes are the values of the mode label. Counter arrays use the same order.
var modes = [...]policy.Mode{policy.Enforce, policy.Observe}

// event is a rare occurrence of which a single instance must raise an alert.
type event uint8

const (
	eventCollision event = iota
	eventUnknown
	eventBypassed
)

var eventNames = [...]string{eventCollision: "collision", eventUnknown: "unknown", eventBypassed: "bypassed"}

// routeCounts are the counters that persist when a route's fingerprint map changes.
type routeCounts struct {
	results    [len(modes)][filter.AttemptResultCount]atomic.Int64
	duplicates atomic.Int64
	errors     [len(modes)]namedCounts
	// lastEvents holds the Unix time of the latest occurrence of each event, or 0.
	lastEvents [len(eventNames)]atomic.Int64
}

// versionCounts are the counters of one version of a route's fingerprint map.
type versionCounts struct {
	requests       [len(modes)][filter.OutcomeCount]atomic.Int64
	matchedNothing atomic.Int64
}

// candidateCounts are the counters of one candidate map.
type candidateCounts [filter.CandidateRejects + 1]atomic.Int64

// counters groups the counters of one loaded route.
type counters struct {
	namespace string
	route     *routeCounts
	version   *versionCounts
	candidate *candidateCounts
}

func (c *counters) record(report *filter.Report) {
	mode := 0
	if report.Mode == policy.Observe {
		mode = 1
	}
	c.version.requests[mode][report.Outcome].Add(1)
	if report.Result != filter.NoAttempt {
		c.route.results[mode][report.Result].Add(1)
	}
	if report.Error != "" {
		c.route.errors[mode].getOrCreate(report.Error).Add(1)
	}
	if report.Candidate != filter.CandidateAgrees {
		c.candidate[report.Candidate].Add(1)
	}
	if report.MatchedNothing {
		c.version.matchedNothing.Add(1)
	}
	if report.SuspectedDuplicate {
		c.route.duplicates.Add(1)
	}
	if event, ok := classifyEvent(report); ok {
		c.route.lastEvents[event].Store(time.Now().Unix())
	}
}

func classifyEvent(report *filter.Report) (event, bool) {
	switch {
	case report.Outcome == filter.Collision:
		return eventCollision, true
	case report.Mode == policy.Observe:
		return 0, false
	case report.Outcome == filter.Unknown, report.Result == filter.ResultUnknown:
		return eventUnknown, true
	}
	return eventBypassed, report.Outcome == filter.Bypassed
}

// namedCounts is a lock-free, insert-only list of counters, for the filter's small fixed set of error names.
type namedCounts struct {
	head atomic.Pointer[namedCount]
}

type namedCount struct {
	name  string
	count atomic.Int64
	next  *namedCount
}

func (n *namedCounts) getOrCreate(name string) *atomic.Int64 {
	for {
		head := n.head.Load()
		for item := head; item != nil; item = item.next {
			if item.name == name {
				return &item.count
			}
		}
		n.head.CompareAndSwap(head, &namedCount{name: name, next: head})
	}
}
