// Package settings reads the one document that configures every host.
package settings

import (
	"regexp"
	"time"

	"github.com/idemgate/idemgate/internal/strict"
	"github.com/idemgate/idemgate/policy"
	"github.com/idemgate/idemgate/policy/filesource"
)

// Settings is a settings document with its defaults filled in.
type Settings struct {
	// Namespace separates enforcement points that share a store.
	Namespace string
	Policies  filesource.Origin
	// Relay is zero if Envoy forwards first attempts.
	Relay Relay
	Store Store
	Cache Cache
	// Memory bounds all bodies, waiters and pending saves together, in bytes.
	Memory int64
	// Admin is the host:port for metrics and readiness, or empty.
	Admin string
}

// Store says where records are kept. It holds no secret, and is comparable.
type Store struct {
	URL, PasswordFile, SecretsFile, CAFile string
	Timeout                                time.Duration
	AllowEviction, AllowVolatile           bool
	// Replicas is how many must acknowledge a claim, or -1 to go by what the store has.
	Replicas int
}

// Cache bounds the in-process copies of finished records. A Size of 0 turns it off.
type Cache struct {
	Size   int64
	MaxAge time.Duration
}

const maxBytes = 1 << 40

var (
	rootFields  = []string{"namespace", "policies", "relay", "store", "cache", "memory", "admin"}
	storeFields = []string{"url", "passwordFile", "secretsFile", "caFile", "timeout", "allowEviction", "allowVolatile", "replicas"}
	cacheFields = []string{"size", "maxAge"}

	namespaceSyntax = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:/-]{0,252}$`)
)

// Parse reads a YAML or JSON document. It opens none of the files that the document names.
func Parse(data []byte) (*Settings, error) { return ParseNamed("settings", data) }

// Load reads a file. Relative paths in it start at the working directory, as they do inside Envoy.
func Load(path string) (*Settings, error) {
	data, err := strict.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseNamed(path, data)
}

// ParseNamed is Parse with the name that errors give the document.
func ParseNamed(name string, data []byte) (*Settings, error) {
	var report strict.Report
	documents := report.Documents(name, data)
	switch {
	case report.Count() > 0:
		return nil, report.Err()
	case len(documents) == 0:
		return nil, strict.Position{File: name}.Errorf("is empty; policies and store.url are required")
	case len(documents) > 1:
		return nil, documents[1].Position().Errorf("a second document; settings are one document")
	}
	root := documents[0].Object(rootFields...)
	cache := root.Get("cache").Object(cacheFields...)
	s := &Settings{
		Namespace: readNamespace(root.Get("namespace")),
		Relay:     readRelay(root.Get("relay")),
		Store:     readStore(root.Require("store", "say where records are kept, such as store: {url: redis://127.0.0.1:6379}")),
		Cache: Cache{
			Size:   cache.Get("size").Size(64<<20, 0, maxBytes),
			MaxAge: cache.Get("maxAge").Duration(30*time.Second, time.Millisecond, strict.Day),
		},
		Memory:   root.Get("memory").Size(256<<20, 64<<10, maxBytes),
		Admin:    readChecked(root.Get("admin"), checkListenAddress),
		Policies: readPolicies(root.Require("policies", "name a file or a directory, or list the policies here"), &report),
	}
	if err := report.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

func readNamespace(value strict.Value) string {
	text, ok := value.Text()
	if !ok {
		return "default"
	}
	if !namespaceSyntax.MatchString(text) {
		value.Errorf("expected up to 253 letters, digits and ._:/- that start with a letter or digit, found %s", strict.Quote(text))
	}
	return text
}

func readPolicies(value strict.Value, report *strict.Report) filesource.Origin {
	if value.IsList() {
		if items := value.Items(); len(items) > 0 {
			return filesource.Origin{Inline: policy.Decode(items, report)}
		}
		value.Errorf("the list is empty, so nothing would be guarded")
	} else if value.Present() && value.RawText() == "" {
		value.Expected("a path, or a list of policies")
	}
	return filesource.Origin{Path: value.RawText()}
}

func readStore(value strict.Value) Store {
	fields := value.Object(storeFields...)
	path := func(name string) string {
		text, _ := fields.Get(name).Text()
		return text
	}
	address := fields.Require("url", "write memory://, redis://HOST:PORT or postgres://USER@HOST/DATABASE")
	url, ok := address.Text()
	if err := checkStoreURL(url); ok && err != nil {
		address.Errorf("%v", err)
	}
	return Store{
		URL:           url,
		PasswordFile:  path("passwordFile"),
		SecretsFile:   path("secretsFile"),
		CAFile:        path("caFile"),
		Timeout:       fields.Get("timeout").Duration(500*time.Millisecond, time.Millisecond, 5*time.Minute),
		AllowEviction: fields.Get("allowEviction").Bool(false),
		AllowVolatile: fields.Get("allowVolatile").Bool(false),
		Replicas:      fields.Get("replicas").Int(-1, 0, 16),
	}
}

// readChecked reads optional text, where an empty string means none, as templates write it.
func readChecked(value strict.Value, check func(string) error) string {
	text, _ := value.Text()
	if text != "" {
		if err := check(text); err != nil {
			value.Errorf("%v", err)
		}
	}
	return text
}
