# A first charge: 201.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -H 'Content-Type: application/json' -d '{"amount": 1200, "currency": "usd"}'

# A retry, written another way: the same response, with Idempotent-Replayed: true.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -H 'Content-Type: application/json' -d '{"currency":"usd","amount":1.2e3}'

# The same key with another amount: 422, naming /amount.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -H 'Content-Type: application/json' -d '{"amount": 9900, "currency": "usd"}'

# The service takes 2 s, and the client disconnects after 1 s.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-2' \
  -H 'Content-Type: application/json' -d '{"amount": 500, "currency": "usd"}' -H 'X-Demo-Delay: 2s' --max-time 1

# Its retry gets the response that it missed, and is not charged again.
sleep 2; curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-2' \
  -H 'Content-Type: application/json' -d '{"amount": 500, "currency": "usd"}'

# The service has made two payments.
curl -i http://127.0.0.1:10000/v1/payments
