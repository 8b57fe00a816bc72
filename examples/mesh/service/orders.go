package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
)

// orders charges first and saves second, so a retry after a failed save charges again, unless the payments proxy has a record for the key.
type orders struct {
	paymentsURL string
}

func (o *orders) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var order struct {
		ID     string `json:"order_id"`
		Amount int64  `json:"amount"`
	}
	if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
		writeJSON(w, http.StatusBadRequest, map[string]string{"error": err.Error()})
		return
	}
	body, _ := json.Marshal(order) // A string and a number always encode.
	// An order makes one charge, so the charge can use the order's own key.
	key := r.Header.Get("Idempotency-Key")
	if r.Header.Get("X-Demo-Random-Key") != "" {
		// This is the bug that idemgate trace reports as repeated_call.
		key = rand.Text()
	}
	payment, err := o.charge(r, key, body)
	switch {
	case err != nil:
		writeJSON(w, http.StatusServiceUnavailable, map[string]string{"error": err.Error()})
	case r.Header.Get("X-Demo-Fail") != "":
		writeJSON(w, http.StatusServiceUnavailable, map[string]string{"error": "charged " + payment + ", but could not save the order"})
	default:
		writeJSON(w, http.StatusCreated, map[string]string{"order": order.ID, "payment": payment})
	}
}

func (o *orders) charge(order *http.Request, key string, body []byte) (payment string, err error) {
	call, err := http.NewRequestWithContext(order.Context(), http.MethodPost, o.paymentsURL, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	call.Header.Set("Content-Type", "application/json")
	if key != "" {
		call.Header.Set("Idempotency-Key", key)
	}
	for _, name := range []string{"X-Account-Id", "Traceparent", "Tracestate", "X-Request-Id", "X-Demo-Disconnect"} {
		call.Header[name] = order.Header[name]
	}
	response, err := http.DefaultClient.Do(call)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusCreated {
		return "", fmt.Errorf("payments returned %s", response.Status)
	}
	var charged struct {
		Payment string `json:"payment"`
	}
	err = json.NewDecoder(response.Body).Decode(&charged)
	return charged.Payment, err
}

func writeJSON(w http.ResponseWriter, status int, fields map[string]string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(fields); err != nil {
		log.Print(err)
	}
}
