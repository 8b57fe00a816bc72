package store

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

const (
	minSecretSize       = 16
	maxSecrets          = 16
	secretsPollInterval = time.Second
)

// secretsFile holds the current secrets. The first encrypts, and all decrypt.
type secretsFile struct {
	secrets atomic.Pointer[[]*Secret]
}

func (f *secretsFile) current() []*Secret { return *f.secrets.Load() }

// Secret returns the secret that keys new records and hashes.
func (s *Store) Secret() *Secret { return s.Secrets()[0] }

// Secrets returns all current secrets, in the file's order. The caller must not change the slice.
func (s *Store) Secrets() []*Secret { return s.secretsFile.current() }

// ReadSecrets reads a secrets file. For an empty path it returns a secret generated for this process.
func ReadSecrets(path string) ([]*Secret, error) {
	if path == "" {
		return []*Secret{processSecret()}, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("store.secretsFile: %w", err)
	}
	secrets, err := parseSecrets(data)
	if err != nil {
		return nil, fmt.Errorf("store.secretsFile: %s: %w", path, err)
	}
	return secrets, nil
}

func parseSecrets(data []byte) ([]*Secret, error) {
	// An editor that changed the encoding would otherwise change every secret.
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is not UTF-8 text; write binary secrets in base64")
	}
	var secrets []*Secret
	number := 0
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		number++
		switch secret := bytes.TrimSpace(line); {
		case len(secret) == 0:
		case bytes.IndexByte(secret, '\r') >= 0:
			return nil, fmt.Errorf("line %d has a carriage return inside it; end lines with LF or CRLF", number)
		case len(secret) < minSecretSize:
			return nil, fmt.Errorf("line %d has under %d characters; make a secret with: openssl rand -base64 32", number, minSecretSize)
		default:
			secrets = append(secrets, NewSecret(secret))
		}
	}
	if len(secrets) == 0 || len(secrets) > maxSecrets {
		return nil, fmt.Errorf("it has %d secrets; it needs 1 to %d, one a line", len(secrets), maxSecrets)
	}
	return secrets, nil
}

// watch reloads the file until stop closes. A change counts once two polls agree on it,
// since a record encrypted with a truncated line could never be decrypted.
func (f *secretsFile) watch(path string, log *slog.Logger, stop <-chan struct{}) {
	ticker := time.NewTicker(secretsPollInterval)
	defer ticker.Stop()
	var previous []*Secret
	var logged string
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		secrets, err := ReadSecrets(path)
		switch {
		case err != nil && err.Error() != logged:
			logged = err.Error()
			log.Error("keeping the last good secrets", "error", err)
		case err == nil && equalSecrets(secrets, previous) && !equalSecrets(secrets, f.current()):
			logged = ""
			f.secrets.Store(&secrets)
			log.Info("secrets reloaded", "count", len(secrets))
		}
		previous = secrets
	}
}

func equalSecrets(a, b []*Secret) bool {
	return slices.EqualFunc(a, b, func(a, b *Secret) bool { return a.digest == b.digest })
}
