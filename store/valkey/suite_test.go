package valkey_test

import (
	"testing"

	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

func TestMain(m *testing.M) { storetest.Main(m) }

type startFunc func(testing.TB, ...testserver.Option) *testserver.Store

// runOnBothServers runs a test on Valkey and on Redis 7.0.
func runOnBothServers(t *testing.T, test func(t *testing.T, program testserver.Option)) {
	t.Parallel()
	t.Run("valkey", func(t *testing.T) { test(t, testserver.Config()) })
	t.Run("redis", func(t *testing.T) { test(t, testserver.OnRedis()) })
}

func TestOneNode(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := testserver.StartValkey(t, program)
		storetest.TestFaults(t, server)
		storetest.TestContract(t, server.Settings())
	})
}

func TestReplicated(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]struct {
		start   startFunc
		options []testserver.Option
	}{
		"valkey sentinel with TLS": {testserver.StartSentinel, []testserver.Option{testserver.Secure()}},
		"redis sentinel":           {testserver.StartSentinel, []testserver.Option{testserver.OnRedis()}},
		"valkey cluster":           {testserver.StartCluster, []testserver.Option{testserver.Replicas(1)}},
		"redis cluster with TLS":   {testserver.StartCluster, []testserver.Option{testserver.Replicas(1), testserver.OnRedis(), testserver.Secure()}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := setup.start(t, setup.options...)
			storetest.TestFailover(t, server)
			server.DisableFailover()
			storetest.TestContract(t, server.Settings())
		})
	}
}

func TestNetwork(t *testing.T) {
	t.Parallel()
	storetest.TestNetwork(t, testserver.StartValkey(t, testserver.Secure(), testserver.Volatile()))
}

func TestReplyMemory(t *testing.T) {
	storetest.TestReplyMemory(t, testserver.StartValkey(t, testserver.Volatile()).Settings())
}

func BenchmarkValkey(b *testing.B) {
	storetest.RunBenchmarks(b, testserver.StartValkey(b, testserver.Volatile()).Settings())
}

func BenchmarkRedis(b *testing.B) {
	storetest.RunBenchmarks(b, testserver.StartRedis(b, testserver.Volatile()).Settings())
}

func BenchmarkCluster(b *testing.B) {
	storetest.RunBenchmarks(b, testserver.StartCluster(b, testserver.Volatile()).Settings())
}
