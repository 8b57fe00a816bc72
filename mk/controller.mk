.PHONY: controller crds test-controller bench-controller

controller test-controller: export GOGC = 400

controller: ## Build bin/idemgate-controller
	go build -C controller -o ../bin/idemgate-controller .

crds: ## Write the CustomResourceDefinitions, after a change to the policy's schema or to controller/api
	go generate -C controller ./internal/crd

test: test-controller

test-controller:
	go test -C controller -count=1 -timeout 15m ./...

bench-controller: ## Measure the controller with 200 and 2,000 policies on a real API server
	go test -C controller -count=1 -timeout 30m -tags bench -run TestScale -v .
