package trace

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	maxConcurrentSearches = 8
	// maxFollowUpSearches bounds the searches for attempts that are related to the matching ones.
	maxFollowUpSearches = 200
)

// searchResult is the attempts of what the user searched for.
type searchResult struct {
	attempts []*attempt
	queries  []query
	// isTruncated is set if a limit ended the search early.
	isTruncated bool
}

// request is one search in one service.
type request struct {
	service string
	query   query
}

// search holds the attempts of all traces that have been read, and those of them that are selected.
type search struct {
	searchResult
	client *jaegerClient

	mu       sync.Mutex
	byTrace  map[string][]*attempt
	selected map[*attempt]bool
	// requested holds the formatted requests that have been sent.
	requested map[string]bool
}

// findAttempts returns the attempts that match one of queries, and the others of the same operations.
func findAttempts(ctx context.Context, client *jaegerClient, queries []query) (*searchResult, error) {
	services, err := client.listServices(ctx)
	if err != nil {
		return nil, err
	}
	s := &search{client: client, byTrace: map[string][]*attempt{}, selected: map[*attempt]bool{}, requested: map[string]bool{}}
	s.queries = queries
	var requests []request
	for _, service := range services {
		for _, q := range queries {
			requests = append(requests, request{service, q})
		}
	}
	if err = s.run(ctx, requests); err != nil {
		return nil, err
	}
	s.selectAttempts(queries)

	// A search by scope alone already has all of the caller's attempts.
	if len(queries[0]) > 1 || queries[0][scopeHashAttribute] == "" {
		if err = s.followUp(ctx); err != nil {
			return nil, err
		}
	}
	s.attempts = slices.Collect(maps.Keys(s.selected))
	return &s.searchResult, nil
}

func (s *search) run(ctx context.Context, requests []request) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentSearches)
	for _, r := range requests {
		s.requested[fmt.Sprint(r)] = true
		group.Go(func() error {
			traces, err := s.client.findTraces(ctx, r.service, r.query)
			s.mu.Lock()
			defer s.mu.Unlock()
			s.isTruncated = s.isTruncated || len(traces) >= maxTraces
			for _, trace := range traces {
				if s.byTrace[trace.TraceID] == nil {
					s.byTrace[trace.TraceID] = extractAttempts(trace.convertSpans())
				}
			}
			return err
		})
	}
	return group.Wait()
}

// selectAttempts selects the attempts that match one of queries.
func (s *search) selectAttempts(queries []query) {
	s.selectWithCalls(func(a *attempt) bool {
		return slices.ContainsFunc(queries, func(q query) bool { return q.matches(a.attributes) })
	})
}

// selectWithCalls selects the matching attempts, the same requests at earlier filters, and the calls
// that they led to. It does not select their whole traces, since one trace can hold a batch of unrelated operations.
func (s *search) selectWithCalls(matches func(*attempt) bool) {
	for _, attempts := range s.byTrace {
		for _, a := range attempts {
			if matches(a) && !s.hasOtherReference(a) {
				s.selected[a] = true
			}
		}
		for hasGrown := true; hasGrown; {
			hasGrown = false
			for _, a := range attempts {
				if s.selected[a.caller] && !s.selected[a] && !s.hasOtherReference(a) {
					s.selected[a], hasGrown = true, true
				}
				if s.selected[a] && a.caller != nil && !s.selected[a.caller] && a.isSameRequest(a.caller) {
					s.selected[a.caller], hasGrown = true, true
				}
			}
		}
	}
}

// hasOtherReference reports whether a has another value for a reference that the user gave.
func (s *search) hasOtherReference(a *attempt) bool {
	for name := range selectReferences(s.queries[0]) {
		if value := a.attributes[name]; value != "" && !slices.ContainsFunc(s.queries, func(q query) bool { return q[name] == value }) {
			return true
		}
	}
	return false
}

// followUp selects the other attempts of the selected operations, until there are no more.
func (s *search) followUp(ctx context.Context) error {
	var related []query
	for searchCount := 0; ; {
		var requests []request
		add := func(a *attempt, q query) {
			if r := (request{a.service, q}); !s.requested[fmt.Sprint(r)] {
				s.requested[fmt.Sprint(r)], requests = true, append(requests, r)
			}
		}
		for a := range s.selected {
			for _, q := range buildRelatedQueries(a) {
				related = append(related, q)
				add(a, q)
			}
			if fingerprint := a.attributes[fingerprintAttribute]; a.isRun() && fingerprint != "" && len(selectReferences(a.attributes)) == 0 {
				// Only the equal requests that duplicateWindow has linked to a are selected from this result.
				add(a, query{fingerprintAttribute: fingerprint, scopeHashAttribute: a.attributes[scopeHashAttribute]})
			}
		}
		if searchCount += len(requests); searchCount > maxFollowUpSearches {
			s.isTruncated, requests = true, requests[:len(requests)-(searchCount-maxFollowUpSearches)]
		}
		if err := s.run(ctx, requests); err != nil {
			return err
		}
		selectedCount := len(s.selected)
		s.selectAttempts(related)
		s.selectLinkedDuplicates()
		if len(s.selected) == selectedCount || searchCount > maxFollowUpSearches {
			return nil
		}
	}
}

// buildRelatedQueries returns the queries for a's record, and for a's references under any key.
func buildRelatedQueries(a *attempt) (queries []query) {
	if a.recordID() != "" {
		queries = append(queries, query{recordAttribute: a.recordID()})
	}
	if references := selectReferences(a.attributes); len(references) > 0 && a.attributes[scopeHashAttribute] != "" {
		queries = append(queries, references.with(scopeHashAttribute, a.attributes[scopeHashAttribute]))
	}
	return queries
}

// selectLinkedDuplicates follows the links of suspected duplicates in both directions.
// Attempts with references are left out, because those tell equal requests apart.
func (s *search) selectLinkedDuplicates() {
	selectedIDs, linkedIDs := map[spanID]bool{}, map[spanID]bool{}
	for a := range s.selected {
		if len(selectReferences(a.attributes)) == 0 {
			selectedIDs[a.id] = true
			for _, id := range a.links {
				linkedIDs[id] = true
			}
		}
	}
	s.selectWithCalls(func(a *attempt) bool {
		isLinked := linkedIDs[a.id] || slices.ContainsFunc(a.links, func(id spanID) bool { return selectedIDs[id] })
		return isLinked && len(selectReferences(a.attributes)) == 0 && !a.hasCallerWithReferences()
	})
}

// hasCallerWithReferences reports whether a is a call of an operation that references identify.
func (a *attempt) hasCallerWithReferences() bool {
	caller := a.caller
	for depth := 0; caller != nil && depth < maxTraceDepth; depth++ {
		if len(selectReferences(caller.attributes)) > 0 {
			return true
		}
		caller = caller.caller
	}
	return false
}
