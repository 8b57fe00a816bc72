package valkey_test

import (
	"testing"

	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

func TestVolatileServerIsRejected(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program, testserver.Volatile(), testserver.Config(`rename-command CONFIG ""`))
		s := server.Settings()
		allowed, claim := storetest.OpenReady(t, s), newClaim()
		allowed.MustSwap(claim)

		s.AllowVolatile = false
		c := storetest.Open(t, s)
		c.MustReject(newClaim(), "neither an append-only file nor a replica")
		c.WaitForHealthError("store.allowVolatile")
		c.MustReturn(storetest.Claim(claim.ID, []byte("retry")), claim.New)

		// After SIGKILL the record is gone, and only allowVolatile lets its key be claimed again.
		server.Kill()
		server.Start()
		allowed.WaitUntilWritable()
		c.WaitForHealthError("store.allowVolatile")
		c.MustReject(storetest.Claim(claim.ID, []byte("retry")), "store.allowVolatile")
		allowed.MustSwap(storetest.Claim(claim.ID, []byte("retry")))
	})
}

func TestPersistenceChangesAreDetected(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program, testserver.Config("appendfsync always"))
		server.Nodes[0].Do("ACL", "SETUSER", "default", "+config|get")
		c := storetest.OpenReady(t, server.Settings())
		for _, setting := range []struct{ name, unsafe, safe string }{
			{"appendfsync", "everysec", "always"}, {"no-appendfsync-on-rewrite", "yes", "no"}, {"appendonly", "no", "yes"},
		} {
			server.Nodes[0].Do("CONFIG", "SET", setting.name, setting.unsafe)
			c.WaitForHealthError("set " + setting.name + " " + setting.safe)
			c.MustReject(newClaim(), "store.allowVolatile")
			server.Nodes[0].Do("CONFIG", "SET", setting.name, setting.safe)
			c.WaitUntilWritable()
		}
	})
}

func TestReplicaSubstitutesForAppendOnlyFile(t *testing.T) {
	t.Parallel()
	server := testserver.StartSentinel(t, testserver.Volatile())
	s := server.Settings()
	s.AllowVolatile = false
	c, claims := storetest.OpenReady(t, s), storetest.Claims(50)
	c.MustSwap(claims...)
	server.Failover()
	c.WaitUntilWritable()
	c.MustRetain(claims)
}

func TestVolatileServerIsRejectedAfterLosingItsReplica(t *testing.T) {
	t.Parallel()
	server := testserver.StartValkey(t, testserver.Volatile(), testserver.Replicas(1))
	s := server.Settings()
	s.AllowVolatile, s.Replicas = false, 0
	c := storetest.OpenReady(t, s)
	server.Nodes[1].Kill()
	c.WaitForHealthError("store.allowVolatile")
}

func TestVolatileShardIsRejected(t *testing.T) {
	t.Parallel()
	server := testserver.StartCluster(t)
	server.DisableFailover()
	c := storetest.OpenReady(t, server.Settings())
	server.Nodes[0].Do("CONFIG", "SET", "appendonly", "no")
	c.WaitForHealthError("store.allowVolatile")
	c.MustReject(generateClaims(1, isOnFirstShard)[0], "store.allowVolatile")
	c.MustSwap(generateClaims(10, isOnOtherShard)...)
}

func TestReplicatedServerWithoutWaitIsUnhealthy(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		s := testserver.StartValkey(t, program, testserver.Replicas(1), testserver.Config(`rename-command WAIT ""`)).Settings()
		c := storetest.Open(t, s)
		c.WaitForHealthError("set store.replicas: 0")
		c.MustReject(newClaim(), "rejects WAIT")
		s.Replicas = 0
		storetest.OpenReady(t, s)
	})
}
