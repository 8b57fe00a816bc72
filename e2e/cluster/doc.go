// Package cluster tests the charts, the image and the controller on a real Kubernetes node.
// Its tests run only inside the namespaces that "make test-cluster" creates.
package cluster
