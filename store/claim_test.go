package store_test

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

// internal/simulation covers races between holders. These tests pin exact times and errors.

// partitionableBackend rejects all ops while partitioned is true.
type partitionableBackend struct {
	backend
	partitioned atomic.Bool
}

func (c *partitionableBackend) Submit(op *store.Op) error {
	if c.partitioned.Load() {
		return errors.New("partitioned")
	}
	return c.backend.Submit(op)
}

func (f replica) expectState(key string, expected store.State) *store.Record {
	f.t.Helper()
	record, err := f.showRecord(key)
	if err != nil || record.State != expected {
		f.t.Fatalf("got %+v, %v; expected state %s", record, err, expected)
	}
	return record
}

// expireLease partitions a holder until its lease has expired, then ends the partition.
func expireLease(t *testing.T) (holder *claimListener, other replica) {
	connection := &partitionableBackend{backend: newBackend(t)}
	other = newReplica(t, connection.backend, store.Options{})
	holder = newReplica(t, connection, store.Options{}).acquireClaim("key", plainIntent)
	connection.partitioned.Store(true)
	time.Sleep(claimOptions.Lease)
	other.expectState("key", store.Running)
	time.Sleep(time.Millisecond)
	other.expectState("key", store.Unknown)
	synctest.Wait()
	connection.partitioned.Store(false)
	return holder, other
}

func (f replica) takeOver(unknown *store.Record) *claimListener {
	id, listener := identifyKey("key"), newClaimListener()
	f.TakeOver(&id, claimOptions, unknown, listener)
	<-listener.claimed
	return listener
}

func TestRenewalExtendsLeaseAndRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newReplica(t, newBackend(t), store.Options{})
		holder := f.acquireClaim("key", plainIntent)
		time.Sleep(claimOptions.Retention + claimOptions.Lease)
		if err := f.Delete(t.Context(), f.expectState("key", store.Running).Entry); !errors.Is(err, store.ErrLiveClaim) {
			t.Errorf("Delete returned %v", err)
		}
		if err := f.Resolve(t.Context(), identifyKey("key"), created, store.Settlement{}); !errors.Is(err, store.ErrNotUnknown) {
			t.Errorf("Resolve returned %v", err)
		}
		holder.finishAndWait(created)
		time.Sleep(claimOptions.Retention - time.Millisecond)
		f.expectState("key", store.Finished)
		time.Sleep(time.Millisecond)
		if _, err := f.showRecord("key"); !errors.Is(err, store.ErrNoRecord) {
			t.Errorf("after the retention: %v", err)
		}
	})
}

func TestLateFinishInvalidatesEarlierReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, other := expireLease(t)
		expired := other.expectState("key", store.Unknown)
		holder.finishAndWait(created)
		if listener := other.takeOver(expired); listener.Record == nil || !bytes.Equal(listener.Record.Response.Body, created.Body) {
			t.Errorf("the takeover got %+v", listener.ClaimResult)
		}
		if err := other.Delete(t.Context(), expired.Entry); !errors.Is(err, store.ErrChanged) {
			t.Errorf("Delete returned %v", err)
		}
	})
}

func TestLateFinishYields(t *testing.T) {
	otherResponse := httpmsg.Response{Status: 202}
	for name, c := range map[string]struct {
		action func(replica, *store.Record) error
		status int
		err    error
	}{
		"to a takeover": {status: 202, action: func(f replica, r *store.Record) error {
			f.takeOver(r).finishAndWait(otherResponse)
			return nil
		}},
		"to resolve": {status: 202, action: func(f replica, _ *store.Record) error {
			return f.Resolve(f.t.Context(), identifyKey("key"), otherResponse, store.Settlement{})
		}},
		"to delete": {err: store.ErrNoRecord, action: func(f replica, r *store.Record) error { return f.Delete(f.t.Context(), r.Entry) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				holder, other := expireLease(t)
				if err := c.action(other, other.expectState("key", store.Unknown)); err != nil {
					t.Fatal(err)
				}
				holder.finishAndWait(created)
				if entry, err := other.Find(t.Context(), identifyKey("key").ID); entry.Status != c.status || !errors.Is(err, c.err) {
					t.Errorf("got %+v, %v", entry, err)
				}
			})
		})
	}
}

func TestSaveIsAbandonedAfterRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connection := &partitionableBackend{backend: newBackend(t)}
		holder := newReplica(t, connection, store.Options{}).acquireClaim("key", plainIntent)
		connection.partitioned.Store(true)
		start := time.Now()
		holder.Claim.Finish(&created)
		if <-holder.writeAttempted; time.Since(start) != 0 {
			t.Errorf("the client waited %s", time.Since(start))
		}
		if <-holder.done; time.Since(start).Round(time.Minute) != claimOptions.Retention {
			t.Errorf("the save was abandoned after %s", time.Since(start))
		}
	})
}

func TestMarkersAreNotListedAsRecords(t *testing.T) {
	f := newReplica(t, newBackend(t), store.Options{})
	mark := func(key store.Hash, span byte) *store.SuspectedDuplicate {
		window, found := claimOptions, make(chan *store.SuspectedDuplicate)
		window.KeyHash = key
		f.Mark(window, scope, plainIntent.Fingerprint, store.Span{Flags: span}, func(duplicate *store.SuspectedDuplicate) { found <- duplicate })
		return <-found
	}
	if first, retry := mark(testSecret.HashKey("a"), 1), mark(testSecret.HashKey("a"), 2); first != nil || retry != nil {
		t.Errorf("the same key has the suspected duplicates %v and %v", first, retry)
	}
	for _, key := range []store.Hash{testSecret.HashKey("b"), {}} {
		if duplicate := mark(key, 3); duplicate == nil || duplicate.Span.Flags != 1 {
			t.Errorf("another key has the suspected duplicate %v", duplicate)
		}
	}
	f.saveResponse("key", created)
	var listed []store.ID
	err := f.List(t.Context(), func(entry store.Entry) error {
		listed = append(listed, entry.ID)
		return nil
	})
	if err != nil || len(listed) != 1 || listed[0] != identifyKey("key").ID {
		t.Errorf("listed %v, %v", listed, err)
	}
}
