.PHONY: bench-canon bench-canon-kinds

bench-canon: ## Time the JSON fingerprint beside jsontext, over generated bodies or BODIES=DIR
	@go run ./canon/internal/bench $(if $(BODIES),"$(BODIES)")

bench-canon-kinds: ## Time the fingerprint for each kind of body and each option
	go test -run '^$$' -bench . -benchtime 200ms ./canon
