package app

import (
	"errors"
	"log/slog"
	"os"
	"time"

	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/store"
)

type storeKey struct {
	store settings.Store
	cache settings.Cache
}

var (
	sharedBackends pool[settings.Store, store.Backend]
	sharedStores   pool[storeKey, *store.Store]
)

// OpenStore opens the store with no LRU, for an operator's command.
func OpenStore(s *settings.Settings, log *slog.Logger) (*store.Store, error) {
	if err := checkStore(s.Store); err != nil {
		return nil, err
	}
	return openStore(storeKey{store: s.Store}, nil, log)
}

func openStore(key storeKey, onCall func(string, time.Duration, error), log *slog.Logger) (*store.Store, error) {
	holder, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	backend, err := leaseBackend(key.store, log)
	if err != nil {
		return nil, err
	}
	records, err := store.New(backend, store.Options{
		Holder: holder, SecretsFile: key.store.SecretsFile, CacheSize: key.cache.Size, CacheMaxAge: key.cache.MaxAge,
		OnCall: onCall, Clock: clock.System{}, Log: log,
	})
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return records, nil
}

// leased is a shared backend, which Close only lets go of.
type leased struct {
	store.Backend
	release func() error
}

func (l leased) Close() error { return l.release() }

func leaseBackend(s settings.Store, log *slog.Logger) (store.Backend, error) {
	key := s
	key.SecretsFile = ""
	if IsMemoryStore(s) {
		// The records live in the backend, so they must outlast a change to any other setting.
		key = settings.Store{URL: s.URL}
	}
	backend, release, err := sharedBackends.acquire(key, func() (store.Backend, func() error, error) {
		backend, err := OpenBackend(s, log)
		return backend, func() error { return backend.Close() }, err
	})
	return leased{backend, release}, err
}
