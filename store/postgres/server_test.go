package postgres_test

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store"
	"github.com/idemgate/idemgate/store/storetest"
)

// database is one schema of a server, with a session of the test's own.
type database struct {
	settings.Store
	t    *testing.T
	conn *pgx.Conn
}

func (d *database) exec(sql string, args ...any) {
	d.t.Helper()
	if _, err := d.conn.Exec(d.t.Context(), sql, args...); err != nil {
		d.t.Fatal(err)
	}
}

func (d *database) waitUntil(description, sql string) {
	d.t.Helper()
	testutil.WaitUntilSuccess(d.t, description, func() error {
		var satisfied bool
		if err := d.conn.QueryRow(d.t.Context(), sql).Scan(&satisfied); err != nil || satisfied {
			return err
		}
		return errors.New("the condition is false")
	})
}

func TestServer(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	for schema, test := range map[string]func(*testing.T, *database){
		"concurrent_create":   testConcurrentCreate,
		"sweep":               testSweep,
		"locked_row":          testLockedRow,
		"no_create_privilege": testNoCreatePrivilege,
		"synchronous_commit":  testSynchronousCommit,
		"unlogged_table":      testUnloggedTable,
		"url_parameters":      testURLParameters,
	} {
		t.Run(schema, func(t *testing.T) {
			d := &database{Store: server.Settings(), t: t}
			d.URL, d.Timeout = d.URL+"&search_path="+schema, time.Minute
			var err error
			if d.conn, err = pgx.Connect(t.Context(), d.URL); err != nil {
				t.Fatal(err)
			}
			defer d.conn.Close(t.Context())
			d.exec("CREATE SCHEMA " + schema)
			test(t, d)
		})
	}
}

func testConcurrentCreate(t *testing.T, d *database) {
	var all sync.WaitGroup
	for range 8 {
		c := storetest.Open(t, d.Store)
		all.Go(func() {
			if err := c.Execute(storetest.Claims(1)...); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func testSweep(t *testing.T, d *database) {
	c, live := storetest.OpenReady(t, d.Store), storetest.Claims(10)
	c.MustSwap(live...)
	reclaimed := storetest.Claim(storetest.NewID(), []byte("again"))
	d.exec(`INSERT INTO idemgate_records SELECT sha256(n::text::bytea), 'old', now() FROM generate_series(1, 3500) AS n`)
	d.exec(`INSERT INTO idemgate_records VALUES ($1, 'old', now())`, reclaimed.ID[:])
	c.MustSwap(reclaimed, storetest.Swap(live[0].ID, live[0].New, nil))
	d.waitUntil("the sweep", "SELECT count(*) = 0 FROM idemgate_records WHERE expires <= now()")
	c.MustRetain(append(live[1:], reclaimed))
}

func testLockedRow(t *testing.T, d *database) {
	c, claim := storetest.OpenReady(t, d.Store), storetest.Claims(1)[0]
	c.MustSwap(claim)
	d.Timeout = time.Second
	shortTimeout := storetest.OpenReady(t, d.Store)
	d.exec("BEGIN")
	d.exec("SELECT FROM idemgate_records WHERE id = $1 FOR UPDATE", claim.ID[:])
	c.MustRetain([]*store.Op{claim})
	testutil.WaitUntilSuccess(t, "the server to time out first", func() error {
		err := shortTimeout.Execute(storetest.Swap(claim.ID, claim.New, claim.New))
		if !errors.Is(err, store.ErrNotApplied) || !strings.Contains(err.Error(), "lock timeout") {
			return fmt.Errorf("the swap returned %w", err)
		}
		return nil
	})
	d.exec("ROLLBACK")
	c.MustSwap(storetest.Swap(claim.ID, claim.New, nil))
}

func testNoCreatePrivilege(t *testing.T, d *database) {
	d.exec("CREATE ROLE edge LOGIN; GRANT USAGE ON SCHEMA no_create_privilege TO edge")
	limited := d.Store
	limited.URL = strings.Replace(d.URL, "postgres@", "edge@", 1)
	c := storetest.Open(t, limited)
	c.MustReject(storetest.Claims(1)[0], "creating the table")
	storetest.OpenReady(t, d.Store)
	d.exec("GRANT SELECT, INSERT, UPDATE, DELETE ON idemgate_records TO edge")
	c.WaitUntilWritable()
}

func testSynchronousCommit(t *testing.T, d *database) {
	d.URL += "&synchronous_commit=off"
	c := storetest.OpenReady(t, d.Store)
	d.exec("ALTER TABLE idemgate_records ADD CHECK (current_setting('synchronous_commit') = 'on')")
	c.MustSwap(storetest.Claims(1)...)
}

func testUnloggedTable(t *testing.T, d *database) {
	c := storetest.OpenReady(t, d.Store)
	d.exec("ALTER TABLE idemgate_records SET UNLOGGED")
	c.WaitForHealthError("SET LOGGED")
	c.MustReject(storetest.Claims(1)[0], "store.allowVolatile")
	d.exec("ALTER TABLE idemgate_records SET LOGGED")
	c.WaitUntilWritable()
}

func testURLParameters(t *testing.T, d *database) {
	d.URL += "&keepalives=1&connect_timeout=30&client_encoding=UTF8&timezone=UTC&statement_timeout=60000&application_name=edge&options=-c%20work_mem%3D7MB"
	c := storetest.OpenReady(t, d.Store)
	d.exec("ALTER TABLE idemgate_records ADD CHECK (current_setting('work_mem') = '7MB' AND current_setting('application_name') = 'edge') NOT VALID")
	c.MustSwap(storetest.Claims(1)...)
}

func TestFailoverToAsynchronousStandbyIsRejected(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, testserver.Replicas(1))
	s := server.Settings()
	c := storetest.OpenReady(t, s)
	server.Nodes[0].Do("ALTER SYSTEM SET synchronous_standby_names = ''")
	server.Nodes[0].Do("SELECT pg_reload_conf()")
	c.WaitForHealthError("synchronous_standby_names")
	c.MustReject(storetest.Claims(1)[0], "store.allowVolatile")

	// A standby that the URL does not list is not a failover target.
	s.URL = strings.Replace(s.URL, ","+server.Nodes[1].Addr, "", 1)
	storetest.OpenReady(t, s)
}

func TestServerRequirements(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t, testserver.Secure(), testserver.Volatile())
	s := server.Settings()
	c := storetest.OpenReady(t, s)
	claims := storetest.Claims(2)
	c.MustSwap(claims...)

	strict := s
	strict.AllowVolatile = false
	rejecting := storetest.Open(t, strict)
	rejecting.WaitForHealthError("fsync off")
	rejecting.MustReject(storetest.Claims(1)[0], "store.allowVolatile")
	rejecting.MustRetain(claims)
	rejecting.MustSwap(storetest.Swap(claims[0].ID, claims[0].New, []byte("response")))

	untrusted := s
	untrusted.CAFile = testserver.NewAuthority(t).CAFile
	storetest.Open(t, untrusted).MustReject(storetest.Claims(1)[0], "certificate")
	untrusted.URL += "?sslmode=verify-ca"
	storetest.Open(t, untrusted).MustReject(storetest.Claims(1)[0], "certificate")
	untrusted.CAFile = s.CAFile
	storetest.OpenReady(t, untrusted)
	untrusted.PasswordFile = ""
	storetest.Open(t, untrusted).MustReject(storetest.Claims(1)[0], "password")

	server.Nodes[0].Do("ALTER SYSTEM SET default_transaction_read_only = on")
	server.Nodes[0].Do("SELECT pg_reload_conf()")
	c.WaitForHealthError("read")
}
