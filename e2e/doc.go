// Package e2e tests idemgate from the outside, on real Envoys and real stores.
//
// TestTable runs one table of cases on every host, Envoy version and protocol, with and without the relay. The other
// tests start their own processes. To run a subset:
//
//	go test -run 'TestTable/module-1.40/.*replay' .
//
// "Draft" in a test's name refers to a section of draft-ietf-httpapi-idempotency-key-header.
package e2e
