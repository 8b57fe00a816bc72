package app

import (
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/memory"
	"github.com/idemgate/idemgate/store/postgres"
	"github.com/idemgate/idemgate/store/valkey"
)

type backendOpener func(*slog.Logger) store.Backend

// OpenBackend does not wait for the network, so an unreachable store is not an error.
func OpenBackend(s settings.Store, log *slog.Logger) (store.Backend, error) {
	open, err := prepareBackend(s)
	if err != nil {
		return nil, err
	}
	return open(log), nil
}

// CheckBackend returns the error that OpenBackend would, without opening a connection or starting a goroutine.
func CheckBackend(s settings.Store) error {
	_, err := prepareBackend(s)
	return err
}

// IsMemoryStore reports whether the records live inside the process that opens them.
func IsMemoryStore(s settings.Store) bool {
	return strings.HasPrefix(strings.ToLower(s.URL), "memory://")
}

func prepareBackend(s settings.Store) (backendOpener, error) {
	if s.Timeout <= 0 {
		return nil, errors.New("store.timeout: must be more than zero")
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(s.URL), "://")
	scheme = strings.ToLower(scheme)
	s.URL = scheme + "://" + rest
	switch scheme {
	case "memory":
		return prepareMemory(s)
	case "redis", "rediss", "valkey", "valkeys":
		return prepareValkey(s)
	case "postgres", "postgresql":
		return preparePostgres(s)
	}
	return nil, wrapURLError(errors.New("must start with memory://, redis://, rediss:// or postgres://"))
}

func wrapURLError(err error) error {
	// A url.Error includes the whole URL, which may contain a password.
	if parseErr, ok := errors.AsType[*url.Error](err); ok {
		err = parseErr.Err
	}
	return fmt.Errorf("store.url: %w", err)
}

func prepareMemory(s settings.Store) (backendOpener, error) {
	if s.PasswordFile != "" || s.CAFile != "" || s.AllowEviction || s.Replicas > 0 {
		return nil, errors.New("store: memory:// takes no passwordFile, caFile, allowEviction or replicas")
	}
	size := memoryStoreSize(s)
	if size <= 0 {
		return nil, wrapURLError(errors.New("expected memory://, or a size as in memory://?size=256Mi"))
	}
	return func(log *slog.Logger) store.Backend { return memory.Open(size, s.Timeout, log) }, nil
}

// memoryStoreSize returns the size in a memory:// URL, or 0 if the URL is not valid.
func memoryStoreSize(s settings.Store) int64 {
	_, rest, _ := strings.Cut(strings.TrimSpace(s.URL), "://")
	if rest == "" {
		return memory.DefaultSize
	}
	text, found := strings.CutPrefix(rest, "?size=")
	if size, isSize := strict.ParseSize(text); found && isSize {
		return size
	}
	return 0
}

func prepareValkey(s settings.Store) (backendOpener, error) {
	u, err := url.Parse(s.URL)
	if err != nil {
		return nil, wrapURLError(err)
	}
	options, err := valkey.ParseURL(u, newPasswordSource)
	if err != nil {
		return nil, wrapURLError(err)
	}
	options.Timeout, options.Replicas = s.Timeout, s.Replicas
	options.AllowEviction, options.AllowVolatile = s.AllowEviction, s.AllowVolatile
	if options.Login.Password, err = loadPasswordSource(s); err != nil {
		return nil, err
	}
	if options.SentinelLogin.Password == nil {
		options.SentinelLogin.Password = options.Login.Password
	} else if _, err := options.SentinelLogin.Password(); err != nil {
		return nil, wrapURLError(fmt.Errorf("sentinel_auth_file: %w", err))
	}
	if s.CAFile != "" && !options.TLS {
		return nil, errors.New("store.caFile: needs TLS, so store.url must start with rediss://")
	}
	if options.RootCAs, err = loadRootCASource(s.CAFile); err != nil {
		return nil, err
	}
	return func(log *slog.Logger) store.Backend { return valkey.Open(options, log) }, nil
}

func preparePostgres(s settings.Store) (backendOpener, error) {
	if s.AllowEviction || s.Replicas > 0 {
		return nil, errors.New("store: allowEviction and replicas are for Redis and Valkey; PostgreSQL's synchronous_standby_names determines how many standbys a commit waits for")
	}
	options := postgres.Options{URL: s.URL, Timeout: s.Timeout, AllowVolatile: s.AllowVolatile}
	var err error
	if options.Password, err = loadPasswordSource(s); err != nil {
		return nil, err
	}
	if options.RootCAs, err = loadRootCASource(s.CAFile); err != nil {
		return nil, err
	}
	if err := options.Validate(); err != nil {
		return nil, wrapURLError(err)
	}
	return func(log *slog.Logger) store.Backend { return postgres.Open(options, log) }, nil
}
