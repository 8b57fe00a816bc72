# A first charge by alice: 201. The demo service also issues the tokens.
curl -i http://127.0.0.1:10000/v1/payments --oauth2-bearer "$(curl -s http://127.0.0.1:10001/token/alice)" \
  -H 'Idempotency-Key: order-1' -H 'Content-Type: application/json' -d '{"amount": 1200}'

# A retry with a fresh token: a replay.
curl -i http://127.0.0.1:10000/v1/payments --oauth2-bearer "$(curl -s http://127.0.0.1:10001/token/alice)" \
  -H 'Idempotency-Key: order-1' -H 'Content-Type: application/json' -d '{"amount": 1200}'

# bob uses the same key and claims to be alice: a charge of his own.
curl -i http://127.0.0.1:10000/v1/payments --oauth2-bearer "$(curl -s http://127.0.0.1:10001/token/bob)" \
  -H 'X-Jwt-Account: alice' -H 'Idempotency-Key: order-1' -H 'Content-Type: application/json' -d '{"amount": 1200}'

# No token: 401 from the JWT filter, and no replay.
curl -i http://127.0.0.1:10000/v1/payments \
  -H 'X-Jwt-Account: alice' -H 'Idempotency-Key: order-1' -H 'Content-Type: application/json' -d '{"amount": 1200}'

# The service has made two payments.
curl -i http://127.0.0.1:10001/v1/payments
