package settings

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgate/idemgate/policy/filesource"
)

const (
	minimal = "policies: p\nstore: {url: 'memory://'}\n"
	full    = `
namespace: shop/edge
policies: examples/policies
relay: {service: "unix:///run/service.sock", cluster: payments}
store:
  url: rediss://app@cache:6379/0
  passwordFile: /password
  secretsFile: /seal
  caFile: /ca.pem
  timeout: 2s
  allowEviction: true
  allowVolatile: true
  replicas: 0
cache: {size: 0, maxAge: 1m}
memory: 1Gi
admin: :9464
`
	inline = `{"store": {"url": "memory://"}, "policies": [
  {"apiVersion": "idemgate/v1", "name": "p", "routes": {
    "r": {"match": "POST /a", "scope": "shared"}}}]}`
)

func TestParse(t *testing.T) {
	defaults := Settings{
		Namespace: "default", Policies: filesource.Origin{Path: "p"}, Memory: 256 << 20,
		Store: Store{URL: "memory://", Timeout: 500 * time.Millisecond, Replicas: -1},
		Cache: Cache{Size: 64 << 20, MaxAge: 30 * time.Second},
	}
	for text, want := range map[string]Settings{
		minimal: defaults,
		minimal + "relay: ''\nadmin: null\ncache: {}\n": defaults,
		full: {
			Namespace: "shop/edge", Policies: filesource.Origin{Path: "examples/policies"},
			Relay: Relay{Network: "unix", Address: "/run/service.sock", Cluster: "payments"},
			Store: Store{
				URL: "rediss://app@cache:6379/0", PasswordFile: "/password", SecretsFile: "/seal", CAFile: "/ca.pem",
				Timeout: 2 * time.Second, AllowEviction: true, AllowVolatile: true,
			},
			Cache: Cache{MaxAge: time.Minute}, Memory: 1 << 30, Admin: ":9464",
		},
	} {
		if got, err := Parse([]byte(text)); err != nil || *got != want {
			t.Errorf("%s\n got %+v, %v\nwant %+v", text, got, err, want)
		}
	}
}

func TestRelay(t *testing.T) {
	for text, expected := range map[string]Relay{
		"{listener: 'http://127.0.0.1:10005/'}":   {Network: "tcp", Address: "127.0.0.1:10005"},
		"{listener: 'unix:///run/relay.sock'}":    {Network: "unix", Address: "/run/relay.sock"},
		"{service: 'HTTP://[::1]', cluster: svc}": {Network: "tcp", Address: "[::1]:80", Cluster: "svc"},
	} {
		if got, err := Parse([]byte(minimal + "relay: " + text)); err != nil || got.Relay != expected {
			t.Errorf("%s: got %+v, %v; expected %+v", text, got, err, expected)
		}
	}
	for text, expected := range map[string]string{
		"http://127.0.0.1:8080":              "relay: write " + relayForms,
		"[a]":                                "relay: write " + relayForms,
		"{}":                                 "relay: write either " + relayForms,
		"{service: 'http://a'}":              "relay: write either",
		"{service: 'http://a', cluster: ''}": "relay: write either",
		"{listener: 'http://a', cluster: b}": "relay: write either",
		"{listener: 'http://a', service: 'http://b', cluster: b}": "relay: write either",
		"{listener: '127.0.0.1:80'}":                              "relay.listener: the address is not a URL",
		"{listener: 'https://a'}":                                 "relay.listener: the scheme",
		"{listener: 'http://'}":                                   "relay.listener: the address has no host",
		"{listener: 'http://a:80/v1'}":                            "relay.listener: the address has a path",
		"{listener: 'http://a:0'}":                                "relay.listener: the port",
		"{listener: 'http://a:99999'}":                            "relay.listener: the port",
		"{listener: 'unix://run/x'}":                              "relay.listener: the socket's path",
		"{service: 'http://app:hunter2@a', cluster: b}":           "relay.service: the address has a user",
	} {
		_, err := Parse([]byte(minimal + "relay: " + text))
		if err == nil || !strings.HasPrefix(err.Error(), "settings:3: "+expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v; expected %s", text, err, expected)
		}
	}
}

func TestInlinePolicies(t *testing.T) {
	s, err := Parse([]byte(inline))
	if err != nil {
		t.Fatal(err)
	}
	if set, err := s.Policies.Load(); err != nil || set.Match("POST", "", "/a") == nil {
		t.Errorf("the inline route does not match: %v", err)
	}
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "settings: is empty",
		"policies: p":                            "settings:1: store: missing",
		"store: {url: 'memory://'}":              "settings:1: policies: missing",
		"policies: p\nstore: {timeout: 1s}":      "settings:2: store.url: missing",
		"policies: p\nstore: {url: cache:6379}":  "settings:2: store.url: expected a URL",
		"policies: []\nstore: {url: 'x://'}":     "settings:1: policies: the list is empty",
		"policies: {a: b}\nstore: {url: 'x://'}": "settings:1: policies: expected a path, or a list of policies",
		"policy: p\nstore: {url: 'x://'}":        `settings:1: policy: unknown field; did you mean "policies"?`,
		minimal + "---\n" + minimal:              "settings:4: a second document",
		minimal + "namespace: ''":                "settings:3: namespace: expected up to 253",
		minimal + "memory: 256":                  "settings:3: memory: expected a size from 64Ki",
		minimal + "cache: {maxage: 1s}":          `settings:3: cache.maxage: unknown field; did you mean "maxAge"?`,
		minimal + "admin: localhost":             "settings:3: admin: expected HOST:PORT",

		strings.Replace(inline, "scope", "scop", 1): `settings:3: policies[0].routes.r.scop: unknown field; did you mean "scope"?`,
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestPasswordIsRefusedAndNotShown(t *testing.T) {
	for _, store := range []string{
		"{url: 'redis://:hunter2@cache'}",
		"{url: 'redis://app:hunter2/#?%@cache'}",
		"{url: 'postgres://app:hunter2@a:5432,b:5432/db'}",
		"{url: 'postgres://db/x?sslmode=require&password=hunter2'}",
		"{url: 'postgres://db/x?%70assword=hunter2'}",
		"{url: 'redis://cache?sentinel_Password=hunter2'}",
		"{url: 'host=db password=hunter2'}",
		"{url: 'redis://cache', password: hunter2}",
		"redis://:hunter2@cache",
	} {
		if _, err := Parse([]byte("policies: p\nstore: " + store)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", store, err)
		}
	}
	for _, url := range []string{"postgres://app@db:5432/x", "postgres://db:5432/x?user=app@project.iam", "redis://[::1]:6379"} {
		if err := checkStoreURL(url); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings.yaml")
	if err := os.WriteFile(path, []byte(minimal+"memory: lots"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); err == nil || !strings.HasPrefix(err.Error(), path+":3: memory:") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{minimal, full, inline} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := Parse(data)
		if err == nil && (s.Store.URL == "" || s.Namespace == "" || s.Store.Timeout <= 0 || s.Policies == filesource.Origin{}) {
			t.Errorf("accepted as %+v", s)
		}
	})
}
