.PHONY: run demo-service

run: build demo-service ## Start Envoy with idemgate and a demo service; EXAMPLE=NAME and PORT=N are optional
	@exec examples/run $(EXAMPLE)

demo-service:
	go build -o bin/demo-service ./examples/service
	go build -o bin/demo-grpc ./examples/grpc/demo
