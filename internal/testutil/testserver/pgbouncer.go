package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/idemgate/idemgate/internal/testutil"
)

// StartPgBouncer starts PgBouncer in transaction mode in front of a store from StartPostgres, and returns its URL.
// It has fewer server connections than a backend has client connections, so that sessions are shared.
func (s *Store) StartPgBouncer() string {
	s.t.Helper()
	e := s.engine.(*postgresEngine)
	program := testutil.ToolPath(s.t, "pgbouncer")
	// An unpacked Debian package has the program in usr/sbin, and its library in usr/lib.
	unpacked := filepath.Join(filepath.Dir(filepath.Dir(program)), "usr")
	libraries, err := filepath.Glob(filepath.Join(unpacked, "lib", "*", "*.so*"))
	testutil.Must(s.t, err)
	if len(libraries) > 0 {
		program = filepath.Join(unpacked, "sbin", "pgbouncer")
	}
	// The server's user may be unable to read the checkout.
	testutil.Must(s.t, Run(s.t, exec.Command("cp", append(libraries, program, e.dir)...)).Err())

	pooler := &Node{Addr: FreeAddr(s.t)}
	users := writeFile(s.t, e.dir, "users.txt", `"postgres" ""`+"\n")
	config := writeFile(s.t, e.dir, "pgbouncer.ini", strings.Join([]string{
		"[databases]", "postgres = host=127.0.0.1 port=" + portOf(s.Nodes[0].Addr),
		"[pgbouncer]", "listen_addr = 127.0.0.1", "listen_port = " + portOf(pooler.Addr), "unix_socket_dir =",
		"auth_type = trust", "auth_file = " + users, "pool_mode = transaction", "default_pool_size = 3", "server_round_robin = 1",
	}, "\n")+"\n")
	testutil.Must(s.t, os.Chmod(users, 0o644))
	testutil.Must(s.t, os.Chmod(config, 0o644))
	cmd := e.newCommand("pgbouncer", config)
	cmd.Path, cmd.Env = filepath.Join(e.dir, "pgbouncer"), append(cmd.Env, "LD_LIBRARY_PATH="+e.dir)
	Run(s.t, cmd).WaitUntilReady("PgBouncer to accept queries", func() error { return e.ping(pooler) })
	return fmt.Sprintf("postgres://postgres@%s/postgres?sslmode=disable", pooler.Addr)
}
