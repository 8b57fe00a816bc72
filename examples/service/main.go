// Command service is the API behind the examples. It ignores idempotency keys:
// every request that reaches it takes effect.
package main

import (
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:10001", "the address to listen on")
	flag.Parse()
	log.SetOutput(os.Stdout)
	log.SetFlags(0)
	log.SetPrefix("service: ")

	mux := http.NewServeMux()
	new(ledger).register(mux)
	mux.Handle("POST /graphql", new(graphQLHandler))
	issuer, err := newIssuer()
	if err != nil {
		log.Fatal(err)
	}
	issuer.register(mux)

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}
