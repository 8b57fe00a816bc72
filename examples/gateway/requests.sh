# The service takes 2 s, and the client hangs up after 1 s. The private listener rewrites the path.
curl -i http://127.0.0.1:10000/billing/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -H 'Content-Type: application/json' -d '{"amount": 500}' -H 'X-Demo-Delay: 2s' --max-time 1

# Its retry gets the answer that it missed.
sleep 2; curl -i http://127.0.0.1:10000/billing/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -H 'Content-Type: application/json' -d '{"amount": 500}'

# The returns service is down: Envoy's own 503.
curl -i http://127.0.0.1:10000/returns/refunds -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: refund-1' \
  -H 'Content-Type: application/json' -d '{"amount": 500}'

# Nothing was sent, so the key is free: the retry is tried afresh, and gets 503 rather than 409.
curl -i http://127.0.0.1:10000/returns/refunds -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: refund-1' \
  -H 'Content-Type: application/json' -d '{"amount": 500}'

# The service has made one payment.
curl -i http://127.0.0.1:10000/billing/payments
