package settings

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"

	"github.com/idemgate/idemgate/internal/strict"
)

// Relay says where the filter sends first attempts itself.
type Relay struct {
	// Network and Address are the arguments of net.Dial.
	Network, Address string
	// Cluster is the Envoy cluster of the service at Address. It is empty if Address is a relay listener.
	Cluster string
	// HTTP2 selects cleartext HTTP/2 for all requests, and not only for gRPC.
	HTTP2 bool
}

var relayFields = []string{"listener", "service", "cluster", "protocol"}

const relayForms = `{listener: "unix:///run/idemgate/relay.sock"} for a private Envoy listener with the same routes as the public one, ` +
	`or {service: "http://127.0.0.1:8080", cluster: NAME} for the service behind a route that only forwards`

func readRelay(value strict.Value) Relay {
	if !value.IsMapping() {
		// Templates write an unset value as an empty string.
		if value.IsList() || value.RawText() != "" {
			value.Errorf("write %s", relayForms)
		}
		return Relay{}
	}
	fields := value.Object(relayFields...)
	listener, service, cluster := fields.Get("listener"), fields.Get("service"), fields.Get("cluster")
	var relay Relay
	switch {
	case listener.Present() && !service.Present() && !cluster.Present():
		relay = readRelayAddress(listener)
	case service.Present() && cluster.RawText() != "" && !listener.Present():
		relay = readRelayAddress(service)
		relay.Cluster, _ = cluster.Text()
	default:
		value.Errorf("write either %s", relayForms)
	}
	relay.HTTP2 = fields.Get("protocol").Choice("http1", "http2") == "http2"
	return relay
}

func readRelayAddress(value strict.Value) Relay {
	text, ok := value.Text()
	relay, err := parseRelayURL(text)
	if ok && err != nil {
		value.Errorf("%v; write http://HOST:PORT or unix:///PATH", err)
	}
	return relay
}

// parseRelayURL never quotes text, which could hold a password.
func parseRelayURL(text string) (Relay, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil:
		return Relay{}, errors.New("the address is not a URL")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return Relay{}, errors.New("the address has a user, a query or a fragment")
	case u.Scheme == "unix" && (u.Host != "" || len(u.Path) < 2):
		return Relay{}, errors.New("the socket's path is not absolute")
	case u.Scheme == "unix":
		return Relay{Network: "unix", Address: u.Path}, nil
	case u.Scheme != "http":
		return Relay{}, errors.New("the scheme is neither http nor unix")
	case u.Hostname() == "":
		return Relay{}, errors.New("the address has no host")
	case u.Path != "" && u.Path != "/":
		return Relay{}, errors.New("the address has a path, but relayed requests keep their own")
	}
	port := cmp.Or(u.Port(), "80")
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return Relay{}, errors.New("the port is not between 1 and 65535")
	}
	return Relay{Network: "tcp", Address: net.JoinHostPort(u.Hostname(), port)}, nil
}
