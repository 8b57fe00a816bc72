//go:build bench

// Helper runs the Go processes that the benchmark puts around Envoy.
//
//	helper service ADDR        a payment service on Fiber
//	helper fiber ADDR URL      the same behind Fiber's idempotency middleware, on the Valkey at URL
//	helper forwarder ADDR      an ext_proc server with a first attempt's round trips and no work
//	helper replayer ADDR       the same for a replay
//	helper collector ADDR      an OTLP/HTTP collector that discards what it gets
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: helper KIND ADDR [URL]")
	}
	listener, err := net.Listen("tcp", os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(serve(os.Args[1], listener, os.Args[3:]))
}

func serve(kind string, listener net.Listener, args []string) error {
	switch {
	case kind == "service":
		return servePayments(listener, nil)
	case kind == "fiber" && len(args) == 1:
		middleware, err := newFiberMiddleware(args[0])
		if err != nil {
			return err
		}
		return servePayments(listener, middleware)
	case kind == "forwarder" || kind == "replayer":
		return serveProcessor(listener, kind == "replayer")
	case kind == "collector":
		return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "application/x-protobuf")
		}))
	}
	return fmt.Errorf("there is no helper %q with arguments %q", kind, args)
}
