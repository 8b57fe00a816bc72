package telemetry_test

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/e2e/harness"
	"github.com/idemgate/idemgate/internal/testutil"
)

var duplicateWindow = flag.Duration("duplicate-window", time.Second, "the mesh's duplicateWindow for the double charge, whose keys are twice that far apart")

func TestMesh(t *testing.T) {
	t.Parallel()
	m := startMesh(t)
	// The cases share the mesh and change its policies, so they run in order.
	for _, c := range []struct {
		name string
		run  func(*testing.T, *mesh)
	}{
		{"the documented example", testDocumentedExample},
		{"one run", testOneRun},
		{"repeated call", testRepeatedCall},
		{"one double charge among 40 orders", testDoubleChargeAmongEqualOrders},
		{"without references", testWithoutReferences},
		{"unknown outcome", testUnknownOutcome},
		{"resolver", testResolver},
		{"record lost", testRecordLost},
		{"bypass", testBypass},
		{"observe mode and no key", testUnenforced},
		{"sampling", testSampling},
		{"references are not revealed", testReferencesAreNotRevealed},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, m) })
	}
	m.Stop()
	for i, port := range m.ports {
		if isListening(m.address(i)) {
			t.Errorf("something still listens on port %s", port)
		}
	}
}

// testDocumentedExample follows the steps in docs/double-submit.md.
func testDocumentedExample(t *testing.T, m *mesh) {
	transcript := runCommand(t, m.newScript("examples/mesh/double-submit", "http://"+m.address(gatewayPort), m.jaegerURL()))
	statuses, charges := findAll(`status (\d+)`, transcript), findAll(`(pay_\d+)`, transcript)
	if fmt.Sprint(statuses, charges) != "[503 201 201 422 201] [pay_1 pay_1 pay_1 pay_2]" {
		t.Fatalf("unexpected output:\n%s", transcript)
	}
	byOrder, key := findAll(`(--ref \S+)`, transcript)[0], findAll(`first key (\S+)\.`, transcript)[0]
	for _, flags := range []string{byOrder, byOrder + " --around 5m", "--key " + key, "--scope " + findAll(`account (\S+)`, transcript)[0]} {
		result := m.expectTrace(t, flags, 13, "yes", "orders:released_key", "orders:two_keys", "payments:two_keys")
		if len(result.Warnings) > 0 {
			t.Errorf("%s: unexpected warnings %q", flags, result.Warnings)
		}
	}
	m.expectTrace(t, byOrder+" --around 3h", 0, "no")
	m.expectTrace(t, byOrder+" --scope acct_other", 0, "no")

	text, _ := m.runCLI(t, "gateway", strings.Fields(findAll(`bin/idemgate (.*)`, transcript)[0])...)
	t.Log(text)
	for _, expected := range []string{"mismatch, /amount", "payments /v1/payments: two_keys (ran twice: yes)", "#3 and #13 both reached", m.jaegerURL() + "/trace/"} {
		if !strings.Contains(text, expected) {
			t.Errorf("the output lacks %q", expected)
		}
	}
}

func testOneRun(t *testing.T, m *mesh) {
	order, key := newOrderID(), rand.Text()
	for range 3 {
		m.submit(t, newOrder(order, key), 201)
	}
	result := m.expectTrace(t, "--ref order="+order, 7, "no", "orders:one_run", "payments:one_run")
	if message := result.Findings[0].Message; !strings.Contains(message, "Replayed: #5, #7.") {
		t.Errorf("the message is %q", message)
	}

	// Another order that reuses the key is rejected, and the first order's run is not attributed to it.
	other := newOrderID()
	m.submit(t, newOrder(other, key), 422)
	m.expectTrace(t, "--ref order="+other, 2, "no", "orders:no_run")
}

func testRepeatedCall(t *testing.T, m *mesh) {
	order, key := newOrderID(), rand.Text()
	m.submit(t, newOrder(order, key, "X-Demo-Random-Key", "1", "X-Demo-Fail", "1"), 503)
	m.submit(t, newOrder(order, key, "X-Demo-Random-Key", "1"), 201)
	m.expectTrace(t, "--ref order="+order, 6, "yes", "orders:released_key", "payments:repeated_call")
}

