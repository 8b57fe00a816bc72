package app

import (
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/idemgate/idemgate/internal/settings"
)

const (
	passwordVariable = "IDEMGATE_STORE_PASSWORD"
	byteOrderMark    = "\uFEFF"
)

// loadPasswordSource returns the source of the store's password, or nil if there is none.
func loadPasswordSource(s settings.Store) (func() (string, error), error) {
	if s.PasswordFile != "" {
		source := newPasswordSource(s.PasswordFile)
		if _, err := source(); err != nil {
			return nil, fmt.Errorf("store.passwordFile: %w", err)
		}
		return source, nil
	}
	// A variable filled from a file often ends in that file's line break.
	if text := strings.TrimRight(os.Getenv(passwordVariable), "\r\n"); text != "" {
		return func() (string, error) { return text, nil }, nil
	}
	return nil, nil
}

// newPasswordSource returns a function that reads the file on each call, so that a new connection uses a rotated password.
func newPasswordSource(path string) func() (string, error) {
	return func() (string, error) {
		text, err := readText(path)
		text = strings.TrimRight(text, "\r\n")
		if err == nil && (text == "" || strings.ContainsAny(text, "\r\n\x00")) {
			return "", fmt.Errorf("%s must contain the password as one line of UTF-8", path)
		}
		return text, err
	}
}

// loadRootCASource returns the source of the certificates to trust, or nil for the system's.
func loadRootCASource(path string) (func() (*x509.CertPool, error), error) {
	if path == "" {
		return nil, nil
	}
	_, err := readRootCAs(path)
	return func() (*x509.CertPool, error) { return readRootCAs(path) }, err
}

func readRootCAs(path string) (*x509.CertPool, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("store.caFile: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("store.caFile: %s contains no PEM certificate", path)
	}
	return pool, nil
}

func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	return strings.TrimPrefix(string(data), byteOrderMark), err
}
