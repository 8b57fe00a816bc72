package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/store"
)

const resolverDelay = 2 * time.Minute

func (f replica) readUnknownRecord(key string) *store.Record {
	f.t.Helper()
	record, err := f.showRecord(key)
	if testutil.Must(f.t, err); record.State != store.Unknown {
		f.t.Fatalf("the record is %s", record.State)
	}
	return record
}

func (f replica) startLookup(key string) *claimListener {
	f.t.Helper()
	id, listener, options := identifyKey(key), newClaimListener(), claimOptions
	options.Retention, options.AttemptTimeout = time.Hour, time.Hour
	f.TakeOverForLookup(&id, options, f.readUnknownRecord(key), listener)
	if <-listener.claimed; listener.Claim == nil {
		f.t.Fatalf("the takeover failed: %+v", listener.ClaimResult)
	}
	return listener
}

func (listener *claimListener) abandonAndWait() {
	listener.Claim.Abandon()
	<-listener.done
}

func (f replica) expectTimeUntilLookup(key string, expected time.Duration) {
	f.t.Helper()
	if got := f.readUnknownRecord(key).TimeUntilLookup(resolverDelay); got != expected {
		f.t.Errorf("the next lookup is in %s, expected %s", got, expected)
	}
}

func TestLookupBackoffDoublesUpToItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newReplica(t, newBackend(t), store.Options{})
		f.acquireClaim("k", plainIntent).abandonAndWait()
		f.expectTimeUntilLookup("k", resolverDelay)
		time.Sleep(resolverDelay)
		// A shift by 80 would overflow.
		for expected, i := time.Second, 0; i < 80; expected, i = min(2*expected, 5*time.Minute), i+1 {
			if got := f.readUnknownRecord("k").NextLookupBackoff(); got != expected {
				t.Fatalf("the backoff after lookup %d is %s, expected %s", i+1, got, expected)
			}
			f.expectTimeUntilLookup("k", 0)
			f.startLookup("k").abandonAndWait()
			time.Sleep(time.Millisecond)
			f.expectTimeUntilLookup("k", expected-time.Millisecond)
			time.Sleep(expected)
		}
	})
}

func TestFirstLookupWaitsFromTheLeasesExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		holder, f := newReplica(t, b, store.Options{}), newReplica(t, b, store.Options{})
		claim := holder.acquireClaim("k", plainIntent).Claim
		if remaining := time.Until(claim.LeaseDeadline()); remaining != claimOptions.Lease {
			t.Errorf("the lease expires in %s", remaining)
		}
		holder.Close()
		time.Sleep(claimOptions.Lease + time.Second)
		f.expectTimeUntilLookup("k", resolverDelay-time.Second)
	})
}

func TestLookupKeepsTheOriginalAttemptsSummary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		f, crashing := newReplica(t, b, store.Options{}), newReplica(t, b, store.Options{})
		f.acquireClaim("k", plainIntent).abandonAndWait()
		original := f.readUnknownRecord("k")
		time.Sleep(resolverDelay)

		crashing.startLookup("k")
		crashing.Close()
		time.Sleep(2 * claimOptions.Lease)
		got := f.readUnknownRecord("k")
		if !got.ClaimedAt.Equal(original.ClaimedAt) || !got.MayRunUntil.Equal(original.MayRunUntil) || got.LookupCount != 1 || !got.Settlement.IsZero() {
			t.Errorf("after a lookup that crashed, the summary is %+v", got.Summary)
		}

		f.startLookup("k").finishAndWait(created)
		got, err := f.showRecord("k")
		if testutil.Must(t, err); !got.ClaimedAt.Equal(original.ClaimedAt) || got.Settlement.By != "resolver" {
			t.Errorf("after a lookup that stored a response, the summary is %+v", got.Summary)
		}
	})
}
