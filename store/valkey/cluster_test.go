package valkey_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
	"github.com/idemgate/idemgate/store/valkey"
)

func keyOf(op *store.Op) string { return "idemgate:" + op.ID.String() }

// The test Cluster's first node has the first third of the slots.
func isOnFirstShard(op *store.Op) bool { return valkey.ComputeSlot(&op.ID) < 16384/3 }

func isOnOtherShard(op *store.Op) bool { return !isOnFirstShard(op) }

func generateClaims(count int, matches func(*store.Op) bool) []*store.Op {
	var ops []*store.Op
	for len(ops) < count {
		if op := newClaim(); matches(op) {
			ops = append(ops, op)
		}
	}
	return ops
}

func TestCluster(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartCluster(t, program)
		server.DisableFailover()
		createUser(t, server.Nodes, "idemgate")
		s := server.Settings()
		s.URL, s.Timeout = "redis://idemgate@"+server.Nodes[1].Addr, time.Minute
		c := storetest.OpenReady(t, s)
		for _, op := range storetest.Claims(20) {
			if actual, expected := strconv.Itoa(valkey.ComputeSlot(&op.ID)), server.Nodes[0].Do("CLUSTER", "KEYSLOT", keyOf(op)); actual != expected {
				t.Fatalf("slot = %s, expected %s", actual, expected)
			}
		}
		t.Run("a frozen shard blocks no other", func(t *testing.T) { testFrozenShard(t, server, c) })
		t.Run("a slot moves", func(t *testing.T) { testSlotMigration(t, server, storetest.OpenReady(t, s)) })
	})
}

func TestReplicaThatFailedBeforeOpenIsCounted(t *testing.T) {
	t.Parallel()
	server := testserver.StartCluster(t, testserver.Replicas(1))
	replica := server.Nodes[3] // of the first shard
	id := replica.Do("CLUSTER", "MYID")
	replica.Kill()
	testutil.WaitUntilSuccess(t, "the Cluster to mark the replica as failed", func() error {
		for _, n := range server.Nodes {
			if n != replica && strings.Contains(n.Do("CLUSTER", "SLOTS"), id) {
				return fmt.Errorf("%s lists it", n.Addr)
			}
		}
		return nil
	})
	s := server.Settings()
	s.Timeout = time.Minute
	storetest.Open(t, s).MustReject(generateClaims(1, isOnFirstShard)[0], "store.replicas")
}

func testFrozenShard(t *testing.T, server *testserver.Store, c *storetest.Client) {
	server.Nodes[0].Freeze()
	blocked := make(chan error, 1)
	go func() { blocked <- c.Execute(generateClaims(50, isOnFirstShard)...) }()
	for range 10 {
		if err := c.Execute(generateClaims(50, isOnOtherShard)...); err != nil {
			t.Error(err)
		}
	}
	if len(blocked) > 0 {
		t.Error("the other shards' ops outlasted the frozen one's")
	}
	server.Nodes[0].Thaw()
	if err := <-blocked; err != nil {
		t.Error(err)
	}
}

func testSlotMigration(t *testing.T, server *testserver.Store, c *storetest.Client) {
	from, to := server.Nodes[0], server.Nodes[1]
	const slot = 7
	ops := generateClaims(3, func(op *store.Op) bool { return valkey.ComputeSlot(&op.ID) == slot })
	moved, unmoved, created := ops[0], ops[1], ops[2]
	c.MustSwap(moved, unmoved)
	setSlot := func(on *testserver.Node, state string, other *testserver.Node) {
		on.Do("CLUSTER", "SETSLOT", strconv.Itoa(slot), state, other.Do("CLUSTER", "MYID"))
	}
	host, port, _ := strings.Cut(to.Addr, ":")
	scan := func() error { return c.Scan(t.Context(), func(store.ID, []byte, time.Duration) error { return nil }) }

	setSlot(to, "IMPORTING", from)
	setSlot(from, "MIGRATING", to)
	from.Do("MIGRATE", host, port, keyOf(moved), "0", "30000")
	c.MustSwap(created)
	c.MustRetain(ops)
	for i, op := range ops {
		ops[i] = newSave(op)
	}
	c.MustSwap(ops...)
	if err := scan(); err == nil || !strings.Contains(err.Error(), "run it again") {
		t.Errorf("a scan among moving slots returned %v", err)
	}

	for name := range strings.FieldsSeq(strings.Trim(from.Do("CLUSTER", "GETKEYSINSLOT", strconv.Itoa(slot), "100"), "[]")) {
		from.Do("MIGRATE", host, port, name, "0", "30000")
	}
	setSlot(to, "NODE", to)
	setSlot(from, "NODE", to)
	c.MustRetain(ops)
	if err := scan(); err != nil {
		t.Error(err)
	}
}
