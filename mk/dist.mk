.PHONY: dist schemas test-clone

DIST ?= dist
# The tests empty this, to reuse what the other builds have compiled.
DIST_FLAGS ?= -trimpath
# The public roots for the image, in which the ext_proc server may need them to reach a store.
CA_BUNDLE ?= $(firstword $(wildcard /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt))

dist: ## Build the archive, the image, the chart packages and their checksums in dist/
	work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	go build $(DIST_FLAGS) -ldflags '-s -w' -buildmode=c-shared -o "$$work/libidemgate.so" ./cmd/libidemgate; \
	CGO_ENABLED=0 go build $(DIST_FLAGS) -ldflags '-s -w' -o "$$work/" ./cmd/idemgate ./tools/idemgate-pod; \
	CGO_ENABLED=0 go build -C controller $(DIST_FLAGS) -ldflags '-s -w' -o "$$work/idemgate-controller" .; \
	"$$($(TOOL) helm)" package --version $(VERSION) --app-version $(VERSION) --destination "$$work" charts/idemgate charts/idemgate-policy >/dev/null; \
	go run -C tools/dist . -version $(VERSION) -source "$(CURDIR)" -built "$$work" -roots "$(CA_BUNDLE)" -out "$(abspath $(DIST))"

schemas: ## Write the JSON schemas, after a change to a policy field, a setting or a chart's values
	go generate ./schema
	go run ./tools/chartschema

test-clone: ## Check that "make run" works in a fresh clone of HEAD
	cd e2e && go test -count=1 -timeout 30m -tags clone -run TestFreshClone ./dist
