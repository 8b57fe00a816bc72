package store_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idemgate/idemgate/internal/httpmsg"
	"github.com/idemgate/idemgate/store"
)

func withCache(size int64, maxAge time.Duration) store.Options {
	return store.Options{CacheSize: size, CacheMaxAge: maxAge}
}

func TestCacheStoresOnlyFinishedRecords(t *testing.T) {
	f := newReplica(t, newBackend(t), withCache(1<<20, time.Hour))
	f.saveResponse("finished", created)
	running := f.acquireClaim("running", plainIntent)
	defer running.Claim.Release()
	unknown := f.acquireClaim("unknown", plainIntent)
	unknown.Claim.Abandon()
	<-unknown.done
	for _, key := range []string{"finished", "running", "unknown"} {
		f.tryClaim(key, plainIntent)
		if got := f.isCached(key); got != (key == "finished") {
			t.Errorf("%s: cached is %t", key, got)
		}
	}
	if stats := f.Stats(); stats.CacheHits != 1 || stats.CacheMisses != 2 {
		t.Errorf("got %+v", stats)
	}
}

func TestCacheCanBeDisabled(t *testing.T) {
	f := newReplica(t, newBackend(t), withCache(0, time.Hour))
	f.saveResponse("key", created)
	if f.tryClaim("key", plainIntent); f.isCached("key") || f.Stats() != (store.Stats{}) {
		t.Errorf("got %+v", f.Stats())
	}
}

func TestCacheIsBoundedInBytes(t *testing.T) {
	const size, bodySize = 100_000, 4000
	f := newReplica(t, newBackend(t), withCache(size, time.Hour))
	for i := range 100 {
		f.saveResponse(strconv.Itoa(i), httpmsg.Response{Status: 200, Body: make([]byte, bodySize)})
		if !f.isCached("0") {
			t.Fatalf("the most recently used record was evicted by record %d", i)
		}
	}
	f.saveResponse("huge", httpmsg.Response{Status: 200, Body: make([]byte, size)})
	f.tryClaim("huge", plainIntent)

	cachedCount := 0
	for i := range 100 {
		if f.isCached(strconv.Itoa(i)) {
			cachedCount++
		}
	}
	if counted := f.Stats().CacheBytes; counted > size || counted < int64(cachedCount*bodySize) || cachedCount*bodySize < size/2 {
		t.Errorf("%d records are counted as %d bytes", cachedCount, counted)
	}
	if f.isCached("1") || !f.isCached("99") || f.isCached("huge") {
		t.Errorf("oldest %t, newest %t, oversized %t", f.isCached("1"), f.isCached("99"), f.isCached("huge"))
	}
}

func TestCacheEntriesExpire(t *testing.T) {
	for name, c := range map[string]struct{ maxAge, readAt, expiresAt time.Duration }{
		"at maxAge":                       {maxAge: time.Minute, expiresAt: time.Minute},
		"at maxAge after reading":         {maxAge: time.Minute, readAt: time.Minute, expiresAt: 2 * time.Minute},
		"at the retention":                {maxAge: time.Hour, expiresAt: claimOptions.Retention},
		"at the retention, if read later": {maxAge: time.Hour, readAt: time.Minute, expiresAt: claimOptions.Retention},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newBackend(t)
				f := newReplica(t, b, withCache(1<<20, c.maxAge))
				f.saveResponse("key", created)
				if c.readAt > 0 {
					time.Sleep(c.readAt)
					f = newReplica(t, b, withCache(1<<20, c.maxAge))
					f.tryClaim("key", plainIntent)
				}
				time.Sleep(c.expiresAt - c.readAt - time.Millisecond)
				if !f.isCached("key") {
					t.Error("the entry expired early")
				}
				time.Sleep(time.Millisecond)
				if f.isCached("key") || f.Stats().CacheBytes != 0 {
					t.Errorf("the entry did not expire: %+v", f.Stats())
				}
			})
		})
	}
}
