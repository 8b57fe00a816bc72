// Service is the application in the cluster tests' pods. It forwards each request to the test process, which
// counts and scripts it. Under the name "pause" it is the pods' sandbox process.
package main

import (
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

// upstreamAddr is the test process, on the node's bridge.
const upstreamAddr = "10.88.0.1:8000"

func main() {
	if filepath.Base(os.Args[0]) != "pause" {
		go func() { log.Fatal(serve()) }()
	}
	// There is no graceful shutdown, so a premature SIGTERM interrupts the requests in flight.
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, os.Interrupt)
	<-signals
}

func serve() error {
	// The transport would resend a request with an Idempotency-Key after an error on a reused connection.
	transport := &http.Transport{DisableKeepAlives: true}
	// A test delays the listener by holding this request.
	request, err := http.NewRequest(http.MethodGet, "http://"+upstreamAddr, nil)
	if err != nil {
		return err
	}
	deployment, _, _ := strings.Cut(os.Getenv("HOSTNAME"), "-")
	request.Header.Set("X-Test-Label", "start/"+deployment)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	response.Body.Close()

	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstreamAddr})
	proxy.Transport = transport
	return http.ListenAndServe("127.0.0.1:8080", proxy)
}
