package main

import (
	"fmt"
	"net/http"
	"sync"
)

// chargeKey includes the account, because two accounts may choose the same key.
type chargeKey struct{ account, key string }

// payments charges for every request that reaches it.
type payments struct {
	mu          sync.Mutex
	chargeCount int
	// ledger holds each key's payment. A real service writes it in the transaction of the charge.
	ledger map[chargeKey]string
}

func (p *payments) charge(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.chargeCount++
	payment := fmt.Sprint("pay_", p.chargeCount)
	p.ledger[chargeKey{r.Header.Get("X-Account-Id"), r.Header.Get("Idempotency-Key")}] = payment
	p.mu.Unlock()
	if r.Header.Get("X-Demo-Disconnect") != "" {
		// The connection closes without a response, so the outcome is unknown to the proxy.
		panic(http.ErrAbortHandler)
	}
	writeJSON(w, http.StatusCreated, map[string]string{"payment": payment})
}

// lookUp is the policy's resolver. A charge holds the lock until it is in the ledger, so a missing key was not charged.
func (p *payments) lookUp(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	payment, found := p.ledger[chargeKey{r.Header.Get("X-Account-Id"), r.PathValue("key")}]
	p.mu.Unlock()
	if !found {
		w.Header().Set("Idempotency-Outcome", "release")
		w.WriteHeader(http.StatusNotFound)
		return
	}
	w.Header().Set("Idempotency-Outcome", "store")
	writeJSON(w, http.StatusCreated, map[string]string{"payment": payment})
}
