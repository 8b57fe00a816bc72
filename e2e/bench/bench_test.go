//go:build bench

// Package bench measures idemgate and comparable libraries, behind real Envoys. "make bench" runs it, and
// docs/performance.md describes the method.
package bench

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/bench/page"
	"github.com/idemgate/idemgate/internal/testutil"
)

var (
	setNames   = flag.String("set", "headline,memory,extproc,telemetry,fairness", `the sets to run, separated by commas, or "all"`)
	rowPattern = flag.String("only", "", `run only the rows whose "case/variant" matches this, in any letter case`)
	rounds     = flag.Int("rounds", 3, "the number of measurements per row")
	seconds    = flag.Float64("seconds", 2, "the duration of one measurement")
	keyCount   = flag.Int("keys", 1_000_000, "the number of keys in the memory set")
	bodies     = flag.String("bodies", "", "a directory of JSON files to send instead of the default request")
	baseline   = flag.String("baseline", "", "the directory of another libidemgate.so, for the baseline set")
	write      = flag.Bool("write", false, "write the tables and the chart to docs/")
)

// A set is measured in one interleaved run, and returns its section of docs/performance.md.
type set struct {
	name    string
	measure func(*runner) string
}

var sets = []set{
	{"headline", measureHeadline}, {"memory", measureMemory}, {"extproc", measureExtProc},
	{"telemetry", measureTelemetry}, {"wide", measureWide}, {"capacity", measureCapacity},
	{"fairness", measureFairness}, {"baseline", measureBaseline}, {"grpc", measureGRPC},
}

func TestBench(t *testing.T) {
	selected := selectSets(t)
	filter, err := regexp.Compile("(?i)" + *rowPattern)
	testutil.Must(t, err)
	if *rounds < 1 || *seconds <= 0 || *keyCount < memorySteps {
		t.Fatalf("ROUNDS and SECONDS must be above zero, and KEYS at least %d", memorySteps)
	}
	if *write && (*rowPattern != "" || *bodies != "") {
		t.Fatal("WRITE requires complete sets and the default request: omit ONLY and BODIES")
	}
	helper := filepath.Join(t.TempDir(), "helper")
	if out, err := exec.Command("go", "build", "-tags", "bench", "-o", helper, "./helper").CombinedOutput(); err != nil {
		t.Fatalf("building the helper: %v\n%s", err, out)
	}
	measured := false
	for _, s := range selected {
		t.Run(s.name, func(t *testing.T) {
			text := s.measure(newRunner(t, helper, filter))
			if text == "" {
				return
			}
			measured = true
			fmt.Printf("\n## %s\n\n%s\n", s.name, text)
			if *write && !t.Failed() {
				testutil.Must(t, page.Refresh(filepath.Join(testutil.Root(), "docs", "performance.md"), s.name, text))
			}
		})
	}
	if !measured && !t.Failed() {
		t.Errorf("no row of %s matches %q", *setNames, *rowPattern)
	}
}

func selectSets(t *testing.T) (selected []set) {
	if *setNames == "all" {
		return sets
	}
	var names []string
	for _, s := range sets {
		names = append(names, s.name)
	}
	for name := range strings.SplitSeq(*setNames, ",") {
		i := slices.Index(names, strings.TrimSpace(name))
		if i < 0 {
			t.Fatalf("there is no set %q; there are %s", name, strings.Join(names, ", "))
		}
		selected = append(selected, sets[i])
	}
	return selected
}
