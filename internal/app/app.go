// Package app builds a gate from its settings. The gates of one process share their telemetry,
// admin ports, stores and memory budget. Each is closed with the last gate that uses it.
package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/idemgate/idemgate/filter"
	"github.com/idemgate/idemgate/internal/clock"
	"github.com/idemgate/idemgate/internal/relay"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/telemetry"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/policy/filesource"
	"github.com/idemgate/idemgate/store"
)

const drainPollInterval = 10 * time.Millisecond

var (
	sharedTelemetry pool[struct{}, *telemetry.Telemetry]
	sharedAdmins    pool[string, io.Closer]
)

// Instance is one configuration, running.
type Instance struct {
	Gate *filter.Gate

	log *slog.Logger
	// cleanups is in the order of setting up.
	cleanups []func() error
}

// Check validates the settings and the files that they name. It opens no connection and no port.
func Check(s *settings.Settings) (*policy.Set, error) {
	policies, err := s.Policies.Load()
	if err != nil {
		return nil, err
	}
	return policies, errors.Join(checkResolvers(s, policies), checkStore(s.Store))
}

func checkResolvers(s *settings.Settings, policies *policy.Set) error {
	for _, route := range policies.Routes() {
		if route.Resolver != nil && s.Relay.Address == "" {
			return fmt.Errorf("relay: missing; route %s/%s has a resolver, whose lookups go through the relay", route.Policy, route.Name)
		}
	}
	return nil
}

func checkStore(s settings.Store) error {
	if err := CheckBackend(s); err != nil {
		return err
	}
	if s.SecretsFile == "" && !IsMemoryStore(s) {
		return errors.New("store.secretsFile: missing; a shared store needs a secret that all replicas have. " +
			`Run "openssl rand -base64 32 > seal", and set store.secretsFile to that file`)
	}
	_, err := store.ReadSecrets(s.SecretsFile)
	return err
}

// Start does not wait for the network.
func Start(s *settings.Settings, log *slog.Logger) (*Instance, error) {
	instance := &Instance{log: log}
	if err := instance.start(s); err != nil {
		instance.Close()
		return nil, err
	}
	return instance, nil
}

func (i *Instance) start(s *settings.Settings) error {
	// A store that is already open would hide an error in these settings.
	if err := checkStore(s.Store); err != nil {
		return err
	}
	policies, err := filesource.Watch(s.Policies, i.log)
	if err != nil {
		return err
	}
	i.onClose(policies.Close)
	if err := checkResolvers(s, policies.Current()); err != nil {
		return err
	}

	observer, err := share(i, &sharedTelemetry, struct{}{}, func() (*telemetry.Telemetry, error) { return telemetry.Start(i.log) })
	if err != nil {
		return err
	}
	key := storeKey{s.Store, s.Cache}
	records, err := share(i, &sharedStores, key, func() (*store.Store, error) { return openStore(key, observer.StoreCall, i.log) })
	if err != nil {
		return err
	}
	budget, releaseBudget := acquireBudget(s)
	i.onClose(releaseBudget)
	config := filter.Config{
		Namespace: s.Namespace, Policies: policies.Current, Store: records, StoreTimeout: s.Store.Timeout,
		Budget: budget, Observer: observer, Clock: clock.System{}, Log: i.log,
	}
	if s.Relay.Address != "" {
		client := relay.New(relay.Options{Network: s.Relay.Network, Address: s.Relay.Address, HTTP2: s.Relay.HTTP2, Log: i.log})
		config.Relay, config.RelayCluster = client, s.Relay.Cluster
		i.onClose(client.Close)
	}
	i.Gate = filter.NewGate(config)
	i.onClose(observer.Watch(telemetry.Source{Namespace: s.Namespace, Policies: policies, Store: records, Gate: i.Gate}))
	if s.Admin != "" {
		_, err = share(i, &sharedAdmins, s.Admin, func() (io.Closer, error) { return observer.ServeAdmin(s.Admin) })
	}
	return err
}

// share holds a pool's value until the instance closes. The last holder closes the value, if it can be closed.
func share[K comparable, V any](i *Instance, from *pool[K, V], key K, open func() (V, error)) (V, error) {
	value, release, err := from.acquire(key, func() (V, func() error, error) {
		value, err := open()
		if closer, ok := any(value).(io.Closer); ok {
			return value, closer.Close, err
		}
		return value, func() error { return nil }, err
	})
	if err == nil {
		i.cleanups = append(i.cleanups, release)
	}
	return value, err
}

func (i *Instance) onClose(end func()) {
	i.cleanups = append(i.cleanups, func() error { end(); return nil })
}

// Drain waits until no exchange has a client, an attempt or a write still going.
func (i *Instance) Drain(ctx context.Context) error {
	for i.Gate.OpenExchanges() > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(drainPollInterval):
		}
	}
	return nil
}

// Close releases all that the instance holds. It can take two seconds, to flush telemetry.
func (i *Instance) Close() {
	for _, cleanup := range slices.Backward(i.cleanups) {
		if err := cleanup(); err != nil {
			i.log.Warn("closing", "error", err)
		}
	}
	i.cleanups = nil
}
