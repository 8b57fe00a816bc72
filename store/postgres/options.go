package postgres

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idemgate/idemgate/store/internal/connection"
)

// serverParameters are the URL parameters that are sent to the server. pgconn sends every parameter that
// it does not implement, and the server rejects the connection if one is not a setting.
var serverParameters = []string{"application_name", "client_encoding", "options", "search_path", "statement_timeout", "synchronous_commit", "timezone"}

// Options configure a Backend.
type Options struct {
	// URL is a connection URL in libpq's format.
	URL string
	// RootCAs, if not nil, is called for each new connection, which then requires TLS with a certificate from those authorities.
	RootCAs func() (*x509.CertPool, error)
	// Password is called for each new connection. It may be nil.
	Password func() (string, error)
	Timeout  time.Duration
	// AllowVolatile accepts a server that can lose committed rows in a crash or a failover.
	AllowVolatile bool
}

// Validate parses the URL and reads the files that it names.
func (o Options) Validate() error {
	_, err := o.parseConfig()
	return err
}

func (o Options) parseConfig() (*pgconn.Config, error) {
	address, rawQuery, _ := strings.Cut(o.URL, "?")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return nil, err
	}
	parameters := strings.FieldsFunc(rawQuery, func(r rune) bool { return r == '&' })
	if o.RootCAs != nil {
		mode := cmp.Or(query.Get("sslmode"), "verify-full")
		if !strings.HasPrefix(mode, "verify-") || query.Has("sslrootcert") {
			return nil, errors.New("with store.caFile, omit sslrootcert, and omit sslmode unless it is verify-full or verify-ca")
		}
		parameters = append(parameters, "sslmode="+mode)
	}
	if attrs := query.Get("target_session_attrs"); attrs != "" && attrs != "read-write" && attrs != "primary" {
		return nil, errors.New("target_session_attrs must be read-write: a standby may not have the latest claim")
	}
	config, err := pgconn.ParseConfig(address + "?" + strings.Join(append(parameters, "target_session_attrs=read-write"), "&"))
	if err != nil {
		return nil, err
	}
	if config.RuntimeParams["keepalives"] == "1" {
		// connection.Dial always enables them.
		delete(config.RuntimeParams, "keepalives")
	}
	for _, name := range slices.Sorted(maps.Keys(config.RuntimeParams)) {
		if !slices.Contains(serverParameters, strings.ToLower(name)) {
			return nil, fmt.Errorf("unsupported parameter %q: remove it, or write a server setting as options=-c%%20NAME%%3DVALUE", name)
		}
	}
	// ConnectTimeout applies to each host separately.
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connection.DialTimeout/time.Duration(min(len(config.Fallbacks)+1, 4)))
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "idemgate")
	if o.Password != nil {
		if config.Password, err = o.Password(); err != nil {
			return nil, err
		}
	}
	return config, o.setRootCAs(config)
}

func (o Options) setRootCAs(config *pgconn.Config) error {
	if o.RootCAs == nil {
		return nil
	}
	roots, err := o.RootCAs()
	if err != nil {
		return err
	}
	for _, host := range append(config.Fallbacks, &pgconn.FallbackConfig{TLSConfig: config.TLSConfig}) {
		if host.TLSConfig == nil {
			return errors.New("with store.caFile, each host must be reached over TCP")
		}
		host.TLSConfig.RootCAs = roots
	}
	return nil
}

func hasMultipleHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port })
}
