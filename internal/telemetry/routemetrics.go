package telemetry

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/policy"
)

// routeInstruments are the metrics that have a route among their labels. An unused route has no series.
//
// Prometheus computes no increase for a series that first appears at 1. A route's first request therefore
// creates its main series at zero, and alerts on single events use lastEvent, which needs no earlier sample.
type routeInstruments struct {
	requests, errors, attempts, disagreements, matchedNothing, duplicates, lastEvent metric.Int64Observable
}

func (t *Telemetry) routeMetrics(declare *instruments) func(collection) {
	metrics := routeInstruments{
		requests:       declare.counter("idemgate_requests", "{request}", "Requests on guarded routes."),
		errors:         declare.counter("idemgate_errors", "{request}", "Errors that were returned, or would have been in enforce mode."),
		attempts:       declare.counter("idemgate_attempts", "{attempt}", "First attempts, by their result in the store."),
		disagreements:  declare.counter("idemgate_candidate_disagreements", "{request}", "Retries for which the candidate map gives a different result."),
		matchedNothing: declare.counter("idemgate_matched_nothing", "{request}", "Requests in which no included pointer found a value."),
		duplicates:     declare.counter("idemgate_suspected_duplicates", "{request}", "Requests that repeat a recent one under another key, or none."),
		lastEvent:      declare.gauge("idemgate_last_event_timestamp", "s", "Time of the latest collision, unknown outcome or bypass."),
	}
	return func(r collection) {
		snapshot := t.routes.snapshot()
		for _, entry := range snapshot.routes {
			metrics.collectRoute(routeCollection{r, entry.namespace, entry.route}, entry.counts)
		}
		for _, entry := range snapshot.versions {
			metrics.collectVersion(routeCollection{r, entry.namespace, entry.route}, entry.counts)
		}
		for _, entry := range snapshot.candidates {
			metrics.collectCandidate(routeCollection{r, entry.namespace, entry.route}, entry.counts)
		}
	}
}

// routeCollection adds one route's labels to each observation.
type routeCollection struct {
	collection
	namespace string
	route     *policy.Route
}

// observeSeries omits a series whose value is zero, unless includeZero is set.
func (r routeCollection) observeSeries(instrument metric.Int64Observable, value int64, includeZero bool, labels ...string) {
	if value > 0 || includeZero {
		r.observe(instrument, value, append([]string{"gate", r.namespace, "policy", r.route.Policy, "route", r.route.Name}, labels...)...)
	}
}

func (i routeInstruments) collectRoute(r routeCollection, counts *routeCounts) {
	for index, mode := range modes {
		for result := filter.NoAttempt + 1; result < filter.AttemptResultCount; result++ {
			r.observeSeries(i.attempts, counts.results[index][result].Load(), result == filter.ResultUnknown && mode == r.route.Mode,
				"mode", string(mode), "ending", result.String())
		}
		for item := counts.errors[index].head.Load(); item != nil; item = item.next {
			r.observeSeries(i.errors, item.count.Load(), false, "mode", string(mode), "error", item.name)
		}
	}
	r.observeSeries(i.duplicates, counts.duplicates.Load(), r.route.DuplicateWindow > 0)
	for index, name := range eventNames {
		r.observeSeries(i.lastEvent, counts.lastEvents[index].Load(), false, "event", name)
	}
}

func (i routeInstruments) collectVersion(r routeCollection, counts *versionCounts) {
	version := r.route.Fingerprint.Label
	for index, mode := range modes {
		for outcome := filter.Undecided + 1; outcome < filter.OutcomeCount; outcome++ {
			r.observeSeries(i.requests, counts.requests[index][outcome].Load(), startsAtZero(r.route, mode, outcome),
				"outcome", outcome.String(), "mode", string(mode), "version", version)
		}
	}
	r.observeSeries(i.matchedNothing, counts.matchedNothing.Load(), true, "version", version)
}

func (i routeInstruments) collectCandidate(r routeCollection, counts *candidateCounts) {
	for _, result := range []filter.CandidateResult{filter.CandidateAccepts, filter.CandidateRejects} {
		r.observeSeries(i.disagreements, counts[result].Load(), r.route.Candidate.Map != nil,
			"candidate", r.route.Candidate.Label, "verdict", result.String())
	}
}

// startsAtZero reports whether a request series is exported before its first increment.
func startsAtZero(route *policy.Route, mode policy.Mode, outcome filter.Outcome) bool {
	partlyObserved := mode == policy.Observe && route.EnforcePercent < 100
	if mode != route.Mode && !partlyObserved {
		return false
	}
	switch outcome {
	case filter.Miss, filter.Hit, filter.Mismatch, filter.Unknown, filter.Collision, filter.Rejected, filter.Failed:
		return true
	case filter.Bypassed:
		return route.FailOpen
	}
	return false
}
