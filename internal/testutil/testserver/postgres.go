package testserver

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/idemgate/idemgate/internal/testutil"
)

// nobodyUID is the server's user when the tests run as root, because PostgreSQL does not run as root.
const nobodyUID = 65534

// StartPostgres starts a PostgreSQL server. With Replicas(1) it has a synchronous standby,
// which the URL also lists.
func StartPostgres(t testing.TB, options ...Option) *Store {
	t.Helper()
	s := newStore(t, options)
	if s.replicas > 1 {
		t.Fatal("Postgres takes one replica at most")
	}
	// Not t.TempDir, which only the test's own user can enter.
	dir, err := os.MkdirTemp("", "pg") //nolint:usetesting // see above
	testutil.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	e := &postgresEngine{Store: s, dir: dir}
	s.engine = e
	e.setOwner(dir)
	e.findPrograms()

	primary := e.addNode()
	args := []string{"--pgdata", e.dataDir(primary), "--username=postgres", "--no-sync", "--no-locale", "--encoding=UTF8", "--auth=trust"}
	if s.secure {
		args = append(args, "--auth=scram-sha-256", "--pwfile", e.copyForServer(s.PasswordFile))
	}
	e.run("initdb", args...)
	e.configure(primary)
	primary.Start()
	hosts := primary.advertised
	if s.replicas > 0 {
		standby := e.addNode()
		e.startStandby(standby, primary)
		hosts += "," + standby.advertised
	}
	s.URL = "postgres://postgres@" + hosts + "/postgres"
	if !s.secure {
		s.URL += "?sslmode=disable"
	}
	return s
}

type postgresEngine struct {
	*Store
	dir, bin string
}

func (e *postgresEngine) setOwner(path string) {
	if os.Geteuid() == 0 {
		testutil.Must(e.t, os.Chown(path, nobodyUID, nobodyUID))
	}
}

func (e *postgresEngine) copyForServer(path string) string {
	content, err := os.ReadFile(path)
	testutil.Must(e.t, err)
	path = writeFile(e.t, e.dir, filepath.Base(path), string(content))
	e.setOwner(path)
	return path
}

// findPrograms copies the installation if the server's user cannot read it.
func (e *postgresEngine) findPrograms() {
	program, err := filepath.EvalSymlinks(testutil.ToolPath(e.t, "postgres"))
	testutil.Must(e.t, err)
	e.bin = filepath.Dir(program)
	if err := e.newCommand("postgres", "--version").Run(); errors.Is(err, os.ErrPermission) {
		e.relocate(filepath.Dir(e.bin), filepath.Join(e.dir, "x"))
	}
}

// relocate copies an installation. Its programs embed their own prefix, which is
// overwritten with the new one, padded with slashes to the same length.
func (e *postgresEngine) relocate(from, to string) {
	if len(to) > len(from) {
		e.t.Fatalf("PostgreSQL's user cannot read %s, and TMPDIR is too long to hold a copy", from)
	}
	testutil.Must(e.t, Run(e.t, exec.Command("cp", "-a", from, to)).Err())
	e.bin = filepath.Join(to, "bin")
	padded := strings.Repeat("/", len(from)-len(to)) + to
	for _, name := range []string{"postgres", "initdb"} {
		program, err := os.ReadFile(filepath.Join(e.bin, name))
		testutil.Must(e.t, err)
		// A child forked while the file is open for writing would keep it from being run.
		syscall.ForkLock.RLock()
		err = os.WriteFile(filepath.Join(e.bin, name), bytes.ReplaceAll(program, []byte(from), []byte(padded)), 0o755)
		syscall.ForkLock.RUnlock()
		testutil.Must(e.t, err)
	}
}

func (e *postgresEngine) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(e.bin, program), args...)
	cmd.Dir = e.dir
	cmd.Env = []string{"LC_ALL=C", "HOME=" + e.dir, "PATH=" + os.Getenv("PATH"), "PGPASSWORD=" + e.password}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobodyUID, Gid: nobodyUID}}
	}
	return cmd
}

func (e *postgresEngine) run(program string, args ...string) {
	e.t.Helper()
	testutil.Must(e.t, Run(e.t, e.newCommand(program, args...)).Err())
}

func (e *postgresEngine) dataDir(n *Node) string { return filepath.Join(e.dir, portOf(n.Addr)) }

