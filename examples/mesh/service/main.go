// Command service is the orders or the payments service of the example mesh.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"
)

func main() {
	listen := flag.String("listen", "", "the `address` to serve on")
	paymentsURL := flag.String("payments", "", "run as the orders service, and charge at this `URL`")
	flag.Parse()
	if *listen == "" {
		log.Fatal("-listen is required")
	}
	mux := http.NewServeMux()
	if *paymentsURL != "" {
		mux.Handle("POST /v1/orders", &orders{paymentsURL: *paymentsURL})
	} else {
		service := &payments{ledger: map[chargeKey]string{}}
		mux.HandleFunc("POST /v1/payments", service.charge)
		mux.HandleFunc("GET /v1/payments/by-key/{key}", service.lookUp)
	}
	server := http.Server{Addr: *listen, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
