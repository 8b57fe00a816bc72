package store

import "time"

// The backoff between resolver lookups that settle nothing.
const minLookupBackoff, maxLookupBackoff = time.Second, 5 * time.Minute

// TimeUntilLookup returns how long a resolver lookup for an unknown record must still wait. The first
// waits for after. Both that and the backoff count from when the record became unknown, by the store's clock.
func (e *Entry) TimeUntilLookup(after time.Duration) time.Duration {
	delay := after
	if e.LookupCount > 0 {
		delay = computeLookupBackoff(e.LookupCount)
	}
	if stored, _, _ := decodeSummary(e.value); stored.State == Running {
		// The holder could send its attempt until the lease expired.
		delay += e.lease
	}
	return max(delay-(e.ttl-e.Remaining), 0)
}

// NextLookupBackoff returns the backoff that follows if the record's next lookup settles nothing.
func (s *Summary) NextLookupBackoff() time.Duration { return computeLookupBackoff(s.LookupCount + 1) }

func computeLookupBackoff(lookupCount int) time.Duration {
	const maxDoublings = 16
	return min(minLookupBackoff<<min(lookupCount-1, maxDoublings), maxLookupBackoff)
}

// TakeOverForLookup is TakeOver for a resolver lookup. A lookup is not an attempt, so the summary
// continues to describe the original attempt, however the claim ends.
func (s *Store) TakeOverForLookup(identity *Identity, options ClaimOptions, unknown *Record, listener ClaimListener) {
	c := s.newClaim(identity, options, &unknown.Intent, listener)
	c.isTakeover, c.summary.LookupCount = true, unknown.LookupCount+1
	c.summary.Holder, c.summary.ClaimedAt, c.summary.MayRunUntil = unknown.Holder, unknown.ClaimedAt, unknown.AttemptDeadline()
	c.start(opTakeover, unknown.value)
}

// setResolverSettlement names the resolver in the record that a lookup's claim finishes.
func (c *Claim) setResolverSettlement() {
	if c.summary.LookupCount > 0 {
		c.summary.Settlement = Settlement{By: "resolver", Reason: "the service reported the outcome", At: c.store.options.Clock.Now()}
	}
}

// ReleaseNotExecuted ends a takeover by deleting the record. The upstream must have confirmed that no attempt ran.
func (c *Claim) ReleaseNotExecuted() {
	c.endOnce(func() {
		c.isTakeover = false
		c.startRelease()
	})
}

// LeaseDeadline returns the earliest time at which the claim's lease can expire. An attempt that is sent
// later could follow a resolver's release of its key.
func (c *Claim) LeaseDeadline() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.store.epoch.Add(c.confirmedAt + c.summary.lease)
}
