package telemetry

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func TestReadiness(t *testing.T) {
	f := start(t)
	expectStatus := func(plain, strict int, text string) {
		t.Helper()
		for path, expected := range map[string]int{"/readyz": plain, "/readyz?strict": strict} {
			if status, page := f.get(path); status != expected || !strings.Contains(page, text) {
				t.Errorf("%s: %d %q, expected %d with %q", path, status, page, expected, text)
			}
		}
	}
	expectStatus(503, 503, "no filter configuration")
	loaded := &stubSource{set: parsePolicy(t, "key: required")}
	remove := f.Watch(loaded.source("edge"))
	expectStatus(200, 200, "ready")
	loaded.healthError = errors.New("connection refused")
	expectStatus(200, 503, "edge: the store is not usable: connection refused")
	loaded.healthError, loaded.loadError = nil, errors.New("bad")
	expectStatus(200, 503, "edge: the policies did not reload")
	remove()
	expectStatus(503, 503, "not ready")
}

func TestPoliciesPage(t *testing.T) {
	f := start(t)
	const problem = `p.yaml:3: unknown field "<script>"`
	set := parsePolicy(t, "fingerprint: {version: 2}, candidate: {version: 3, exclude: [/at]}, enforcePercent: 10")
	f.Watch((&stubSource{set: set, loadError: errors.New(problem)}).source("edge"))
	_, page := f.get("/policies")
	var got struct{ Gates []gatePage }
	if err := json.Unmarshal([]byte(page), &got); err != nil || strings.Contains(page, "<") {
		t.Fatalf("%v: %s", err, page)
	}
	expected := []gatePage{{Namespace: "edge", LoadedAt: time.Unix(1000, 0), Error: problem, Routes: []routePage{{
		Policy: "p", Name: "r", Match: "POST /pay", Mode: "enforce", EnforcePercent: 10,
		Version: "2", Map: set.Routes()[0].Fingerprint.Map.ID().String(), Candidate: "3",
	}}}}
	if diff := cmp.Diff(expected, got.Gates); diff != "" {
		t.Error(diff)
	}
}

func TestAdminServerBindsOnceTheAddressIsFree(t *testing.T) {
	f := start(t)
	occupant, err := net.Listen("tcp", "127.0.0.1:0")
	testutil.Must(t, err)
	address := occupant.Addr().String()
	closedWhileRetrying, err := f.ServeAdmin(address)
	testutil.Must(t, err)
	testutil.Must(t, closedWhileRetrying.Close())

	server, err := f.ServeAdmin(address)
	testutil.Must(t, err)
	defer server.Close()
	if log := f.logs.String(); !strings.Contains(log, "in use") || !strings.Contains(log, address) {
		t.Errorf("unexpected log: %q", log)
	}
	testutil.Must(t, occupant.Close())
	testutil.WaitUntilSuccess(t, "the admin server", func() error {
		response, err := http.Get("http://" + address + "/metrics")
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	if _, err := f.ServeAdmin("127.0.0.1:99999"); err == nil {
		t.Error("an invalid address was accepted")
	}
}

func TestAdminAddressIsFreeAfterClose(t *testing.T) {
	f := start(t)
	address := testserver.FreeAddr(t)
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for round := range 20 {
		server, err := f.ServeAdmin(address)
		if err != nil {
			t.Fatal(err)
		}
		if round%2 == 0 {
			response, err := client.Get("http://" + address + "/metrics")
			if err != nil {
				t.Fatal(err)
			}
			response.Body.Close()
			if response.StatusCode != http.StatusOK {
				t.Errorf("/metrics gives %s", response.Status)
			}
		}
		if err := server.Close(); err != nil {
			t.Fatal(err)
		}
	}
}
