package filesource

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idemgate/idemgate/internal/testutil"
	"github.com/idemgate/idemgate/policy/internal/policytest"
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestLoadDirectory(t *testing.T) {
	dir := t.TempDir()
	if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), "holds no .yaml") {
		t.Errorf("an empty directory returned %v", err)
	}
	writeFile(t, dir+"/a.YML", "\ufeff"+strings.ReplaceAll(policytest.Rename("a", policytest.WithRoutes("POST /a"))+"---\n"+policytest.Rename("b", policytest.WithRoutes("POST /b")), "\n", "\r\n"))
	writeFile(t, dir+"/c.json", `{"apiVersion": "idemgate/v1", "name": "c", "routes": {"r": {"match": "POST /c", "mode": false}}}`)
	for _, ignored := range []string{"README.md", ".hidden.yaml", "a.yaml~", "sub.yaml/d.yaml"} {
		writeFile(t, filepath.Join(dir, ignored), "[")
	}
	var policies []string
	set, err := Load(dir)
	testutil.Must(t, err)
	for _, route := range set.Routes() {
		policies = append(policies, route.Policy)
	}
	if got := strings.Join(policies, " "); got != "a b c" {
		t.Errorf("loaded %s", got)
	}

	writeFile(t, dir+"/d.yaml", policytest.Rename("d", policytest.WithRoutes("POST /a")))
	if _, err := Load(dir); err == nil || !strings.HasPrefix(err.Error(), dir+"/d.yaml:5: routes.r0.match: conflicts") || !strings.Contains(err.Error(), dir+"/a.YML:5") {
		t.Errorf("a conflict across files returned %v", err)
	}
	writeFile(t, dir+"/d.yaml", strings.Repeat("#", 4<<20))
	if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), "together are larger than the limit") {
		t.Errorf("too much text returned %v", err)
	}
}

func TestWebhookExampleRetriesEveryFailure(t *testing.T) {
	set, err := Load(filepath.Join(testutil.Root(), "examples", "webhook", "policy.yaml"))
	testutil.Must(t, err)
	route := set.Match("POST", "", "/hooks/shop")
	if !route.RetryUnknown || !route.Release.Has(307) || !route.Release.Has(400) || !route.Release.Has(503) {
		t.Errorf("a failed delivery blocks its redelivery: %+v", route)
	}
}
