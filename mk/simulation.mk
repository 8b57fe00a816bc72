.PHONY: simulate simulate-mutations

simulate: ## Run SCHEDULES=100000 seeded fault schedules, or print the one with SEED=N
	go test -count=1 -timeout 0 -v -run '^TestInvariants$$' ./internal/simulation -schedules $(or $(SCHEDULES),100000) -seed $(or $(SEED),0)

simulate-mutations: ## Apply each mutation to a copy of the product, and expect the simulation to detect it
	@go run ./internal/simulation/mutation $(ONLY)
