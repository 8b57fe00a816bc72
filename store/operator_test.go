package store_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/store"
)

var settlement = store.Settlement{By: "oncall@bastion", Reason: "ticket 4417", At: sampleTime.Add(time.Hour)}

// claimWithTimeout claims "key" with an AttemptTimeout.
func (f replica) claimWithTimeout(timeout time.Duration) *claimListener {
	id, listener, options := identifyKey("key"), newClaimListener(), claimOptions
	options.AttemptTimeout = timeout
	f.Claim(&id, options, &plainIntent, listener)
	<-listener.claimed
	return listener
}

func TestDeleteWaitsForAttemptDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newReplica(t, newBackend(t), store.Options{})
		abandon := func() store.Entry {
			listener := f.claimWithTimeout(time.Minute)
			if err := f.ForceDelete(t.Context(), f.expectState("key", store.Running).Entry); !errors.Is(err, store.ErrLiveClaim) {
				t.Errorf("ForceDelete of a running record returned %v", err)
			}
			listener.Claim.Abandon()
			<-listener.done
			return f.expectState("key", store.Unknown).Entry
		}
		if err := f.ForceDelete(t.Context(), abandon()); err != nil {
			t.Fatal(err)
		}
		entry := abandon()
		time.Sleep(time.Minute - time.Millisecond)
		if err := f.Delete(t.Context(), entry); !errors.Is(err, store.ErrMayBeRunning) {
			t.Errorf("Delete before the deadline returned %v", err)
		}
		time.Sleep(time.Millisecond)
		if err := f.Delete(t.Context(), entry); err != nil {
			t.Errorf("Delete at the deadline returned %v", err)
		}
	})
}

func TestFormat1RecordHasAnAttemptDeadline(t *testing.T) {
	b := newBackend(t)
	b.putValue(t, identifyKey("key-1").ID, sample{name: "unknown"}.readFile(t))
	entry, err := newReplica(t, b, store.Options{}).Find(t.Context(), identifyKey("key-1").ID)
	if err != nil || !entry.MayBeRunning(sampleTime.Add(10*time.Minute)) || entry.MayBeRunning(sampleTime.Add(11*time.Minute)) {
		t.Errorf("the deadline is %v, %v", entry.AttemptDeadline(), err)
	}
}

func TestOptionalSummaryFields(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(t)
		f := newReplica(t, b, store.Options{})
		id := identifyKey("key").ID
		f.saveResponse("key", created)
		plainSize := len(b.getValue(t, id))
		b.putValue(t, id, nil)
		f.claimWithTimeout(time.Minute).finishAndWait(created)
		if size := len(b.getValue(t, id)); size != plainSize {
			t.Errorf("a finished record has %d bytes with AttemptTimeout, and %d without", size, plainSize)
		}

		expectLayout := func(stateByte byte, optionalFields layout) {
			t.Helper()
			if value := b.getValue(t, id); value[1] != stateByte || !bytes.Contains(value, slices.Concat(claimOptions.KeyHash[:], optionalFields)) {
				t.Errorf("the value is %x, expected the state byte %x and the fields %x", value, stateByte, []byte(optionalFields))
			}
		}
		b.putValue(t, id, nil)
		listener := f.claimWithTimeout(time.Minute)
		listener.Claim.Abandon()
		<-listener.done
		expectLayout(0x13, layout{}.appendVarint(sampleTime.Add(time.Minute).UnixMilli()))
		if err := f.Resolve(t.Context(), identifyKey("key"), created, settlement); err != nil {
			t.Fatal(err)
		}
		expectLayout(0x42, layout{}.appendVarint(settlement.At.UnixMilli()).appendString(settlement.By).appendString(settlement.Reason))
		if record := f.expectState("key", store.Finished); !cmp.Equal(record.Settlement, settlement) || !record.MayRunUntil.IsZero() {
			t.Errorf("the summary is %+v", record.Summary)
		}
	})
}

func TestMarkExecutedNeedsNoKeyOrSecret(t *testing.T) {
	format2 := sample{secret: oldSecret, state: store.Unknown, intent: plainIntent}
	for name, value := range map[string][]byte{
		"format 1": sample{name: "unknown"}.readFile(t), "format 1 with a secret": sample{name: "unknown-with-secret"}.readFile(t), "format 2": format2.encodeCurrent(t),
	} {
		t.Run(name, func(t *testing.T) {
			b, identity := newBackend(t), identifyKey("key-1")
			b.putValue(t, identity.ID, value)
			operator := newReplica(t, b, store.Options{})
			entry, err := operator.Find(t.Context(), identity.ID)
			if err = errors.Join(err, operator.MarkExecuted(t.Context(), entry, settlement)); err != nil {
				t.Fatal(err)
			}
			if !bytes.Equal(b.getValue(t, identity.ID), encodeMark(value)) {
				t.Errorf("the value is %x", b.getValue(t, identity.ID))
			}
			if err = operator.MarkExecuted(t.Context(), entry, settlement); !errors.Is(err, store.ErrChanged) {
				t.Errorf("a second mark returned %v", err)
			}

			options := withSecrets(t, oldSecret)
			options.CacheSize, options.CacheMaxAge = 1<<20, time.Hour
			f := newReplica(t, b, options)
			for _, record := range []*store.Record{f.tryClaim("key-1", plainIntent).Record, f.Cached(&identity)} {
				if record == nil || record.State != store.Finished || !record.ResponseLost || record.Status != 0 ||
					!cmp.Equal(record.Intent, plainIntent) || !cmp.Equal(record.Settlement, settlement) {
					t.Fatalf("a retry finds %+v", record)
				}
			}

			if err = f.Resolve(t.Context(), identity, created, settlement); err != nil {
				t.Fatal(err)
			}
			if record := f.expectState("key-1", store.Finished); record.IsMarkedExecuted() || !cmp.Equal(record.Response, created) {
				t.Errorf("the resolved record is %+v", record)
			}
		})
	}
}

func encodeMark(value []byte) []byte {
	return layout{2, 5}.appendVarint(settlement.At.UnixMilli()).appendString(settlement.By).appendString(settlement.Reason).appendBytes(value...)
}

func TestLateFinishYieldsToExecutedMark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		holder, other := expireLease(t)
		if err := other.MarkExecuted(t.Context(), other.expectState("key", store.Unknown).Entry, settlement); err != nil {
			t.Fatal(err)
		}
		holder.Claim.Release()
		<-holder.done
		if record := other.expectState("key", store.Finished); !record.IsMarkedExecuted() {
			t.Errorf("the record is %+v", record)
		}
	})
}

func TestInvalidExecutedMarkIsUnreadable(t *testing.T) {
	unknown := sample{name: "unknown"}.readFile(t)
	changedSummary := bytes.Replace(unknown, []byte("gateway-1"), []byte("gateway-2"), 1)
	invalid := [][]byte{encodeMark(sample{name: "finished"}.readFile(t)), encodeMark(encodeMark(unknown)), encodeMark(changedSummary)}
	marked := encodeMark(unknown)
	for size := 1; size < len(marked); size++ {
		invalid = append(invalid, marked[:size])
	}
	b := newBackend(t)
	f := newReplica(t, b, store.Options{})
	for _, value := range invalid {
		b.putValue(t, identifyKey("key-1").ID, value)
		if result := f.tryClaim("key-1", plainIntent); !errors.Is(result.Err, store.ErrUnreadable) {
			t.Fatalf("%x returned %+v", value, result.ClaimResult)
		}
	}
}
