package policy

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/idemgate/idemgate/internal/strict"
)

const (
	maxHostSize = 253
	maxHosts    = 100
	// allHosts, as the only item of hosts, matches every host and makes all hosts aliases.
	allHosts = "*"
)

var hostSyntax = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

func (d *document) readHosts(value strict.Value) {
	items := value.Items()
	if len(items) > maxHosts {
		value.Errorf(`more than %d hosts; write hosts: ["*"] to make all hosts aliases`, maxHosts)
		return
	}
	d.hostsAreAliases = len(items) > 0
	for _, item := range items {
		text, ok := item.Text()
		if !ok {
			continue
		}
		host := strings.TrimSuffix(strings.ToLower(text), ".")
		switch {
		case text == allHosts && len(items) == 1:
		case text == allHosts:
			item.Errorf(`"*" matches every host, so it must be the only item`)
		case strings.Contains(host, "*"):
			item.Errorf(`wildcards are not supported within a host name; list each host, or write hosts: ["*"] to make all hosts aliases`)
		case !isValidHost(host):
			item.Errorf("expected a host name or address with no scheme, port or path, such as api.example.com, found %s", strict.Quote(text))
		case !slices.Contains(d.hosts, host):
			d.hosts = append(d.hosts, host)
		}
	}
}

func isValidHost(host string) bool {
	if len(host) > 2 && host[0] == '[' && host[len(host)-1] == ']' {
		address, err := netip.ParseAddr(host[1 : len(host)-1])
		return err == nil && address.Is6() && address.Zone() == ""
	}
	return len(host) <= maxHostSize && hostSyntax.MatchString(host)
}

// CleanHost returns an authority's host in lower case, without a port or a trailing dot.
// The result may share memory with authority.
func CleanHost(authority string) string {
	return strings.ToLower(trimHost(authority))
}

func trimHost(authority string) string {
	if colon := strings.LastIndexByte(authority, ':'); colon > strings.LastIndexByte(authority, ']') {
		authority = authority[:colon]
	}
	return strings.TrimSuffix(authority, ".")
}
