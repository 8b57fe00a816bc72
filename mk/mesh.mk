.PHONY: mesh

mesh: build ## Start a gateway, orders and payments, each with its own Envoy, and Valkey and Jaeger; PORT=N is optional
	@exec examples/mesh/run
