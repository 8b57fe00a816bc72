// Package simulation checks the product's invariants under seeded fault schedules.
//
// One goroutine drives several real gates and stores. The clock, the backend, Envoy, the relay, the upstream, the
// clients and an operator are simulated, so a run is a deterministic function of its seed:
//
//	go test ./internal/simulation -run TestInvariants -seed 42 -v
package simulation
