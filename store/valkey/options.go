package valkey

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// Options configure a Backend.
type Options struct {
	// Addrs are one node, some nodes of a Cluster, or the sentinels.
	Addrs []string
	// MasterSet is the name under which the sentinels know the primary.
	MasterSet string
	Database  int
	TLS       bool
	// RootCAs, if not nil, is called for each new connection, and replaces the system's certificate authorities.
	RootCAs func() (*x509.CertPool, error)
	Login   Login
	// SentinelLogin is for the sentinels, which often have no users of their own.
	SentinelLogin Login

	Timeout       time.Duration
	AllowEviction bool
	// AllowVolatile accepts a server that has neither a synced append-only file nor a replica.
	AllowVolatile bool
	// Replicas is the number of acknowledgements that a durable swap needs. A negative value means
	// every replica that is in sync, and at least 1 once a replica has been seen.
	Replicas int
}

// Login is a user, empty for the default one, and its password.
type Login struct {
	User string
	// Password is called for each new connection. It may be nil.
	Password func() (string, error)
}

// ParseURL reads redis://USER@HOST:PORT/DATABASE?addr=HOST:PORT&master_set=NAME, or rediss:// for TLS.
// newPasswordSource returns a function that reads the file named by sentinel_auth_file.
func ParseURL(u *url.URL, newPasswordSource func(path string) func() (string, error)) (Options, error) {
	o := Options{TLS: u.Scheme == "rediss" || u.Scheme == "valkeys", Login: Login{User: u.User.Username()}}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return o, err
	}
	for name, values := range query {
		switch {
		case name == "addr":
		case len(values) > 1 || values[0] == "":
			return o, fmt.Errorf("the parameter %q needs exactly one value", name)
		case name == "master_set":
			o.MasterSet = values[0]
		case name != "sentinel_user" && name != "sentinel_auth_file":
			return o, fmt.Errorf("unknown parameter %q: the parameters are addr, master_set, sentinel_user and sentinel_auth_file", name)
		case !query.Has("master_set"):
			return o, fmt.Errorf("the parameter %s needs master_set", name)
		case name == "sentinel_user":
			o.SentinelLogin.User = values[0]
		default:
			o.SentinelLogin.Password = newPasswordSource(values[0])
		}
	}
	defaultPort := "6379"
	if o.MasterSet != "" {
		defaultPort = "26379"
	}
	for _, host := range append([]string{u.Host}, query["addr"]...) {
		addr, err := parseAddr(host, defaultPort)
		if err != nil {
			return o, err
		}
		o.Addrs = append(o.Addrs, addr)
	}
	if path := strings.Trim(u.Path, "/"); path != "" {
		if o.Database, err = strconv.Atoi(path); err != nil || o.Database < 0 {
			return o, fmt.Errorf("the path %q is not a database number", u.Path)
		}
	}
	return o, nil
}

func parseAddr(text, defaultPort string) (string, error) {
	if strings.Contains(text, ",") {
		return "", errors.New("name further hosts as ?addr=HOST:PORT&addr=HOST:PORT, not with commas")
	}
	u, err := url.Parse("//" + text)
	if err != nil || u.Host != text || u.Hostname() == "" || strings.ContainsAny(u.Hostname(), "[]") {
		return "", errors.New("an address must be HOST or HOST:PORT")
	}
	port := cmp.Or(u.Port(), defaultPort)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return "", fmt.Errorf("%s is not a port", port)
	}
	return net.JoinHostPort(u.Hostname(), port), nil
}

// tlsConfig accepts a certificate for the node's own address or for the URL's host: sentinels and
// Clusters usually identify nodes by IP address, while certificates name the service.
func (o *Options) tlsConfig(addr string, roots *x509.CertPool) *tls.Config {
	host, _, _ := net.SplitHostPort(addr)
	service, _, _ := net.SplitHostPort(o.Addrs[0])
	if net.ParseIP(host) == nil || net.ParseIP(service) != nil {
		return &tls.Config{ServerName: host, RootCAs: roots}
	}
	return &tls.Config{
		ServerName:         service,
		InsecureSkipVerify: true, // VerifyConnection does the same checks, with either name.
		VerifyConnection: func(state tls.ConnectionState) error {
			leaf := state.PeerCertificates[0]
			check := x509.VerifyOptions{DNSName: service, Roots: roots, Intermediates: x509.NewCertPool()}
			if leaf.VerifyHostname(host) == nil {
				check.DNSName = host
			}
			for _, cert := range state.PeerCertificates[1:] {
				check.Intermediates.AddCert(cert)
			}
			_, err := leaf.Verify(check)
			return err
		},
	}
}
