package postgres_test

import (
	"testing"

	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

func TestMain(m *testing.M) { storetest.Main(m) }

func TestOneServer(t *testing.T) {
	t.Parallel()
	// Defaults that the backend must not depend on.
	server := testserver.StartPostgres(t, testserver.Config("default_transaction_isolation = serializable", "synchronous_commit = off"))
	storetest.TestFaults(t, server)
	storetest.TestContract(t, server.Settings())
}

func TestSynchronousStandbyWithTLS(t *testing.T) {
	t.Parallel()
	storetest.TestFailover(t, testserver.StartPostgres(t, testserver.Replicas(1), testserver.Secure()))
}

func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	server := testserver.StartPostgres(t)
	s := server.Settings()
	s.URL = server.StartPgBouncer()
	storetest.TestContract(t, s)
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	storetest.TestNetwork(t, testserver.StartPostgres(t, testserver.Secure(), testserver.Volatile()))
}

func TestReplyMemory(t *testing.T) {
	storetest.TestReplyMemory(t, testserver.StartPostgres(t, testserver.Volatile()).Settings())
}

func BenchmarkPostgres(b *testing.B) {
	storetest.RunBenchmarks(b, testserver.StartPostgres(b).Settings())
}
