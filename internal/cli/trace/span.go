package trace

import (
	"cmp"
	"strings"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/policy"
)

// The span attributes of docs/telemetry.md.
const (
	outcomeAttribute     = "idempotency.outcome"
	modeAttribute        = "idempotency.mode"
	endingAttribute      = "idempotency.ending"
	errorAttribute       = "idempotency.error"
	changedAttribute     = "idempotency.changed"
	namespaceAttribute   = "idempotency.namespace"
	policyAttribute      = "idempotency.policy"
	patternAttribute     = "http.route"
	keyHashAttribute     = "idempotency.key_hash"
	scopeHashAttribute   = "idempotency.scope_hash"
	fingerprintAttribute = "idempotency.fingerprint"
	recordAttribute      = "idempotency.record_id"
	samplingAttribute    = "idempotency.sampling"
)

// maxTraceDepth bounds a walk to a trace's root, since a client chooses span ids and can make them cyclic.
const maxTraceDepth = 1000

type spanID struct{ trace, span string }

// span is any span of a trace.
type span struct {
	id, parentID  spanID
	links         []spanID
	name, service string
	start         time.Time
	duration      time.Duration
	attributes    map[string]string

	parent *span
	// attempt is the attempt that this span stands for or is the proxy's span of, or nil.
	attempt *attempt
}

// attempt is one request that one filter saw.
type attempt struct {
	*span
	// caller is the nearest attempt that led to this one, or nil.
	caller *attempt
	// isDelegated is set if the same request reached another filter, whose attempt shows whether it ran.
	isDelegated bool
	// number is the position in the timeline, from 1. runNumber counts the runs of the operation, and is 0 if this is none.
	number, runNumber int
	operation         *operation
}

func (a *attempt) hasOutcome(outcome filter.Outcome) bool {
	return a.attributes[outcomeAttribute] == outcome.String()
}

func (a *attempt) hasResult(result filter.AttemptResult) bool {
	return a.attributes[endingAttribute] == result.String()
}

func (a *attempt) isObserved() bool { return a.attributes[modeAttribute] == string(policy.Observe) }
func (a *attempt) recordID() string { return a.attributes[recordAttribute] }

// namespace falls back to the service, because Envoy's own span has no namespace.
func (a *attempt) namespace() string { return cmp.Or(a.attributes[namespaceAttribute], a.service) }

// isRun reports whether the request was sent on to the service.
func (a *attempt) isRun() bool {
	if a.isDelegated || a.attributes[errorAttribute] == "ServiceUnreachable" {
		return false
	}
	return a.isObserved() || a.hasOutcome(filter.Miss) || a.hasOutcome(filter.Bypassed) || a.hasOutcome(filter.Unkeyed)
}

// extractAttempts returns the attempts among the spans of one trace, with their callers.
func extractAttempts(spans []*span) (attempts []*attempt) {
	byID := make(map[spanID]*span, len(spans))
	for _, s := range spans {
		byID[s.id] = s
	}
	for _, s := range byID {
		s.parent = byID[s.parentID]
	}
	for _, s := range byID {
		if s.attributes[namespaceAttribute] != "" && s.attributes[outcomeAttribute] != "" {
			s.attempt = &attempt{span: s}
			attempts = append(attempts, s.attempt)
		}
	}
	// A request that Envoy forwards continues under Envoy's span, and not under the filter's.
	for _, a := range attempts {
		if proxy := findProxySpan(a.span); proxy != nil {
			proxy.attempt = a
		}
	}
	// A module that exports no spans still sets its attributes on Envoy's.
	for _, s := range byID {
		if s.attempt == nil && s.attributes[outcomeAttribute] != "" {
			s.attempt = &attempt{span: s}
			attempts = append(attempts, s.attempt)
		}
	}
	for _, a := range attempts {
		if a.caller = a.findCaller(); a.caller != nil && a.isSameRequest(a.caller) {
			a.caller.isDelegated = true
		}
	}
	return attempts
}

// findProxySpan returns Envoy's span for the request of the filter's span s, or nil.
func findProxySpan(s *span) *span {
	proxy := s.parent
	switch {
	case proxy == nil:
		return nil
	case strings.Contains(proxy.name, "ExternalProcessor"):
		proxy = proxy.parent
	case proxy.attributes[policyAttribute] != s.attributes[policyAttribute], proxy.attributes[recordAttribute] != s.attributes[recordAttribute]:
		return nil
	}
	if proxy == nil || proxy.attributes[namespaceAttribute] != "" {
		return nil
	}
	return proxy
}

func (a *attempt) findCaller() *attempt {
	ancestor := a.parent
	for depth := 0; ancestor != nil && depth < maxTraceDepth; depth++ {
		if ancestor.attempt != nil && ancestor.attempt != a {
			return ancestor.attempt
		}
		ancestor = ancestor.parent
	}
	return nil
}

// isSameRequest distinguishes a request that passed two filters from a call that a service made.
func (a *attempt) isSameRequest(caller *attempt) bool {
	isEqual := func(name string) bool {
		return a.attributes[name] != "" && a.attributes[name] == caller.attributes[name]
	}
	return a.attributes[keyHashAttribute] == caller.attributes[keyHashAttribute] && (isEqual(patternAttribute) || isEqual(fingerprintAttribute))
}
