package testserver

import (
	"errors"
	"strconv"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
)

const shardCount, slotCount = 3, 16384

// StartCluster starts three shards, with the replicas that options request.
func StartCluster(t testing.TB, options ...Option) *Store {
	t.Helper()
	s := newStore(t, options)
	e := clusterEngine{valkeyEngine{s}}
	s.engine = e
	busPorts := map[*Node]string{}
	for range shardCount * (1 + s.replicas) {
		s.addValkey(func(n *Node) []string {
			busPorts[n] = strconv.Itoa(FreePort(t))
			announce := "cluster-announce-port "
			if s.secure {
				announce = "cluster-announce-tls-port "
			}
			return []string{
				"cluster-enabled yes", "cluster-port " + busPorts[n], "cluster-node-timeout 2000",
				"cluster-announce-ip 127.0.0.1", "cluster-announce-bus-port " + busPorts[n], announce + portOf(n.advertised),
				"cluster-require-full-coverage no", "cluster-replica-validity-factor 0", "cluster-allow-replica-migration no",
			}
		})
	}
	s.forEachNode((*Node).launch)
	s.forEachNode((*Node).Start)
	for i, n := range s.Nodes {
		n.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		if i < shardCount {
			n.Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*slotCount/shardCount), strconv.Itoa((i+1)*slotCount/shardCount-1))
		}
		for _, peer := range s.Nodes[:i] {
			n.Do("CLUSTER", "MEET", "127.0.0.1", portOf(peer.advertised), busPorts[peer])
		}
	}
	for i, n := range s.Nodes[shardCount:] {
		primary := s.Nodes[i%shardCount].Do("CLUSTER", "MYID")
		testutil.WaitUntilSuccess(t, "a replica to discover its primary", func() error {
			_, err := e.execute(n, "CLUSTER", "REPLICATE", primary)
			return err
		})
	}
	s.WaitUntilConverged()
	s.URL = s.valkeyURL(s.Nodes[:shardCount])
	return s
}

type clusterEngine struct{ valkeyEngine }

func (e clusterEngine) promote() {}

func (e clusterEngine) checkConverged() error {
	if len(e.Primaries()) != shardCount {
		return errors.New("there is not one primary for each shard")
	}
	up := e.listRunning()
	for _, n := range up {
		if err := errors.Join(
			e.checkReply(n, "CLUSTER INFO", "cluster_state:ok", 1),
			e.checkReply(n, "CLUSTER INFO", "cluster_slots_ok:"+strconv.Itoa(slotCount), 1),
		); err != nil {
			return err
		}
		// A replica can be elected only if all nodes know its role.
		if len(up) == len(e.Nodes) {
			if err := e.checkReply(n, "CLUSTER NODES", "slave", len(up)-shardCount); err != nil {
				return err
			}
		}
	}
	return e.valkeyEngine.checkConverged()
}
