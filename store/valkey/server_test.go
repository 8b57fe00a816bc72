package valkey_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

func newClaim() *store.Op { return storetest.Claims(1)[0] }

func newSave(claim *store.Op) *store.Op {
	return storetest.Swap(claim.ID, claim.New, storetest.RandomBytes(500))
}

func TestEviction(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program, testserver.Config(
			"maxmemory 1gb", "maxmemory-policy volatile-lru", `rename-command CONFIG HIDDEN`))
		c := storetest.Open(t, server.Settings())
		c.MustReject(newClaim(), "volatile-lru")
		c.WaitForHealthError("store.allowEviction")
		allowed := server.Settings()
		allowed.AllowEviction = true
		storetest.OpenReady(t, allowed)

		// Without a limit, no policy evicts.
		server.Nodes[0].Do("HIDDEN", "SET", "maxmemory", "0")
		c.WaitUntilWritable()
		claims := storetest.Claims(2)
		c.MustSwap(claims...)

		server.Nodes[0].Do("HIDDEN", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lfu")
		c.WaitForHealthError("allkeys-lfu")
		c.MustReject(newClaim(), "allkeys-lfu")
		c.MustRetain(claims)
		c.MustSwap(newSave(claims[0]))
	})
}

func TestFullServerKeepsExistingKeys(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program)
		c := storetest.OpenReady(t, server.Settings())
		claims := storetest.Claims(100)
		c.MustSwap(claims...)
		server.Nodes[0].Do("CONFIG", "SET", "maxmemory", "1")
		rejected := storetest.Claims(100)
		_ = c.Execute(rejected...) // Each result is checked below.
		for _, op := range rejected {
			if !errors.Is(op.Err, store.ErrFull) || !errors.Is(op.Err, store.ErrNotApplied) {
				t.Fatalf("error = %v, expected ErrFull and ErrNotApplied", op.Err)
			}
		}
		c.MustRetain(claims)
		// Far past maxmemory, a record can change its state or be deleted, but cannot grow.
		c.MustReject(newSave(claims[0]), store.ErrNoCapacity.Error())
		c.MustSwap(storetest.Swap(claims[0].ID, claims[0].New, storetest.RandomBytes(len(claims[0].New)+2)), storetest.Swap(claims[1].ID, claims[1].New, nil))
		if count := strings.Count(c.Log(), "the store is full"); count != 1 {
			t.Errorf("the log says %d times that the store is full", count)
		}
	})
}

func TestScriptIsResentAfterFlush(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program)
		c := storetest.OpenReady(t, server.Settings())
		for _, claim := range storetest.Claims(2) {
			c.MustSwap(claim)
			server.Nodes[0].Do("SCRIPT", "FLUSH")
			c.MustSwap(storetest.Swap(claim.ID, claim.New, nil))
		}
	})
}

func TestClosedIdleConnectionFailsNoOperation(t *testing.T) {
	t.Parallel()
	server := testserver.StartValkey(t, testserver.Secure())
	c := storetest.OpenReady(t, server.Settings())
	for range 3 {
		// MAXAGE spares the connections that are still being dialed, which are not idle.
		testutil.WaitUntil(t, "the server to close a connection", func() bool {
			return server.Nodes[0].Do("CLIENT", "KILL", "TYPE", "normal", "MAXAGE", "1") != "0"
		})
		c.MustSwap(newClaim())
	}
}

func TestForeignKeys(t *testing.T) {
	t.Parallel()
	server := testserver.StartValkey(t)
	node, s := server.Nodes[0], server.Settings()
	c := storetest.OpenReady(t, s)
	list, persistent := storetest.NewID(), storetest.NewID()
	node.Do("LPUSH", "idemgate:"+list.String(), "x")
	node.Do("SET", "idemgate:"+persistent.String(), "x")
	node.Do("SET", "idemgate:other", "x")
	c.MustReject(storetest.Claim(list, []byte("value")), "WRONGTYPE")
	read := storetest.Get(persistent)
	if c.MustReturn(read, []byte("x")); read.Remaining < 365*24*time.Hour {
		t.Errorf("a key with no expiry has %v remaining", read.Remaining)
	}
	visits := 0
	err := c.Scan(t.Context(), func(store.ID, []byte, time.Duration) error { visits++; return nil })
	if expected := strings.Count(node.Do("KEYS", "*"), "idemgate:") - 2; err != nil || visits != expected {
		t.Errorf("the scan returned %v after %d visits, expected %d", err, visits, expected)
	}

	s.URL += "/3"
	storetest.Open(t, s).MustReturn(storetest.Get(persistent), nil)
}

func TestLogin(t *testing.T) {
	t.Parallel()
	const right, wrong = "right password", "wrong-password"
	server := testserver.StartValkey(t, testserver.Secure(), testserver.Config(fmt.Sprintf("user edge on %q %s", ">"+right, readDocumentedRules(t, "idemgate"))))
	s := server.Settings()
	s.URL = strings.Replace(s.URL, "://", "://edge@", 1)
	s.PasswordFile = filepath.Join(t.TempDir(), "password")
	write := func(text string) {
		if err := os.WriteFile(s.PasswordFile, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	write(wrong)
	c := storetest.Open(t, s)
	c.MustReject(newClaim(), "WRONGPASS")
	write("\uFEFF" + right + "\r\n")
	c.WaitUntilWritable()
	if strings.Contains(c.Log(), wrong) || strings.Count(c.Log(), "WRONGPASS") != 1 {
		t.Error("the log should contain the error once, and not the password")
	}
	storetest.TestContract(t, s)

	s.CAFile = testserver.NewAuthority(t).CAFile
	storetest.Open(t, s).MustReject(newClaim(), "certificate")
}

func TestPasswordFromTheEnvironment(t *testing.T) {
	s := testserver.StartRedis(t, testserver.Secure()).Settings()
	password, err := os.ReadFile(s.PasswordFile)
	if err != nil {
		t.Fatal(err)
	}
	s.PasswordFile = ""
	storetest.Open(t, s).MustReject(newClaim(), "NOAUTH")
	t.Setenv("IDEMGATE_STORE_PASSWORD", string(password))
	storetest.OpenReady(t, s)
}
