//go:build bench

package bench

import (
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

// A role is the category under which a process's CPU time is reported.
type role int

const (
	inEnvoy role = iota // with the module, if there is one
	inProcessor
	inUpstream // with the peer library, if there is one
	inStore
	inOther // replicas, sentinels and the collector
	inGenerator
	roleCount
)

// listProcesses returns the role of each PID. PostgreSQL's processes change over time.
func (r *deployment) listProcesses() map[int]role {
	all := map[int]role{os.Getpid(): inGenerator}
	for processRole, pids := range r.pids {
		for _, pid := range pids {
			all[pid] = role(processRole)
		}
	}
	if r.store != nil {
		for _, pid := range r.store.Pids() {
			all[pid] = inOther
			if r.store.kind.sql || slices.ContainsFunc(r.store.primaries, func(n *testserver.Node) bool { return n.Pid() == pid }) {
				all[pid] = inStore
			}
		}
	}
	return all
}

// startCPU returns a function that gives the CPU time of each role since the call.
func (r *deployment) startCPU() (stop func() [roleCount]time.Duration) {
	before := map[int]time.Duration{}
	for pid := range r.listProcesses() {
		before[pid] = readCPUTime(pid)
	}
	return func() (used [roleCount]time.Duration) {
		for pid, processRole := range r.listProcesses() {
			used[processRole] += max(readCPUTime(pid)-before[pid], 0)
		}
		return used
	}
}

// readCPUTime reads a process's CPU clock, which has a higher resolution than /proc. It returns zero after the process
// exits.
func readCPUTime(pid int) time.Duration {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds it
	var used unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano())
}

// residentMiB is the memory of Envoy, the processor and the service together.
func (r *deployment) residentMiB() (total float64) {
	for _, pid := range slices.Concat(r.pids[inEnvoy], r.pids[inProcessor], r.pids[inUpstream]) {
		total += r.readResidentMiB(pid)
	}
	return total
}

func (r *deployment) readResidentMiB(pid int) float64 {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	testutil.Must(r.t, err)
	var size, resident int
	_, err = fmt.Sscan(string(statm), &size, &resident)
	testutil.Must(r.t, err)
	return float64(resident*os.Getpagesize()) / mebibyte
}
