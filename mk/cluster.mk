.PHONY: test-cluster

test-cluster: ## Test the charts and the controller on a real Kubernetes node in Linux namespaces; needs root (ONLY)
	e2e/cluster/run -test.v -test.timeout 40m -test.run 'TestNode/($(value ONLY))'
