package testserver

import (
	"crypto/rand"
	"crypto/tls"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
)

// Option changes how a store is set up.
type Option func(*serverOptions)

type serverOptions struct {
	redis, secure, volatile bool
	replicas                int
	config                  []string
	proxy                   func(string) string
}

// OnRedis runs Redis 7.0 instead of Valkey.
func OnRedis() Option { return func(s *serverOptions) { s.redis = true } }

// Secure requires TLS and a password.
func Secure() Option { return func(s *serverOptions) { s.secure = true } }

// Volatile turns persistence off.
func Volatile() Option { return func(s *serverOptions) { s.volatile = true } }

// Replicas gives each primary n replicas.
func Replicas(n int) Option { return func(s *serverOptions) { s.replicas = n } }

// Config adds lines to each data node's configuration file.
func Config(lines ...string) Option {
	return func(s *serverOptions) { s.config = append(s.config, lines...) }
}

// WithProxy puts a proxy in front of each data node: proxy gets the node's address and returns its own,
// on 127.0.0.1. The URL and the addresses that nodes advertise are then the proxies'.
func WithProxy(proxy func(addr string) string) Option {
	return func(s *serverOptions) { s.proxy = proxy }
}

// Store is a running store of any kind.
type Store struct {
	URL, PasswordFile, CAFile string
	// Nodes are the servers that hold data.
	Nodes []*Node

	serverOptions
	t         testing.TB
	engine    engine
	sentinels []*Node
	password  string
	cert      Certificate
	tls       *tls.Config
}

// engine implements the operations that differ between server types.
type engine interface {
	execute(n *Node, args ...string) (string, error)
	ping(n *Node) error
	isPrimary(n *Node) bool
	// checkConverged returns nil if the running nodes agree on their roles and are in sync.
	checkConverged() error
	// promote replaces a dead primary, unless the servers do so themselves.
	promote()
	scanValues(n *Node, visit func(key, value []byte))
}

func newStore(t testing.TB, options []Option) *Store {
	t.Helper()
	s := &Store{t: t, serverOptions: serverOptions{proxy: func(addr string) string { return addr }}}
	for _, option := range options {
		option(&s.serverOptions)
	}
	if s.secure {
		authority := NewAuthority(t)
		s.CAFile, s.cert = authority.CAFile, authority.Issue(t, "127.0.0.1", "localhost")
		s.tls = &tls.Config{RootCAs: authority.Pool, ServerName: "127.0.0.1"}
		s.password = rand.Text()
		s.PasswordFile = writeFile(t, t.TempDir(), "password", s.password+"\n")
	}
	return s
}

// Settings returns settings that reach the store, with a timeout suitable for a loaded machine.
func (s *Store) Settings() settings.Store {
	return settings.Store{URL: s.URL, PasswordFile: s.PasswordFile, CAFile: s.CAFile, Timeout: 5 * time.Second, Replicas: -1, AllowVolatile: s.volatile}
}

func (s *Store) forEachNode(do func(*Node)) {
	for _, n := range s.Nodes {
		do(n)
	}
}

// Kill sends SIGKILL to every node.
func (s *Store) Kill() { s.forEachNode((*Node).Kill) }

// Stop shuts every node down cleanly.
func (s *Store) Stop() { s.forEachNode((*Node).Stop) }

// Freeze suspends every node.
func (s *Store) Freeze() { s.forEachNode((*Node).Freeze) }

// Thaw undoes Freeze.
func (s *Store) Thaw() { s.forEachNode((*Node).Thaw) }

// Start starts the nodes that are down, and waits until the store is usable.
func (s *Store) Start() {
	s.t.Helper()
	s.forEachNode((*Node).launch)
	s.forEachNode((*Node).Start)
	s.WaitUntilConverged()
}

// WaitUntilConverged waits until the running nodes agree on their roles and all replicas are in sync.
func (s *Store) WaitUntilConverged() {
	s.t.Helper()
	testutil.WaitUntilSuccess(s.t, "the store's nodes to converge", s.engine.checkConverged)
}

// Primaries returns the running nodes that accept writes.
func (s *Store) Primaries() []*Node {
	return slices.DeleteFunc(s.listRunning(), func(n *Node) bool { return !s.engine.isPrimary(n) })
}

