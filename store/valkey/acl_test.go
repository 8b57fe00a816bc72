package valkey_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

// readDocumentedRules returns the ACL rules that docs/stores.md gives for user, after its password.
func readDocumentedRules(t *testing.T, user string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testutil.Root(), "docs", "stores.md"))
	testutil.Must(t, err)
	match := regexp.MustCompile(`(?m)^user ` + user + ` on >PASSWORD (.+)$`).FindSubmatch(page)
	if match == nil {
		t.Fatalf("docs/stores.md has no ACL line for the user %s", user)
	}
	return string(match[1])
}

func createUser(t *testing.T, nodes []*testserver.Node, user string) {
	t.Helper()
	for _, n := range nodes {
		n.Do(append([]string{"ACL", "SETUSER", user, "on", "nopass"}, strings.Fields(readDocumentedRules(t, user))...)...)
	}
}

func TestDocumentedACLWithSentinel(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartSentinel(t, program)
		server.DisableFailover()
		createUser(t, server.Nodes, "idemgate")
		createUser(t, server.Sentinels(), "idemgate-discovery")
		s := server.Settings()
		s.URL = strings.NewReplacer("://", "://idemgate@", "?", "/2?sentinel_user=idemgate-discovery&").Replace(s.URL)
		c, claims := storetest.OpenReady(t, s), storetest.Claims(3)
		c.MustSwap(claims...)
		c.MustRetain(claims)
		c.MustSwap(newSave(claims[0]), storetest.Swap(claims[1].ID, claims[1].New, nil))
		for _, n := range append(server.Sentinels(), server.Nodes...) {
			if denials := n.Do("ACL", "LOG"); denials != "[]" {
				t.Errorf("%s denied commands: %s", n.Addr, denials)
			}
		}
	})
}
