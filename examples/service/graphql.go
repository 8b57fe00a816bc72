package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"sync/atomic"
)

// graphQLHandler serves two persisted GraphQL operations, which a client selects by operationName.
type graphQLHandler struct{ chargeCount atomic.Int64 }

func (h *graphQLHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request struct {
		OperationName string
		Variables     struct{ Amount int64 }
	}
	w.Header().Set("Content-Type", "application/json")
	switch err := json.NewDecoder(r.Body).Decode(&request); {
	case err != nil:
		rejectOperation(w, "BAD_REQUEST")
	case r.Header.Get("X-Demo-Throttle") != "":
		rejectOperation(w, "THROTTLED")
	case request.OperationName == "Charge":
		id := h.chargeCount.Add(1)
		log.Printf("charged %d as charge_%d", request.Variables.Amount, id)
		fmt.Fprintf(w, `{"data":{"charge":{"id":"charge_%d","amount":%d}}}`+"\n", id, request.Variables.Amount)
	case request.OperationName == "ChargeCount":
		fmt.Fprintf(w, `{"data":{"chargeCount":%d}}`+"\n", h.chargeCount.Load())
	default:
		rejectOperation(w, "PERSISTED_QUERY_NOT_FOUND")
	}
}

// rejectOperation responds with a GraphQL error, and tells idemgate that nothing was executed.
func rejectOperation(w http.ResponseWriter, code string) {
	w.Header().Set("Idempotency-Outcome", "release")
	fmt.Fprintf(w, `{"errors":[{"message":"the operation was not executed","extensions":{"code":%q}}]}`+"\n", code)
}
