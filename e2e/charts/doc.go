// Package charts tests the Helm charts with real components: Helm, a Kubernetes API server, Envoy and Valkey.
//
// No kubelet or mesh control plane runs. The tests simulate them from the rendered
// resources: they populate volumes, run containers' commands as processes, and patch listeners.
package charts
