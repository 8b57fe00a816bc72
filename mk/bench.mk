.PHONY: bench chaos

# Passes a variable as a test flag, if it is set.
test-flag = $(if $2,-$1='$2')

NODE_PEERS := e2e/bench/node/node_modules/.package-lock.json

$(NODE_PEERS): e2e/bench/node/package-lock.json
	cd e2e/bench/node && npm ci --no-audit --no-fund

# SECONDS is also a variable of the shell, so only the command line may set it.
bench: $(NODE_PEERS) ## Benchmark idemgate and comparable libraries (SET ONLY ROUNDS SECONDS KEYS BODIES BASELINE WRITE)
	cd e2e/bench && go test -tags bench -count=1 -timeout 2h -v -run TestBench \
	  $(call test-flag,set,$(SET)) $(call test-flag,only,$(value ONLY)) $(call test-flag,rounds,$(ROUNDS)) \
	  $(if $(filter command line,$(origin SECONDS)),-seconds='$(SECONDS)') $(call test-flag,keys,$(KEYS)) \
	  $(if $(BODIES),-bodies="$$(cd '$(CURDIR)' && realpath '$(BODIES)')") \
	  $(call test-flag,baseline,$(abspath $(BASELINE))) $(call test-flag,write,$(WRITE))

chaos: ## Inject faults into real Envoys and stores under load, and check the history (ONLY KEYS FAULTS SEED WRITE)
	cd e2e/chaos && go test -count=1 -timeout 2h -v -parallel 1 -full -run '(TestChaos|TestMemory)/($(value ONLY))' \
	  -keys='$(or $(KEYS),20000)' -faults='$(or $(FAULTS),40)' $(call test-flag,seed,$(SEED)) $(call test-flag,write,$(WRITE))
