package policy

import (
	"time"

	"github.com/idemgate/idemgate/canon"
	"github.com/idemgate/idemgate/internal/strict"
)

// settingFields may appear under defaults and in a route.
var settingFields = []field[routeBuilder]{
	{
		name:        "scope",
		description: "The sources that identify the caller. Every route that is not off needs a scope, its own or under defaults.",
		schema:      scopeSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.Scope, d.Credentials = readScope(v) },
	},
	{
		name: "key", defaultJSON: `"optional"`,
		description: "Whether a request without a key is rejected, or only observed.",
		schema:      enumSchema("optional", "required"),
		read:        func(d *routeBuilder, v strict.Value) { d.KeyRequired = v.Choice("optional", "required") == "required" },
	},
	{
		name: "keyFrom", defaultJSON: `{"header": "Idempotency-Key"}`,
		description: "The source of the key, or a list of sources that share one key space.",
		schema:      keyFromSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.KeyFrom = readKeyFrom(v) },
	},
	{
		name: "mode", defaultJSON: `"enforce"`,
		description: "Whether to enforce, only observe, or do nothing. Helm converts an unquoted off to false.",
		schema:      `"enum": ["enforce", "observe", "off", false, null]`,
		read:        (*routeBuilder).readMode,
	},
	{
		name: "enforcePercent", defaultJSON: `100`,
		description: "The percentage of keys that are enforced. The rest are observed.",
		schema:      `"type": ["integer", "null"], "minimum": 0, "maximum": 100`,
		read:        func(d *routeBuilder, v strict.Value) { d.EnforcePercent = v.Int(d.EnforcePercent, 0, 100) },
	},
	{
		name: "bodyFormat", defaultJSON: `"auto"`,
		description: "How the body is parsed. Only auto depends on Content-Type.",
		schema:      enumSchema(canon.BodyFormats()...),
		read: func(d *routeBuilder, v strict.Value) {
			d.BodyFormat, _ = canon.ParseBodyFormat(v.Choice(canon.BodyFormats()...))
		},
	},
	{
		name:        "fingerprint",
		description: "The map that decides whether two requests have the same intent. By default the whole body counts.",
		schema:      `"type": ["object", "null"], "allOf": [{"$ref": "#/definitions/map"}]`,
		read:        func(d *routeBuilder, v strict.Value) { d.fingerprint = readMap(v) },
	},
	{
		name:        "candidate",
		description: "A map that is evaluated for reporting only, or off.",
		schema:      `"if": {"type": "object"}, "then": {"$ref": "#/definitions/map"}, "else": {"enum": ["off", false, null]}`,
		read:        (*routeBuilder).readCandidate,
	},
	{
		name: "retention", defaultJSON: `"24h"`,
		description: "The lifetime of a record: 1s to 365d.",
		schema:      durationSchema,
		read: func(d *routeBuilder, v strict.Value) {
			d.Retention = v.Duration(d.Retention, time.Second, 365*strict.Day)
		},
	},
	{
		name: "lease", defaultJSON: `"30s"`,
		description: "How long an attempt counts as running without a renewal: 100ms to 1h.",
		schema:      durationSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.Lease = v.Duration(d.Lease, 100*time.Millisecond, time.Hour) },
	},
	{
		name: "wait", defaultJSON: `"0s"`,
		description: "How long a duplicate waits for the first response: up to 1h.",
		schema:      durationOrZeroSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.Wait = v.Duration(d.Wait, 0, time.Hour) },
	},
	{
		name: "release", defaultJSON: `[307, 308, 401, 403, 408, 425, 429, "UNAUTHENTICATED", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED"]`,
		description: "The HTTP and gRPC statuses that mean the service did not process the request.",
		schema:      statusListSchema,
		read: func(d *routeBuilder, v strict.Value) {
			list := readStatuses(v, "a request that succeeded would run again")
			d.Release.override(list)
			d.explicitRelease.override(list)
		},
	},
	{
		name: "unknown", defaultJSON: `[502, 503, 504, "UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"]`,
		description: "The HTTP and gRPC statuses that leave the outcome of the request unknown.",
		schema:      statusListSchema,
		read: func(d *routeBuilder, v strict.Value) {
			list := readStatuses(v, "the response to a request that succeeded would be lost")
			d.Unknown.override(list)
			d.explicitUnknown.override(list)
		},
	},
	{
		name: "onUnknown", defaultJSON: `"hold"`,
		description: "Whether a key with an unknown outcome is blocked, or may be attempted again.",
		schema:      enumSchema("hold", "retry"),
		read:        func(d *routeBuilder, v strict.Value) { d.RetryUnknown = v.Choice("hold", "retry") == "retry" },
	},
	{
		name:        "resolver",
		description: "The service's endpoint that reports the outcome of a key whose outcome is unknown, or off.",
		schema:      `"if": {"type": "object"}, "then": {"$ref": "#/definitions/resolverEndpoint"}, "else": {"enum": ["off", false, null]}`,
		read:        (*routeBuilder).readResolver,
	},
	{
		name: "failurePolicy", defaultJSON: `"Fail"`,
		description: "Whether a request gets 503 or is forwarded unguarded while the store is unavailable.",
		schema:      enumSchema("Fail", "Ignore"),
		read:        func(d *routeBuilder, v strict.Value) { d.FailOpen = v.Choice("Fail", "Ignore") == "Ignore" },
	},
	{
		name: "relay", defaultJSON: `true`,
		description: "Whether to use the relay, if the settings configure one.",
		schema:      booleanSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.Relay = v.Bool(d.Relay) },
	},
	{
		name: "timeout", defaultJSON: `"60s"`,
		description: "The timeout of one relayed attempt: 10ms to 1h.",
		schema:      durationSchema,
		read: func(d *routeBuilder, v strict.Value) {
			d.Timeout = v.Duration(d.Timeout, 10*time.Millisecond, time.Hour)
		},
	},
	{
		name: "completionTimeout", defaultJSON: `"10m"`,
		description: "How long a relayed attempt continues after timeout, so that a late response is stored: up to 1h.",
		schema:      durationOrZeroSchema,
		read: func(d *routeBuilder, v strict.Value) {
			d.CompletionTimeout = v.Duration(d.CompletionTimeout, 0, time.Hour)
		},
	},
	{
		name: "maxRequestBytes", defaultJSON: `"1Mi"`,
		description: "The maximum size of a request body: up to 256Mi.",
		schema:      sizeSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.MaxRequestBytes = readSize(v) },
	},
	{
		name: "maxResponseBytes", defaultJSON: `"1Mi"`,
		description: "The maximum size of a stored response: up to 256Mi.",
		schema:      sizeSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.MaxResponseBytes = readSize(v) },
	},
	{
		name: "replayCookies", defaultJSON: `false`,
		description: "Whether Set-Cookie is stored and replayed.",
		schema:      booleanSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.ReplayCookies = v.Bool(d.ReplayCookies) },
	},
	{
		name:        "echoHeaders",
		description: "The request headers that replays and errors repeat from the current request.",
		schema:      `"type": ["array", "null"], "maxItems": 16, "items": {"$ref": "#/definitions/headerName"}`,
		read:        func(d *routeBuilder, v strict.Value) { d.EchoHeaders = readEchoHeaders(v) },
	},
	{
		name:        "correlate",
		description: "Business references by name. Each is reported as a keyed hash in the span attribute idempotency.ref.NAME.",
		schema:      correlateSchema,
		read:        func(d *routeBuilder, v strict.Value) { d.Correlate = readCorrelate(v) },
	},
	{
		name: "duplicateWindow", defaultJSON: `"off"`,
		description: "The interval within which equal requests under different keys are reported: up to 1d, or off.",
		schema:      durationOrOffSchema,
		read:        (*routeBuilder).readDuplicateWindow,
	},
}

