package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

// panicTrigger is the input that makes the library of buildPanickingLibrary panic.
const panicTrigger = "panic-trigger"

// buildPanickingLibrary builds a module that panics when it reads panicTrigger from Envoy or passes outputTrigger to
// Envoy. It returns the library's directory.
func buildPanickingLibrary(t *testing.T, outputTrigger string) string {
	dir, source := t.TempDir(), filepath.Join(testutil.Root(), "filter", "module", "convert.go")
	text := harness.ReadFile(t, source)
	const occupied = "C.GoStringN(t.data, C.int(t.size))"
	for start, condition := range map[string]string{
		"func viewString(t C.text) string {": fmt.Sprintf("%s == %q", occupied, panicTrigger),
		"func viewBytes(t C.text) []byte {":  fmt.Sprintf("%s == %q", occupied, panicTrigger),
		"func toText(s string) C.text {":     fmt.Sprintf("s == %q", outputTrigger),
	} {
		if !strings.Contains(text, start) {
			t.Fatalf("%s has no %s", source, start)
		}
		text = strings.Replace(text, start, start+" if "+condition+` { panic("injected") };`, 1)
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {source: harness.WriteFile(t, filepath.Join(dir, "convert.go"), text)}})
	testutil.Must(t, err)
	build := exec.Command("go", "build", "-buildmode=c-shared", "-ldflags=-s", "-o", filepath.Join(dir, "libidemgate.so"),
		"-overlay", harness.WriteFile(t, filepath.Join(dir, "overlay.json"), string(overlay)), "./cmd/libidemgate")
	build.Dir = testutil.Root()
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return dir
}

func TestPanicInHookFailsOneRequest(t *testing.T) {
	t.Parallel()
	const panicBody = `{"amount":13}`
	library := buildPanickingLibrary(t, computeFingerprint("/api/payments", panicBody))
	env := newTestEnvironment(t, platforms[0])
	env.a = env.startGateway(t, harness.Config{Env: []string{"ENVOY_DYNAMIC_MODULES_SEARCH_PATH=" + library}})
	env.b = env.a
	triggerFields := http.Header{"X-Note": {panicTrigger}}
	for _, v := range []variant{variants[1], variants[3]} {
		for hook, request := range map[string]requestOption{
			"request headers": withHeader("X-Note", panicTrigger), "request body": withTypedBody("text/plain", panicTrigger), "request trailers": withTrailers(triggerFields),
			"resume": withBody(panicBody),
		} {
			t.Run(hook+"/"+v.String(), func(t *testing.T) {
				sc := env.newScenario(t, "api", v)
				sc.expectRejection(sc.sendRequest(env.a, request), "InternalError")
				sc.expectExecutionCount(0)
				sc.expectOriginal(sc.retryWhileInProgress(env.a), created)
			})
		}
		for hook, c := range map[string]struct {
			script http.HandlerFunc
			retry  string
		}{
			"response headers":  {respondWith(created, triggerFields, panicTrigger), "OutcomeUnknown"},
			"response body":     {respondWith(created, nil, panicTrigger), "ResponseNotStored"},
			"response trailers": {addTrailers(respondInChunks(panicTrigger[:1], panicTrigger[1:2]), triggerFields), "ResponseNotStored"},
		} {
			t.Run(hook+"/"+v.String(), func(t *testing.T) {
				sc := env.newScenario(t, "api", v)
				sc.setHandlers(c.script)
				sc.sendFirstAttempt(env.a)
				sc.expectRejection(sc.retryWhileInProgress(env.a), c.retry)
				sc.expectExecutionCount(1)
			})
		}
	}
	env.a.WaitUntilIdle(t)
	if !strings.Contains(env.a.Envoy.Output(), "recovered from a panic") {
		t.Error("the log does not report the panics")
	}
}
