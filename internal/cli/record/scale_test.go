package record_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
	"github.com/idemgate/idemgate/store/storetest"
)

// BenchmarkManyRecords measures the figures in docs/runbook.md. Run it with -benchtime 1000000x.
func BenchmarkManyRecords(b *testing.B) {
	program := filepath.Join(b.TempDir(), "idemgate")
	if out, err := exec.Command("go", "build", "-o", program, filepath.Join(testutil.Root(), "cmd", "idemgate")).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	for name, start := range realStores {
		b.Run(name, func(b *testing.B) {
			server := start(b, testserver.Volatile())
			s := server.Settings()
			s.Timeout = time.Minute
			storetest.InsertRecords(b, storetest.OpenReady(b, s), b.N, 500)
			config := writeFile(b, fmt.Sprintf(settingsText, "default", server.URL, testutil.SecretsFile(b)))
			measure(b, "list", exec.Command(program, "record", "list", "--json", "--config", config))
			measure(b, "delete", exec.Command(program, "record", "delete", "--all", "--yes", "--json", "--config", config))
		})
	}
}

// measure runs a command that prints a line for each record.
func measure(b *testing.B, name string, cmd *exec.Cmd) {
	var diagnostics strings.Builder
	cmd.Stderr = &diagnostics
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		b.Fatal(err)
	}
	startTime := time.Now()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	count, peak := 0, 0.0
	for lines := bufio.NewScanner(stdout); lines.Scan(); count++ {
		if count%1000 == 0 {
			peak = max(peak, peakMebibytes(cmd.Process.Pid))
		}
	}
	if err := cmd.Wait(); err != nil || count < b.N {
		b.Fatalf("%s printed %d of %d records: %v\n%s", name, count, b.N, err, &diagnostics)
	}
	b.ReportMetric(time.Since(startTime).Seconds(), name+"-s")
	b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), name+"-CPU-s")
	b.ReportMetric(peak, name+"-MiB")
}

// peakMebibytes returns 0 after the process has exited. The rusage from wait would include the parent's memory.
func peakMebibytes(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes float64
	_, _ = fmt.Sscan(rest, &kibibytes)
	return kibibytes / 1024
}
