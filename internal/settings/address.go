package settings

import (
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// No error here repeats its input, which could hold a password.

var (
	userAndPassword = regexp.MustCompile(`(?s):.*@`)
	// userParameter may hold an @ of its own, as cloud databases' user names do.
	userParameter = regexp.MustCompile(`[?&]user(name)?=[^&]*`)
)

// checkStoreURL leaves to the backends which URLs they take. It does not use url.Parse,
// which fails on, or misreads, the very passwords that it must find.
func checkStoreURL(text string) error {
	_, rest, found := strings.Cut(text, "://")
	if !found {
		return errors.New("expected a URL, such as memory://, redis://HOST:PORT or postgres://USER@HOST/DATABASE")
	}
	secret := userAndPassword.MatchString(userParameter.ReplaceAllString(rest, ""))
	_, query, _ := strings.Cut(rest, "?")
	for parameter := range strings.SplitSeq(query, "&") {
		name, _, _ := strings.Cut(parameter, "=")
		name, _ = url.QueryUnescape(name)
		secret = secret || strings.Contains(strings.ToLower(name), "password")
	}
	if secret {
		return errors.New("holds a password, which Envoy's admin page would show; use store.passwordFile or IDEMGATE_STORE_PASSWORD")
	}
	return nil
}

func checkListenAddress(text string) error {
	if _, port, err := net.SplitHostPort(text); err != nil || !validPort(port) {
		return errors.New("expected HOST:PORT, such as 127.0.0.1:9464")
	}
	return nil
}

func validPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}
