package valkey_test

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

// The bundled Valkey's size divided by 16, and a large response.
const maxMemory, responseSize = 32 << 20, 250 << 10

func startLimitedValkey(t *testing.T, program testserver.Option) *testserver.Store {
	return testserver.StartValkey(t, program, testserver.Config("maxmemory "+strconv.Itoa(maxMemory), "maxmemory-policy noeviction", "auto-aof-rewrite-percentage 0"))
}

func parseNumberField(t *testing.T, text, name string) int {
	number, err := strconv.Atoi(regexp.MustCompile(name + `:\s*(\d+)`).FindStringSubmatch(text)[1])
	testutil.Must(t, err)
	return number
}

func readPeakResidentBytes(t *testing.T, node *testserver.Node) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", node.Pid()))
	testutil.Must(t, err)
	return parseNumberField(t, string(status), "VmHWM") << 10
}

func TestCallerShare(t *testing.T) {
	t.Parallel()
	for _, processCount := range []int{1, 4} {
		t.Run(fmt.Sprint(processCount, " processes"), func(t *testing.T) {
			t.Parallel()
			server := startLimitedValkey(t, testserver.Config())
			var clients []*storetest.Client
			for range processCount {
				clients = append(clients, storetest.OpenReady(t, server.Settings()))
			}
			storetest.TestCallerShare(t, responseSize, clients...)
		})
	}
}

func TestRunningAttemptsReserveCapacity(t *testing.T) {
	t.Parallel()
	storetest.TestRunningAttemptsReserveCapacity(t, storetest.OpenReady(t, startLimitedValkey(t, testserver.Config()).Settings()), responseSize)
}

func TestSlowAttemptsOfOneCaller(t *testing.T) {
	t.Parallel()
	storetest.TestSlowAttempts(t, storetest.OpenReady(t, startLimitedValkey(t, testserver.Config()).Settings()), responseSize, true)
}

func TestSavesAreBounded(t *testing.T) {
	runOnBothServers(t, func(t *testing.T, program testserver.Option) {
		server := startLimitedValkey(t, program)
		node, c := server.Nodes[0], storetest.OpenReady(t, server.Settings())
		idleBytes := readPeakResidentBytes(t, node)
		checkMemory := func(stage string) {
			t.Helper()
			used, growth := parseNumberField(t, node.Do("INFO", "memory"), "used_memory"), readPeakResidentBytes(t, node)-idleBytes
			t.Logf("%s: used_memory is %.2f times maxmemory, and peak resident memory grew by %.2f times", stage, float64(used)/maxMemory, float64(growth)/maxMemory)
			// The margin is for buffers. Without the bound, both would exceed three times maxMemory.
			if used > maxMemory*5/4 || growth > maxMemory*3/2 {
				t.Errorf("%s: the memory is over its bound", stage)
			}
		}
		checkRecords := storetest.TestSlowAttempts(t, c, responseSize, false)
		checkMemory("after the saves")

		server.Kill()
		server.Start()
		checkMemory("after a restart")
		node.Do("BGREWRITEAOF")
		testutil.WaitUntil(t, "the rewrite to end", func() bool {
			return strings.Contains(node.Do("INFO", "persistence"), "aof_rewrite_in_progress:0")
		})
		checkMemory("after a rewrite")
		testutil.WaitUntilSuccess(t, "a connection", func() error { return c.Execute(storetest.Get(storetest.NewID())) })
		checkRecords()
	})
}

func TestEvictingServerReportsNoLimit(t *testing.T) {
	t.Parallel()
	s := testserver.StartValkey(t, testserver.Config("maxmemory 1gb", "maxmemory-policy allkeys-lru")).Settings()
	s.AllowEviction = true
	if capacity := storetest.OpenReady(t, s).Capacity(new(storetest.NewID())); capacity.Limit != 0 {
		t.Errorf("capacity = %+v, expected no limit", capacity)
	}
}
