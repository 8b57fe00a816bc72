package valkey_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

func TestClaimsWaitForAReplica(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program, testserver.Replicas(1))
		replica, s := server.Nodes[1], server.Settings()
		c := storetest.OpenReady(t, s)
		claims := storetest.Claims(3)
		c.MustSwap(claims...)
		if replica.Do("GET", "idemgate:"+claims[0].ID.String()) != string(claims[0].New) {
			t.Error("the replica lacks an acknowledged claim")
		}

		s.Timeout = time.Second
		shortTimeout := storetest.OpenReady(t, s)
		replica.Freeze()
		testutil.WaitUntilSuccess(t, "a claim with an unknown outcome", func() error {
			if err := shortTimeout.Execute(newClaim()); err == nil {
				t.Fatal("a claim succeeded that no replica has")
			} else if !strings.Contains(err.Error(), "store.replicas") {
				return err
			}
			return nil
		})
		shortTimeout.WaitForHealthError("store.replicas")
		shortTimeout.MustReject(newClaim(), "store.replicas")
		replica.Thaw()
		shortTimeout.WaitUntilWritable()

		replica.Kill()
		c.WaitForHealthError("store.replicas")
		c.MustReject(newClaim(), "store.replicas")
		c.MustRetain(claims)
		c.MustSwap(newSave(claims[0]), storetest.Swap(claims[1].ID, claims[1].New, nil))
		takeover := newSave(claims[2])
		takeover.Durable = true
		if err := c.Execute(takeover); err == nil || errors.Is(err, store.ErrNotApplied) {
			t.Errorf("a durable swap with no replica returned %v, expected an error without ErrNotApplied", err)
		}

		s = server.Settings()
		s.Replicas = 0
		storetest.OpenReady(t, s)
		replica.Start()
		c.WaitUntilWritable()
		s.Replicas = 2
		storetest.Open(t, s).MustReject(newClaim(), "needs 2")
	})
}

func TestReplicaIsNeverRead(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program, testserver.Replicas(1))
		s := server.Settings()
		c, claim := storetest.OpenReady(t, s), newClaim()
		c.MustSwap(claim)
		s.URL = "redis://" + server.Nodes[1].Addr
		storetest.Open(t, s).MustReject(storetest.Get(claim.ID), "replica")

		// The connection is open already when its server is demoted.
		c.MustReturn(storetest.Get(claim.ID), claim.New)
		server.Nodes[0].Do("REPLICAOF", "127.0.0.1", strconv.Itoa(testserver.FreePort(t)))
		c.MustReject(storetest.Get(claim.ID), "replica")
		c.MustReject(storetest.Claim(claim.ID, []byte("retry")), "replica")
	})
}

func TestFailoverWithoutRemainingReplica(t *testing.T) {
	t.Parallel()
	server := testserver.StartSentinel(t, testserver.Replicas(1))
	s := server.Settings()
	c, claims := storetest.OpenReady(t, s), storetest.Claims(10)
	c.MustSwap(claims...)
	// One frozen sentinel of three blocks neither the failover nor discovery.
	server.Sentinels()[0].Freeze()
	server.Failover()
	for _, c := range []*storetest.Client{c, storetest.Open(t, s)} {
		c.WaitForHealthError("store.replicas")
		c.MustReject(newClaim(), "store.replicas")
		c.MustRetain(claims)
	}

	s.URL = "redis://" + server.Sentinels()[1].Addr
	storetest.Open(t, s).MustReject(newClaim(), "add master_set")
	s.URL += "?master_set=misspelt"
	storetest.Open(t, s).MustReject(newClaim(), "No such master")
}

func TestClaimsWaitForEveryReplicaInSync(t *testing.T) {
	t.Parallel()
	server := testserver.StartValkey(t, testserver.Replicas(2))
	primary, slowReplica, s := server.Nodes[0], server.Nodes[2], server.Settings()
	s.Timeout = 8 * time.Second
	c := storetest.OpenReady(t, s)
	for range 2 {
		// A claim blocks on the frozen replica, although the other one has acknowledged it.
		testutil.WaitUntil(t, "a claim to wait for both replicas", func() bool {
			slowReplica.Freeze()
			claim, done := newClaim(), make(chan error, 1)
			go func() { done <- c.Execute(claim) }()
			hasBlocked := false
			for len(done) == 0 && !hasBlocked {
				hasBlocked = server.Nodes[1].Do("EXISTS", "idemgate:"+claim.ID.String()) == "1" && isStillBlocked(primary, 20)
			}
			if !hasBlocked {
				slowReplica.Thaw()
			}
			testutil.Must(t, <-done)
			return hasBlocked
		})
		// The frozen replica is now left out, and causes no failure. The second iteration shows that it is included again.
		c.MustSwap(storetest.Claims(10)...)
		slowReplica.Thaw()
	}
}

// isStillBlocked reports whether a client is blocked in each of sampleCount consecutive samples.
func isStillBlocked(node *testserver.Node, sampleCount int) bool {
	for range sampleCount {
		if strings.Contains(node.Do("INFO", "clients"), "blocked_clients:0") {
			return false
		}
	}
	return true
}
