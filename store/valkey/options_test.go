package valkey

import (
	"crypto/tls"
	"net"
	"net/url"
	"reflect"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func parseOptions(text string) (Options, error) {
	u, err := url.Parse(text)
	if err != nil {
		return Options{}, err
	}
	return ParseURL(u, func(string) func() (string, error) { return nil })
}

var urls = map[string]Options{
	"redis://cache":                    {Addrs: []string{"cache:6379"}},
	"rediss://edge@[::1]:7000/2":       {Addrs: []string{"[::1]:7000"}, TLS: true, Database: 2, Login: Login{User: "edge"}},
	"valkeys://a/?addr=b:1&addr=[::2]": {Addrs: []string{"a:6379", "b:1", "[::2]:6379"}, TLS: true},
	"redis://a?addr=b&master_set=my%20set&sentinel_user=watcher": {
		Addrs: []string{"a:26379", "b:26379"}, MasterSet: "my set", SentinelLogin: Login{User: "watcher"},
	},
}

func TestParseURL(t *testing.T) {
	for text, expected := range urls {
		if actual, err := parseOptions(text); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s returned %+v, %v", text, actual, err)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for text := range urls {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		options, err := parseOptions(text)
		if err != nil {
			return
		}
		for _, addr := range options.Addrs {
			if host, _, err := net.SplitHostPort(addr); err != nil || host == "" {
				t.Errorf("%q returned the address %q", text, addr)
			}
		}
	})
}

func TestNodeCertificateVerification(t *testing.T) {
	trusted, other := testserver.NewAuthority(t), testserver.NewAuthority(t)
	options := Options{Addrs: []string{"store.example:6379"}}
	for _, test := range []struct {
		node, name string
		issuer     *testserver.Authority
		accepted   bool
	}{
		{"10.0.0.1:1", "10.0.0.1", trusted, true},
		{"10.0.0.1:1", "store.example", trusted, true},
		{"10.0.0.1:1", "10.0.0.2", trusted, false},
		{"10.0.0.1:1", "10.0.0.1", other, false},
		{"10.0.0.1:1", "store.example", other, false},
		{"node.example:1", "node.example", trusted, true},
		{"node.example:1", "other.example", trusted, false},
	} {
		listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{test.issuer.Issue(t, test.name).TLS}})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = conn.(*tls.Conn).Handshake() // Only the client's result is checked.
				conn.Close()
			}
		}()
		conn, err := tls.Dial("tcp", listener.Addr().String(), options.tlsConfig(test.node, trusted.Pool))
		if (err == nil) != test.accepted {
			t.Errorf("%s with a certificate for %s returned %v", test.node, test.name, err)
		}
		if err == nil {
			conn.Close()
		}
		listener.Close()
	}
}
