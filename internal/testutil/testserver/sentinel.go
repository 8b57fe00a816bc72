package testserver

import (
	"errors"
	"fmt"
	"testing"
)

const masterSet = "idemgate"

// StartSentinel starts a primary with two replicas, monitored by three sentinels.
func StartSentinel(t testing.TB, options ...Option) *Store {
	t.Helper()
	s := newStore(t, append([]Option{Replicas(2)}, options...))
	s.engine = valkeyEngine{s}
	s.startReplicated()
	const count = 3
	for range count {
		addr := FreeAddr(t)
		s.sentinels = append(s.sentinels, &Node{Addr: addr, advertised: addr, store: s})
	}
	for i, n := range s.sentinels {
		s.configure(n, s.sentinelConfig(i), "--sentinel")
		n.Start()
		n.Do("SENTINEL", "DEBUG", "publish-period", "200", "info-period", "500", "ping-period", "200", "ask-period", "100")
	}
	s.engine = sentinelEngine{valkeyEngine{s}}
	s.WaitUntilConverged()
	s.URL = s.valkeyURL(s.sentinels, "master_set="+masterSet)
	return s
}

// sentinelConfig lists all peers, which saves the seconds that discovery would take.
func (s *Store) sentinelConfig(self int) []string {
	set := func(name string, value string) string {
		return fmt.Sprintf("sentinel %s %s %s", name, masterSet, value)
	}
	// Only the last can reach its quorum and lead a failover, so no vote is ever split.
	quorum := " 9"
	if self == len(s.sentinels)-1 {
		quorum = " 2"
	}
	lines := []string{
		set("monitor", "127.0.0.1 "+portOf(s.Nodes[0].advertised)+quorum),
		set("down-after-milliseconds", "1500"),
		set("failover-timeout", "4000"),
		fmt.Sprintf("sentinel myid %040d", self+1),
	}
	if s.secure {
		lines = append(lines, set("auth-pass", s.password))
	}
	for _, n := range s.Nodes[1:] {
		lines = append(lines, set("known-replica", "127.0.0.1 "+portOf(n.advertised)))
	}
	for i, n := range s.sentinels {
		if i != self {
			lines = append(lines, set("known-sentinel", fmt.Sprintf("127.0.0.1 %s %040d", portOf(n.Addr), i+1)))
		}
	}
	return lines
}

// Sentinels returns the sentinels, which are not among Nodes.
func (s *Store) Sentinels() []*Node { return s.sentinels }

type sentinelEngine struct{ valkeyEngine }

func (e sentinelEngine) promote() {}

func (e sentinelEngine) checkConverged() error {
	primaries := e.Primaries()
	if len(primaries) != 1 {
		return errors.New("there is not exactly one primary")
	}
	for _, n := range e.sentinels {
		if !n.isResponsive() {
			continue
		}
		if err := e.checkReply(n, "SENTINEL GET-MASTER-ADDR-BY-NAME "+masterSet, portOf(primaries[0].advertised), 1); err != nil {
			return err
		}
	}
	return e.valkeyEngine.checkConverged()
}
