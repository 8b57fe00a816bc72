package testserver

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/valkey-io/valkey-go"

	"github.com/idemgate/idemgate/internal/testutil"
)

// StartValkey starts one Valkey primary, and the replicas that options request.
func StartValkey(t testing.TB, options ...Option) *Store {
	t.Helper()
	s := newStore(t, options)
	s.engine = valkeyEngine{s}
	s.startReplicated()
	s.URL = s.valkeyURL(s.Nodes[:1])
	return s
}

// StartRedis is StartValkey with Redis 7.0.
func StartRedis(t testing.TB, options ...Option) *Store {
	t.Helper()
	return StartValkey(t, append([]Option{OnRedis()}, options...)...)
}

func (s *Store) startReplicated() {
	s.t.Helper()
	primary := s.addValkey(func(*Node) []string { return nil })
	for range s.replicas {
		s.addValkey(func(*Node) []string { return []string{"replicaof 127.0.0.1 " + portOf(primary.advertised)} })
	}
	primary.Start()
	s.Start()
}

func (s *Store) addValkey(config func(*Node) []string) *Node {
	n := &Node{Addr: FreeAddr(s.t), store: s}
	n.advertised = s.proxy(n.Addr)
	lines := []string{`save ""`, "repl-diskless-sync-delay 0", "replica-announce-port " + portOf(n.advertised), "shutdown-timeout 0"}
	if !s.volatile {
		// Writes reach the kernel before their reply, so they survive SIGKILL without an fsync, which can take seconds
		// on a busy disk. Denying CONFIG GET, as managed servers do, makes the backend accept that.
		credential := "nopass"
		if s.secure {
			credential = ">" + s.password
		}
		lines = append(lines, "appendonly yes", "appendfsync no", "user default on "+credential+" ~* &* +@all -config|get")
	}
	if s.secure {
		lines = append(lines, "masterauth "+s.password)
	}
	s.configure(n, append(append(lines, config(n)...), s.config...))
	s.Nodes = append(s.Nodes, n)
	return n
}

// configure writes the node's configuration file, which the server rewrites when its role changes.
func (s *Store) configure(n *Node, lines []string, args ...string) {
	dir := s.t.TempDir()
	common := []string{"bind 127.0.0.1", "port " + portOf(n.Addr), fmt.Sprintf("dir %q", dir)}
	if s.secure {
		common = append(common, "port 0", "tls-port "+portOf(n.Addr), "requirepass "+s.password,
			"tls-auth-clients no", "tls-replication yes", "tls-cluster yes",
			fmt.Sprintf("tls-cert-file %q\ntls-key-file %q\ntls-ca-cert-file %q", s.cert.CertFile, s.cert.KeyFile, s.CAFile))
	}
	file := writeFile(s.t, dir, "server.conf", strings.Join(append(common, lines...), "\n")+"\n")
	program := "valkey-server"
	if s.redis {
		program = "redis-server"
	}
	path := testutil.ToolPath(s.t, program)
	n.command = func() *exec.Cmd { return exec.Command(path, append([]string{file}, args...)...) }
	n.stopSignal = syscall.SIGTERM
}

func (s *Store) valkeyURL(seeds []*Node, query ...string) string {
	url := "redis://" + seeds[0].advertised
	if s.secure {
		url = "rediss://" + seeds[0].advertised
	}
	for _, n := range seeds[1:] {
		query = append(query, "addr="+n.advertised)
	}
	if len(query) > 0 {
		url += "?" + strings.Join(query, "&")
	}
	return url
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

type valkeyEngine struct{ *Store }

func (e valkeyEngine) connect(n *Node) (valkey.Client, error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress: []string{n.Addr}, Password: e.password, TLSConfig: e.tls,
		ForceSingleClient: true, DisableCache: true, DisableRetry: true, PipelineMultiplex: -1,
		ReadBufferEachConn: 16 << 10, WriteBufferEachConn: 16 << 10, RingScaleEachConn: 4, ConnWriteTimeout: testutil.WaitTimeout,
	})
	if err != nil && client != nil {
		client.Close()
	}
	return client, err
}

func (e valkeyEngine) execute(n *Node, args ...string) (string, error) {
	client, err := e.connect(n)
	if err != nil {
		return "", err
	}
	defer client.Close()
	reply, err := client.Do(context.Background(), client.B().Arbitrary(args[0]).Args(args[1:]...).Build()).ToAny()
	if valkey.IsValkeyNil(err) {
		return "", nil
	}
	return fmt.Sprint(reply), err
}

// checkReply returns nil if the reply to a command contains text the given number of times.
func (e valkeyEngine) checkReply(n *Node, command, text string, times int) error {
	reply, err := e.execute(n, strings.Fields(command)...)
	if err == nil && strings.Count(reply, text) != times {
		err = fmt.Errorf("%s on %s: expected %q %d times in\n%s", command, n.Addr, text, times, reply)
	}
	return err
}

func (e valkeyEngine) ping(n *Node) error { return e.checkReply(n, "PING", "PONG", 1) }

func (e valkeyEngine) isPrimary(n *Node) bool {
	return e.checkReply(n, "INFO replication", "role:master", 1) == nil
}

func (e valkeyEngine) checkConverged() error {
	replicas, online := 0, 0
	for _, n := range e.listRunning() {
		info, err := e.execute(n, "INFO", "replication")
		if err != nil {
			return err
		}
		online += strings.Count(info, "state=online")
		if strings.Contains(info, "role:slave") {
			replicas++
			if !strings.Contains(info, "master_link_status:up") {
				return fmt.Errorf("%s has no link to its primary", n.Addr)
			}
		}
	}
	if online < replicas {
		return fmt.Errorf("%d of %d replicas are online", online, replicas)
	}
	return nil
}

func (e valkeyEngine) promote() { e.t.Fatal("a failover needs Sentinel or a Cluster") }

func (e valkeyEngine) scanValues(n *Node, visit func(key, value []byte)) {
	client, err := e.connect(n)
	testutil.Must(e.t, err)
	defer client.Close()
	keys, err := client.Do(context.Background(), client.B().Keys().Pattern("*").Build()).AsStrSlice()
	testutil.Must(e.t, err)
	for _, key := range keys {
		value, err := client.Do(context.Background(), client.B().Get().Key(key).Build()).AsBytes()
		if !valkey.IsValkeyNil(err) {
			testutil.Must(e.t, err)
			visit([]byte(key), value)
		}
	}
}
