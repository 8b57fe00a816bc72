package harness

import "github.com/idemgate/idemgate/internal/testutil/testserver"

// Host is the way in which Envoy runs the filter.
type Host string

// The hosts. Bare is Envoy without idemgate.
const (
	Module  Host = "module"
	ExtProc Host = "extproc"
	Bare    Host = "bare"
)

// Version is an Envoy's name in scripts/tools.txt.
type Version string

// The Envoys that idemgate is tested on.
const (
	Latest        Version = "envoy"
	OldestModule  Version = "envoy@1.39"
	OldestExtProc Version = "envoy@1.37"
)

// Relay is where the filter sends first attempts.
type Relay uint8

// The relays. The last two are a private listener of the same Envoy, as in envoy.yaml.
const (
	NoRelay Relay = iota
	RelayToService
	RelayToListener
	RelayToSocket
)

// Config describes one Envoy with idemgate. Service and, unless the host is Bare, a policy are
// required. Fields that hold YAML and are "laid over" something merge mapping by mapping.
type Config struct {
	// Host defaults to Module, and Version to Latest.
	Host    Host
	Version Version
	// Addr is where Envoy listens, by default on a free port.
	Addr string
	// Service is the host:port of the cluster "service", to which every path is routed, with no timeout.
	Service string
	Relay   Relay

	// Policy is a policy file's text; see Gateway.PolicyPath. PolicyPath names a file or folder instead.
	Policy, PolicyPath string
	// Store is store.url, by default memory://. Its timeout is 20 s, so that a busy machine fails no test.
	Store string
	// Settings is YAML laid over the filter's settings.
	Settings string

	// Before and After are YAML lists of HTTP filters on either side of idemgate.
	Before, After string
	// Filter is YAML laid over the typed_config of idemgate's own entry.
	Filter string
	// Routes is a YAML list of routes that come first, on the public listener and the relay listener.
	Routes string
	// Clusters is a YAML list of further clusters; see Cluster.
	Clusters string
	// Manager, Listener and Bootstrap are YAML laid over the public listener's connection
	// manager (tracing, access_log), that listener, and the whole document.
	Manager, Listener, Bootstrap string

	// TLS adds a listener like the public one that asks for client certificates from this authority; see Gateway.TLSAddr.
	TLS *testserver.Authority
	// AccessLog prints "PATH STATUS request_fingerprint=HASH outcome=OUTCOME details=DETAILS" to Envoy's log.
	AccessLog bool
	// LDS has Envoy read its listeners from a file, and drain replaced ones at once; see Gateway.Update.
	LDS bool
	// Processor is the host:port of an ext_proc server to use in place of "idemgate serve".
	Processor string
	// Env is added to the environment of Envoy and of "idemgate serve".
	Env []string
	// Workers is Envoy's --concurrency, by default 1.
	Workers int
}

// PaymentsPolicy guards every POST under /v1/ by the whole body, scoped by X-Account-Id.
const PaymentsPolicy = `
apiVersion: idemgate/v1
name: payments
routes:
  create:
    match: POST /v1/{rest...}
    scope: [{header: x-account-id}]
`
