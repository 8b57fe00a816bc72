package policy

import (
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idemgate/idemgate/canon"
)

// Route is a guarded route with all defaults applied. It is immutable once loaded.
type Route struct {
	// Policy and Name are the names from the policy document.
	Policy, Name string
	// Method and Path are the two halves of match. Method is empty if the pattern has none.
	Method, Path string
	// RPC is the unary method that Path names in the policy's descriptor set, or nil.
	RPC protoreflect.MethodDescriptor

	// Scope lists the sources that identify the caller, sorted by name. It is empty for scope: shared.
	Scope []Source
	// Credentials lists the lower-case headers that are checked inside the record, sorted.
	Credentials []string
	// KeyFrom lists the sources of the key, which share one key space. A FingerprintSource applies only if the
	// request has none of the others.
	KeyFrom     []Source
	KeyRequired bool

	// HostsAreAliases is set if the policy has hosts, so that a retry may use another of them.
	HostsAreAliases bool

	Mode           Mode
	EnforcePercent int

	// BodyFormat is also an option of both maps.
	BodyFormat  canon.BodyFormat
	Fingerprint Version
	// Candidate has a nil Map if the route has no candidate.
	Candidate Version

	Retention, Lease, Wait time.Duration
	// Timeout limits one relayed attempt.
	Timeout time.Duration
	// CompletionTimeout is how long a relayed attempt continues after Timeout.
	CompletionTimeout time.Duration
	// DuplicateWindow is zero when off.
	DuplicateWindow time.Duration

	Release, Unknown Statuses
	// RetryUnknown is onUnknown: retry.
	RetryUnknown bool
	// Resolver is nil if the route has none.
	Resolver *Resolver
	// FailOpen is failurePolicy: Ignore.
	FailOpen      bool
	Relay         bool
	ReplayCookies bool
	// EchoHeaders lists the lower-case request headers that replays and errors repeat, sorted.
	EchoHeaders []string
	// Correlate is sorted by name.
	Correlate []Reference

	MaxRequestBytes, MaxResponseBytes int

	pattern Pattern
}

// Mode is the enforcement level of a route.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
	Off     Mode = "off"
)

// Version is a fingerprint map with its label.
type Version struct {
	Label string
	Map   *canon.Map
}

// SourceKind identifies the part of a request that a Source reads.
type SourceKind uint8

// The kinds of Source.
const (
	HeaderSource SourceKind = iota
	BodySource
	PeerSource
	HostSource
	// PathSource is the whole path, and WildcardSource is one segment of it.
	PathSource
	WildcardSource
	QuerySource
	FingerprintSource
)

// Source is a part of a request that provides the key, a component of the scope or a reference.
type Source struct {
	Kind SourceKind
	// Name is part of every record's identity, so its format must not change: "header:x-account-id", "body:/account",
	// "peer", "host" or "path". Outside a scope it may also be "query:id", "path:id" or "fingerprint".
	Name string
	// Header is the lower-case name for a HeaderSource.
	Header string
	// Pointer is set for a BodySource.
	Pointer *canon.Pointer
	// Parameter is the name of the query parameter or wildcard, for a QuerySource or WildcardSource.
	Parameter string
	// Segment is the index of the path segment, for a WildcardSource.
	Segment int
}
