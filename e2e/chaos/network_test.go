package chaos

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// A link is one path to one of the store's nodes, through toxiproxy.
type link struct {
	t     *testing.T
	proxy *toxiproxy.Proxy
}

func newLink(t *testing.T, name, upstream string) *link {
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	l := &link{t, toxiproxy.NewProxy(server, name, testserver.FreeAddr(t), upstream)}
	testutil.Must(t, l.proxy.Start())
	t.Cleanup(l.proxy.Stop)
	return l
}

// partition closes every connection and rejects new ones.
func (l *link) partition() (restore func()) {
	l.proxy.Stop()
	return func() { testutil.Must(l.t, l.proxy.Start()) }
}

// addToxic adds a toxic to stream, which is "upstream" (towards the store) or "downstream".
func (l *link) addToxic(kind, stream, attributes string) (restore func()) {
	toxic, err := l.proxy.Toxics.AddToxicJson(strings.NewReader(
		fmt.Sprintf(`{"type":%q,"stream":%q,"attributes":{%s}}`, kind, stream, attributes)))
	testutil.Must(l.t, err)
	return func() { testutil.Must(l.t, l.proxy.Toxics.RemoveToxic(context.Background(), toxic.Name)) }
}
