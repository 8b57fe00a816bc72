# The tasks of one area are in its file under mk/. A "## text" after a target shows in "make help".

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help

VERSION := $(shell sed -n 's/^const Number = "\(.*\)"/\1/p' internal/version/version.go)
TOOL := $(CURDIR)/scripts/tool

include $(sort $(wildcard mk/*.mk))

.PHONY: help build library cli test test-quick test-unit test-e2e lint clean

# The compiler and the linters spend much of a cold run collecting garbage.
library cli dist lint: export GOGC = 400
library cli dist lint: export GOMEMLIMIT = 4GiB

help: ## List the tasks
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST) | sort

build: library cli ## Build bin/libidemgate.so and bin/idemgate

library:
	go build -buildmode=c-shared -o bin/libidemgate.so ./cmd/libidemgate
	@rm -f bin/libidemgate.h

cli:
	go build -o bin/idemgate ./cmd/idemgate

test: test-unit test-e2e ## Install what the tests need, and run all of them

test-quick: ## Run the tests that need no server, for the inner loop
	go test ./internal/httpmsg ./internal/budget ./canon/... ./policy/... ./store ./store/memory/... ./filter

# The packages without goroutines, and the single-threaded simulation, are too slow under the race detector to gain from it.
SEQUENTIAL := /(canon.*|internal/(simulation|openapi|doctor|strict).*|tools/.*|examples/.*|cmd/.*|schema|policy)$$

test-unit:
	go test $$(go list ./... | grep -E '$(SEQUENTIAL)')
	go test -race $$(go list ./... | grep -vE '$(SEQUENTIAL)')

test-e2e:
	cd e2e && go test -count=1 -timeout 20m ./...

lint: ## Run go vet and golangci-lint on all code
	for module in . e2e controller tools/dist tools/gatewaycheck; do (cd $$module && go vet -tags bench,clone,cluster ./... && "$$($(TOOL) golangci-lint)" run --allow-serial-runners ./...); done

clean: ## Remove what was built; installed tools stay in .cache
	rm -rf bin dist
