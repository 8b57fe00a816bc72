package trace

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/filter"
)

// listWarnings returns the reasons for which attempts may be missing from found.
func listWarnings(found *searchResult) (warnings []string) {
	if len(found.attempts) == 0 {
		return []string{"No span matches. Check the value and the period, that --config has the services' secret, and for --ref that a policy " +
			"has that name under correlate. Sampling may also have omitted the spans."}
	}
	var partial, unexplained []string
	hasProxySpansOnly := false
	for _, a := range found.attempts {
		if a.attributes[samplingAttribute] == "partial" && !slices.Contains(partial, a.namespace()) {
			partial = append(partial, a.namespace())
		}
		if a.isRetryOfMissingAttempt() {
			unexplained = append(unexplained, a.formatLabel())
		}
		hasProxySpansOnly = hasProxySpansOnly || a.attributes[namespaceAttribute] == ""
	}
	if partial != nil {
		warnings = append(warnings, fmt.Sprintf("Sampling may have hidden attempts: not every span was exported in %s.", strings.Join(partial, ", ")))
	}
	if unexplained != nil {
		warnings = append(warnings, fmt.Sprintf("The first attempt with the key of %s is not listed. It was not sampled, is outside the period, "+
			"or has other references.", strings.Join(unexplained, ", ")))
	}
	if hasProxySpansOnly {
		warnings = append(warnings, "Some attempts have only Envoy's span, which does not show whether sampling hid others.")
	}
	if found.isTruncated {
		warnings = append(warnings, fmt.Sprintf("The search stopped at its limit of %d traces for one query or %d follow-up queries. Use a shorter --window.",
			maxTraces, maxFollowUpSearches))
	}
	if isMatchedAcrossSecrets(found.attempts, found.queries) {
		warnings = append(warnings, "The secret was rotated between these attempts, so their keys, callers and fingerprints have different hashes.")
	}
	return warnings
}

// isRetryOfMissingAttempt reports whether a met a record whose first attempt was not found.
func (a *attempt) isRetryOfMissingAttempt() bool {
	retryOutcomes := []filter.Outcome{filter.Hit, filter.Mismatch, filter.InProgress, filter.Unknown, filter.NotStored, filter.CallerChanged, filter.Collision}
	return slices.ContainsFunc(retryOutcomes, a.hasOutcome) && !slices.ContainsFunc(a.operation.attempts, func(other *attempt) bool {
		return other.hasOutcome(filter.Miss) && other.recordID() == a.recordID()
	})
}