func testDoubleChargeAmongEqualOrders(t *testing.T, m *mesh) {
	// Without the order id, all 41 requests have one caller and one fingerprint.
	m.setPolicies(t, "include: [/order_id, ", "include: [", "duplicateWindow: 60s", fmt.Sprintf("duplicateWindow: %dms", duplicateWindow.Milliseconds()))
	var orders, keys []string
	for range 40 {
		order, key := newOrderID(), rand.Text()
		orders, keys = append(orders, order), append(keys, key)
		m.submit(t, newOrder(order, key), 201)
	}
	// The interval is the input of this case, and no state is awaited.
	time.Sleep(2 * *duplicateWindow)
	const doubleIndex = 17
	secondKey := rand.Text()
	m.submit(t, newOrder(orders[doubleIndex], secondKey), 201)

	result := m.expectTrace(t, "--ref order="+orders[doubleIndex], 6, "yes", "orders:two_keys", "payments:two_keys")
	t.Log(result.Findings[1].Message)
	for i, key := range []string{keys[doubleIndex], secondKey} {
		charge := result.Attempts[result.Findings[1].Attempts[i]-1]
		record, _ := m.runCLI(t, "payments", "record", "show", "--key", key, "--scope", "acct_1")
		if !strings.Contains(record, charge.RecordID) || !strings.Contains(record, charge.TraceID) || charge.Run != i+1 {
			t.Errorf("charge %d is %+v, and its record is\n%s", i+1, charge, record)
		}
		if _, trace, _ := harness.Get(m.jaegerURL() + "/api/traces/" + charge.TraceID); i == 1 && strings.Contains(trace, "suspected_duplicate") {
			t.Error("the second charge is within duplicateWindow")
		}
	}
	m.expectTrace(t, "--key "+keys[doubleIndex], 6, "yes", "orders:two_keys", "payments:two_keys")
	for _, flags := range []string{"--ref order=" + orders[0], "--key " + keys[0], "--ref order=" + orders[doubleIndex+1]} {
		m.expectTrace(t, flags, 3, "no", "orders:one_run", "payments:one_run")
	}
}

// Without correlate, a second key is found only through duplicateWindow.
func testWithoutReferences(t *testing.T, m *mesh) {
	m.setPolicies(t, "correlate:", "# correlate:", "duplicateWindow: 60s", "duplicateWindow: 1h")
	order, firstKey, secondKey := newOrderID(), rand.Text(), rand.Text()
	m.submit(t, newOrder(order, firstKey), 201)
	m.expectTrace(t, "--key "+firstKey, 3, "no", "orders:one_run", "payments:one_run")
	m.submit(t, newOrder(order, secondKey), 201)
	for _, key := range []string{firstKey, secondKey} {
		m.expectTrace(t, "--key "+key, 6, "yes", "orders:two_keys", "payments:two_keys")
	}
}

func testUnknownOutcome(t *testing.T, m *mesh) {
	m.setPolicies(t, "after: 10s", "after: 1h")
	order, key := newOrderID(), rand.Text()
	m.submit(t, newOrder(order, key, "X-Demo-Disconnect", "1"), 503)
	result := m.expectTrace(t, "--ref order="+order, 3, "no", "orders:no_run", "payments:unknown_outcome")
	if _, exitCode := m.runCLI(t, "payments", "record", "delete", "--yes", "--force", result.Attempts[2].RecordID); exitCode != 0 {
		t.Fatal("the record was not deleted")
	}
	m.submit(t, newOrder(order, key), 201)
	m.expectTrace(t, "--ref order="+order, 6, "possibly", "orders:released_key", "payments:unknown_retried")
}

