// Package differential checks that an idempotency key changes nothing else. Each test sends one
// request without a key and with one, and compares what the service and the client receive.
// A configuration in which they differ must fail "idemgate doctor".
package differential
