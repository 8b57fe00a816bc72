//go:build bench

package bench

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

type storeKind struct {
	name    string
	start   func(testing.TB, ...testserver.Option) *testserver.Store
	options []testserver.Option
	sql     bool
}

var (
	volatile = []testserver.Option{testserver.Volatile()}
	everySec = testserver.Config("appendfsync everysec")

	valkey           = &storeKind{name: "Valkey", start: testserver.StartValkey, options: volatile}
	valkeyAOF        = &storeKind{name: "Valkey, AOF", start: testserver.StartValkey, options: []testserver.Option{everySec}}
	valkeyReplicated = &storeKind{name: "Valkey, AOF, one replica", start: testserver.StartValkey, options: []testserver.Option{everySec, testserver.Replicas(1)}}
	redis            = &storeKind{name: "Redis 7.0", start: testserver.StartRedis, options: volatile}
	sentinel         = &storeKind{name: "Sentinel, one replica", start: testserver.StartSentinel, options: append(volatile, testserver.Replicas(1))}
	cluster          = &storeKind{name: "Cluster, three shards", start: testserver.StartCluster, options: volatile}
	postgres         = &storeKind{name: "PostgreSQL", start: testserver.StartPostgres, sql: true}
)

type runningStore struct {
	*testserver.Store
	kind      *storeKind
	t         *testing.T
	primaries []*testserver.Node
}

func (l *runner) getStore(kind *storeKind) *runningStore {
	if l.stores[kind] == nil {
		store := kind.start(l.t, kind.options...)
		l.stores[kind] = &runningStore{store, kind, l.t, store.Primaries()}
	}
	return l.stores[kind]
}

// sumReplies sums the number that pattern captures in each primary's reply to command.
func (s *runningStore) sumReplies(pattern string, command ...string) (total int) {
	for _, node := range s.primaries {
		reply := node.Do(command...)
		match := regexp.MustCompile(pattern).FindStringSubmatch(reply)
		if match == nil {
			s.t.Fatalf("%s returned %q", command, reply)
		}
		n, err := strconv.Atoi(match[1])
		testutil.Must(s.t, err)
		total += n
	}
	return total
}

func (s *runningStore) countRecords() int {
	if s.kind.sql {
		return s.sumReplies(`(\d+)`, "SELECT count(*) FROM idemgate_records")
	}
	return s.sumReplies(`(\d+)`, "DBSIZE")
}

// dataBytes returns the memory of Valkey's records, including keys, expiry times and hash tables.
func (s *runningStore) dataBytes() int {
	if s.kind.sql {
		return 0
	}
	field := func(name string) int { return s.sumReplies(`(?m)^`+name+`:(\d+)`, "INFO", "memory") }
	return field("used_memory") - field("mem_clients_normal") - field("mem_total_replication_buffers") - field("mem_aof_buffer")
}

// flush deletes all records, so that every measurement starts with an empty store.
func (s *runningStore) flush() {
	for _, node := range s.primaries {
		if s.kind.sql {
			node.Do("TRUNCATE idemgate_records")
		} else {
			node.Do("FLUSHALL", "SYNC")
		}
	}
}
