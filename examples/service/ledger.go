package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	maxBody  = 4 << 20
	maxDelay = time.Minute
)

// ledger counts the operations that the service has executed.
type ledger struct {
	payments, captures, events atomic.Int64
}

type payment struct {
	ID       string      `json:"id"`
	Status   string      `json:"status"`
	Amount   json.Number `json:"amount,omitempty"`
	Currency string      `json:"currency,omitempty"`
}

func (l *ledger) register(mux *http.ServeMux) {
	mux.HandleFunc("POST /v1/payments", l.charge)
	mux.HandleFunc("POST /v1/payments/{id}/capture", l.capture)
	mux.HandleFunc("POST /hooks/{provider}", l.receiveEvent)
	mux.HandleFunc("GET /v1/payments", l.serveTotals)
}

// charge accepts JSON or a form. The header X-Demo-Delay, such as "2s", delays the response.
func (l *ledger) charge(w http.ResponseWriter, r *http.Request) {
	p := readPayment(w, r)
	p.ID, p.Status = fmt.Sprintf("pay_%d", l.payments.Add(1)), "succeeded"
	log.Printf("charged %s", p.ID)
	if delay, err := time.ParseDuration(r.Header.Get("X-Demo-Delay")); err == nil {
		time.Sleep(min(delay, maxDelay))
	}
	w.Header().Set("Location", "/v1/payments/"+p.ID)
	writeJSON(w, http.StatusCreated, p)
}

// readPayment ignores parse errors, so that the examples accept any body.
func readPayment(w http.ResponseWriter, r *http.Request) payment {
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	var p payment
	if amount := r.PostFormValue("amount"); amount != "" {
		_ = json.Unmarshal([]byte(amount), &p.Amount)
		p.Currency = r.PostFormValue("currency")
	} else {
		_ = json.NewDecoder(r.Body).Decode(&p)
	}
	return p
}

func (l *ledger) capture(w http.ResponseWriter, r *http.Request) {
	l.captures.Add(1)
	log.Printf("captured %q", r.PathValue("id"))
	writeJSON(w, http.StatusOK, payment{ID: r.PathValue("id"), Status: "captured"})
}

// receiveEvent fails without taking effect if the request has the header X-Demo-Fail.
func (l *ledger) receiveEvent(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("X-Demo-Fail") != "" {
		writeJSON(w, http.StatusInternalServerError, map[string]string{"error": "try again"})
		return
	}
	log.Printf("handled an event from %q", r.PathValue("provider"))
	writeJSON(w, http.StatusOK, map[string]int64{"handled": l.events.Add(1)})
}

func (l *ledger) serveTotals(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK, map[string]int64{
		"payments": l.payments.Load(), "captures": l.captures.Load(), "events": l.events.Load(),
	})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Printf("writing the response: %v", err)
	}
}