var matchField = field[routeBuilder]{
	name: "match", missingHint: "write the method and path, such as match: POST /v1/payments",
	description: "A method and a path in the pattern syntax of net/http, such as POST /v1/payments/{id}/capture.",
	schema:      `"type": "string", "pattern": "^\\s*([A-Z]+\\s+)?/[^\\s?#;]*\\s*$"`,
	read:        (*routeBuilder).readMatch,
}

var routeFields = append([]field[routeBuilder]{matchField}, settingFields...)

func (d *routeBuilder) readMatch(value strict.Value) {
	if text, ok := value.Text(); ok {
		var err error
		if d.pattern, err = ParsePattern(text); err != nil {
			value.Errorf("%v", err)
		}
	}
}

func (d *routeBuilder) readMode(value strict.Value) {
	if value.IsOff() {
		d.Mode = Off
	} else {
		d.Mode = Mode(value.Choice(string(Enforce), string(Observe), string(Off)))
	}
}

func (d *routeBuilder) readCandidate(value strict.Value) {
	if d.candidate = nil; !value.IsOff() {
		d.candidate = readMap(value)
	}
}

func (d *routeBuilder) readDuplicateWindow(value strict.Value) {
	if d.DuplicateWindow = 0; !value.IsOff() {
		d.DuplicateWindow = value.Duration(0, 0, strict.Day)
	}
}

func readSize(value strict.Value) int { return int(value.Size(0, 1, canon.MaxBody)) }