func (e *postgresEngine) addNode() *Node {
	n := &Node{Addr: FreeAddr(e.t), store: e.Store, stopSignal: syscall.SIGINT, quitSignal: syscall.SIGQUIT}
	n.advertised = e.proxy(n.Addr)
	n.command = func() *exec.Cmd {
		// After a kill, the stale lock file blocks a restart until the old process is reaped.
		os.Remove(filepath.Join(e.dataDir(n), "postmaster.pid"))
		if primaries := e.Primaries(); len(primaries) > 0 && n.process != nil {
			testutil.Must(e.t, os.RemoveAll(e.dataDir(n)))
			e.copyData(n, primaries[0])
		}
		return e.newCommand("postgres", "-D", e.dataDir(n), "-p", portOf(n.Addr))
	}
	e.Nodes = append(e.Nodes, n)
	return n
}

func (e *postgresEngine) configure(n *Node) {
	lines := []string{"listen_addresses = '127.0.0.1'", "unix_socket_directories = ''", "dynamic_shared_memory_type = mmap", "shared_buffers = 64MB"}
	if e.volatile {
		lines = append(lines, "fsync = off")
	}
	if e.secure {
		lines = append(lines, "ssl = on", fmt.Sprintf("ssl_cert_file = '%s'\nssl_key_file = '%s'", e.copyForServer(e.cert.CertFile), e.copyForServer(e.cert.KeyFile)))
	}
	// Overwriting the file that initdb created preserves its owner.
	writeFile(e.t, e.dataDir(n), "postgresql.conf", strings.Join(append(lines, e.config...), "\n")+"\n")
}

func (e *postgresEngine) copyData(standby, primary *Node) {
	e.run("pg_basebackup", "--pgdata", e.dataDir(standby), "--write-recovery-conf", "--checkpoint=fast", "--no-sync",
		"--host=127.0.0.1", "--port", portOf(primary.Addr), "--username=postgres")
}

// startStandby starts a standby. Both nodes require a synchronous standby whenever they are the primary.
func (e *postgresEngine) startStandby(standby, primary *Node) {
	primary.Do("ALTER SYSTEM SET synchronous_standby_names = '*'")
	primary.Do("SELECT pg_reload_conf()")
	e.copyData(standby, primary)
	e.Start()
}

func (e *postgresEngine) query(n *Node, sql string, visit func(row [][]byte)) error {
	ctx, cancel := context.WithTimeout(context.Background(), testutil.WaitTimeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", e.password, n.Addr))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	results, err := conn.PgConn().Exec(ctx, sql).ReadAll()
	for _, result := range results {
		for _, row := range result.Rows {
			visit(row)
		}
	}
	return err
}

func (e *postgresEngine) execute(n *Node, args ...string) (string, error) {
	var lines []string
	err := e.query(n, args[0], func(row [][]byte) { lines = append(lines, string(bytes.Join(row, []byte("|")))) })
	return strings.Join(lines, "\n"), err
}

func (e *postgresEngine) ping(n *Node) error {
	_, err := e.execute(n, "SELECT 1")
	return err
}

func (e *postgresEngine) isPrimary(n *Node) bool {
	reply, _ := e.execute(n, "SELECT pg_is_in_recovery()")
	return reply == "f"
}

func (e *postgresEngine) checkConverged() error {
	primaries := e.Primaries()
	if len(primaries) != 1 {
		return errors.New("there is not exactly one primary")
	}
	reply, err := e.execute(primaries[0], "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'")
	if err == nil && reply != fmt.Sprint(len(e.listRunning())-1) {
		err = fmt.Errorf("%s standbys are in sync", reply)
	}
	return err
}

func (e *postgresEngine) promote() { e.listRunning()[0].Do("SELECT pg_promote()") }

func (e *postgresEngine) scanValues(n *Node, visit func(key, value []byte)) {
	// An expired row's bytes are still stored, so they are passed on, but not as a value.
	const sql = `SELECT encode(CASE WHEN expires > now() THEN id ELSE id || value END, 'hex'),
		CASE WHEN expires > now() THEN encode(value, 'hex') END FROM idemgate_records`
	err := e.query(n, sql, func(row [][]byte) {
		key, keyErr := hex.AppendDecode(nil, row[0])
		value, valueErr := hex.AppendDecode(nil, row[1])
		testutil.Must(e.t, errors.Join(keyErr, valueErr))
		visit(key, value)
	})
	const undefinedTable = "42P01"
	if reply, ok := errors.AsType[*pgconn.PgError](err); !ok || reply.Code != undefinedTable {
		testutil.Must(e.t, err)
	}
}
