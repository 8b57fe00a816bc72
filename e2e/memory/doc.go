// Package memory checks that no caller can exhaust the proxy's memory, or take it from another caller.
// It measures the resident memory of the whole Envoy process. To run at ten times the load:
//
//	go test ./memory -v -scale 10
package memory