func (s *Store) listRunning() []*Node {
	return slices.DeleteFunc(slices.Clone(s.Nodes), func(n *Node) bool { return !n.isResponsive() })
}

// Pids returns the id of every process of the store.
func (s *Store) Pids() []int {
	var pids []int
	for _, n := range slices.Concat(s.Nodes, s.sentinels) {
		pids = append(pids, n.process.listPids()...)
	}
	return pids
}

// Failover kills a primary, and returns it once a replica is promoted.
func (s *Store) Failover() *Node {
	s.t.Helper()
	if s.replicas == 0 {
		s.t.Fatal("a failover needs a replica")
	}
	s.WaitUntilConverged()
	before := s.Primaries()
	before[0].Kill()
	s.engine.promote()
	testutil.WaitUntilSuccess(s.t, "a replica to be promoted", func() error {
		if len(s.Primaries()) < len(before) {
			return errors.New("no replica is promoted")
		}
		return s.engine.checkConverged()
	})
	return before[0]
}

// DisableFailover raises the failure detection timeouts, so that a loaded machine triggers no failover. Failover no longer works afterwards.
func (s *Store) DisableFailover() {
	s.t.Helper()
	for _, n := range s.sentinels {
		n.Do("SENTINEL", "SET", masterSet, "down-after-milliseconds", "600000")
	}
	if _, ok := s.engine.(clusterEngine); ok {
		s.forEachNode(func(n *Node) { n.Do("CONFIG", "SET", "cluster-node-timeout", "600000") })
	}
	s.WaitUntilConverged()
}

// Dump returns every key and value that the primaries hold.
func (s *Store) Dump() []byte {
	s.t.Helper()
	var dump []byte
	for _, n := range s.Primaries() {
		s.engine.scanValues(n, func(key, value []byte) { dump = append(append(dump, key...), value...) })
	}
	return dump
}

// Count returns how many live values the primaries hold.
func (s *Store) Count() int {
	s.t.Helper()
	count := 0
	for _, n := range s.Primaries() {
		s.engine.scanValues(n, func(_, value []byte) {
			if len(value) > 0 {
				count++
			}
		})
	}
	return count
}

// Node is one server.
type Node struct {
	// Addr is the server's own address, behind any proxy.
	Addr string

	store      *Store
	advertised string
	command    func() *exec.Cmd
	stopSignal os.Signal
	// quitSignal, if set, stops the node during test cleanup, because SIGKILL would leak shared memory.
	quitSignal os.Signal
	process    *Process
	frozen     bool
}

func (n *Node) isResponsive() bool { return n.process != nil && n.process.isRunning() && !n.frozen }

func (n *Node) launch() {
	if n.process == nil || !n.process.isRunning() {
		n.process, n.frozen = Run(n.store.t, n.command()), false
		if process := n.process; n.quitSignal != nil {
			n.store.t.Cleanup(func() { process.stopWith(n.quitSignal) })
		}
	}
}

// Start starts the node on its port and data, if it is down, and waits until it responds.
func (n *Node) Start() {
	n.store.t.Helper()
	n.launch()
	n.process.WaitUntilReady(n.Addr+" to reply", func() error { return n.store.engine.ping(n) })
}

// Kill sends SIGKILL to the node.
func (n *Node) Kill() { n.process.Kill() }

// Stop shuts the node down cleanly.
func (n *Node) Stop() { n.process.stopWith(n.stopSignal) }

// Freeze suspends the node.
func (n *Node) Freeze() {
	n.process.Freeze()
	n.frozen = true
}

// Thaw undoes Freeze.
func (n *Node) Thaw() {
	n.process.Thaw()
	n.frozen = false
}

// Pid returns the id of the node's main process.
func (n *Node) Pid() int { return n.process.Pid() }

// Do runs one command, or on PostgreSQL one SQL string, and returns the reply as text.
func (n *Node) Do(args ...string) string {
	n.store.t.Helper()
	reply, err := n.store.engine.execute(n, args...)
	if err != nil {
		n.store.t.Fatalf("%s on %s: %v", args[0], n.Addr, err)
	}
	return reply
}
