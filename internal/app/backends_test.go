package app_test

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/internal/app"
	"github.com/idemgate/idemgate/internal/settings"
	"github.com/idemgate/idemgate/internal/testutil/testserver"
)

func TestCheckBackend(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "with space")
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
		return path
	}
	pem, err := os.ReadFile(testserver.NewAuthority(t).CAFile)
	if err != nil {
		t.Fatal(err)
	}
	ca := file("ca.pem", "\uFEFF"+strings.ReplaceAll(string(pem), "\n", "\r\n"))
	password, absent := file("password", "hunter2\n"), filepath.Join(dir, "absent")

	type store = settings.Store
	for _, test := range []struct {
		store
		expected string
	}{
		{store{URL: "memory://"}, ""},
		{store{URL: "Memory://?size=1.5Gi"}, ""},
		{store{URL: "memory://?size=lots"}, "a size as in"},
		{store{URL: "memory://?size=0"}, "a size as in"},
		{store{URL: "memory://here"}, "memory://?size="},
		{store{URL: "memory://", PasswordFile: password}, "takes no passwordFile"},
		{store{URL: "mysql://db"}, "must start with"},
		{store{URL: "redsi://x"}, "must start with"},
		{store{URL: "cache:6379"}, "must start with"},

		{store{URL: "REDIS://cache", PasswordFile: password}, ""},
		{store{URL: "rediss://cache", CAFile: ca}, ""},
		{store{URL: "redis://a?master_set=m&sentinel_auth_file=" + url.QueryEscape(password)}, ""},
		{store{URL: "redis://a?master_set=m&sentinel_auth_file=" + url.QueryEscape(absent)}, "sentinel_auth_file: open"},
		{store{URL: "redis://a?sentinel_user=u"}, "needs master_set"},
		{store{URL: "redis://a?master_set="}, "exactly one value"},
		{store{URL: "redis://a?skip_verify=true"}, `unknown parameter "skip_verify"`},
		{store{URL: "redis://a,b"}, "?addr="},
		{store{URL: "redis://a:1,b:2"}, "?addr="},
		{store{URL: "redis://"}, "HOST:PORT"},
		{store{URL: "redis://a:70000"}, "not a port"},
		{store{URL: "redis://a/zero"}, "not a database number"},
		{store{URL: "redis://cache", CAFile: ca}, "rediss://"},
		{store{URL: "rediss://cache", CAFile: password}, "no PEM certificate"},
		{store{URL: "redis://cache", PasswordFile: absent}, "store.passwordFile: open"},
		{store{URL: "redis://cache", PasswordFile: file("empty", "\n")}, "one line"},
		{store{URL: "redis://cache", PasswordFile: file("two", "hunter2\nhunter2\n")}, "one line"},
		{store{URL: "redis://cache", PasswordFile: file("wide", "\xff\xfeh\x00u\x00")}, "UTF-8"},

		{store{URL: "postgres://edge@a:1,b:2/db", PasswordFile: password}, ""},
		{store{URL: "postgresql://db?sslmode=verify-ca", CAFile: ca}, ""},
		{store{URL: "postgres://db?sslmode=require", CAFile: ca}, "verify-full"},
		{store{URL: "postgres://db?sslmode=never", PasswordFile: password}, "sslmode"},
		{store{URL: "postgres://db?target_session_attrs=any"}, "read-write"},
		{store{URL: "postgres://db?keepalives=1&search_path=edge&options=-c%20work_mem%3D8MB"}, ""},
		{store{URL: "postgres://db?keepalives=0"}, `unsupported parameter "keepalives"`},
		{store{URL: "postgres://db?keepalives_idle=30"}, `unsupported parameter "keepalives_idle"`},
		{store{URL: "postgres://db?hostaddr=127.0.0.1"}, `unsupported parameter "hostaddr"`},
		{store{URL: "postgres://db?sslcrl=revoked.pem"}, `unsupported parameter "sslcrl"`},
		{store{URL: "postgres://db?pool_max_conns=4"}, `unsupported parameter "pool_max_conns"`},
		{store{URL: "postgres://db?sslmod=require"}, `unsupported parameter "sslmod"`},
		{store{URL: "postgres://db", Replicas: 1}, "synchronous_standby_names"},
	} {
		test.Timeout = time.Second
		actual := ""
		if err := app.CheckBackend(test.store); err != nil {
			actual = err.Error()
		}
		if !strings.Contains(actual, test.expected) || (actual == "") != (test.expected == "") || strings.Contains(actual, "hunter2") {
			t.Errorf("%+v returned %q, expected %q", test.store, actual, test.expected)
		}
	}
}