func testResolver(t *testing.T, m *mesh) {
	m.setPolicies(t, "after: 10s", "after: 0s")
	var previous int
	_, err := fmt.Sscanf(m.submit(t, newOrder(newOrderID(), rand.Text()), 201), "pay_%d", &previous)
	testutil.Must(t, err)
	order, key := newOrderID(), "a/b?"+rand.Text()
	m.submit(t, newOrder(order, key, "X-Demo-Disconnect", "1"), 503)
	if payment := m.submit(t, newOrder(order, key), 201); payment != fmt.Sprint("pay_", previous+1) {
		t.Errorf("the retry got %s, expected the payment after pay_%d", payment, previous)
	}
	m.expectTrace(t, "--ref order="+order, 6, "no", "orders:released_key", "payments:one_run")
}

func testRecordLost(t *testing.T, m *mesh) {
	m.setPolicies(t, "key: required", "retention: 1s", "resolver:", "# resolver:")
	order, key := newOrderID(), rand.Text()
	m.submit(t, newOrder(order, key), 201)
	for _, proxy := range meshProxies[1:] {
		testutil.WaitUntil(t, "the record in "+proxy+" to expire", func() bool {
			_, exitCode := m.runCLI(t, proxy, "record", "list", "--key", key, "--scope", "acct_1")
			return exitCode == 1
		})
	}
	m.submit(t, newOrder(order, key), 201)
	m.expectTrace(t, "--ref order="+order, 6, "yes", "orders:record_lost", "payments:record_lost")
}

func testBypass(t *testing.T, m *mesh) {
	m.setPolicies(t, "key: required", "failurePolicy: Ignore")
	order, key := newOrderID(), rand.Text()
	m.configureValkey(t, "maxmemory 1")
	m.submit(t, newOrder(order, key), 201)
	m.configureValkey(t, "maxmemory 0")
	m.expectTrace(t, "--ref order="+order, 3, "no", "orders:bypass", "payments:bypass")
	m.submit(t, newOrder(order, key), 201)
	m.expectTrace(t, "--ref order="+order, 6, "yes", "orders:bypass", "payments:bypass")
}

func testUnenforced(t *testing.T, m *mesh) {
	m.setPolicies(t, "key: required", "mode: observe")
	for key, kind := range map[string]string{rand.Text(): "observe_mode", "": "no_key"} {
		order := newOrderID()
		m.submit(t, newOrder(order, key), 201)
		m.submit(t, newOrder(order, key), 201)
		m.expectTrace(t, "--ref order="+order, 6, "yes", "orders:"+kind, "payments:"+kind)
	}
}

func testSampling(t *testing.T, m *mesh) {
	m.setPolicies(t)
	order, key := newOrderID(), rand.Text()
	m.submit(t, newOrder(order, key, "Traceparent", "00-"+clientTrace+"-"+clientSpan+"-00"), 201)
	m.submit(t, newOrder(order, key), 201)
	warnings := strings.Join(m.expectTrace(t, "--ref order="+order, 2, "no", "orders:no_run").Warnings, "\n")
	if !strings.Contains(warnings, "Sampling may have hidden attempts") || !strings.Contains(warnings, "#2 is not listed") {
		t.Errorf("the warnings are %q", warnings)
	}
}

// testReferencesAreNotRevealed searches all that the earlier cases left in Jaeger, the logs and Valkey.
func testReferencesAreNotRevealed(t *testing.T, m *mesh) {
	status, spans, err := harness.Get(m.jaegerURL() + "/api/traces?service=gateway&limit=1000")
	if status != http.StatusOK {
		t.Fatalf("Jaeger returned %d: %v", status, err)
	}
	paths, _ := filepath.Glob(filepath.Join(m.stateDirectory, "appendonlydir", "*"))
	var stored []byte
	for _, path := range paths {
		content, err := os.ReadFile(path)
		testutil.Must(t, err)
		stored = slices.Concat(stored, content)
	}
	for _, output := range []struct{ name, text, expected string }{
		{"spans", spans, "idempotency.ref.order"}, {"logs", m.Output(), "payments 201 outcome=miss"}, {"store", string(stored), "create-payment"},
	} {
		if index := strings.Index(output.text, orderPrefix); index >= 0 {
			t.Errorf("an order id is in the %s: %.100q", output.name, output.text[index:])
		}
		if !strings.Contains(output.text, output.expected) {
			t.Errorf("%q is not in the %s", output.expected, output.name)
		}
	}
}
