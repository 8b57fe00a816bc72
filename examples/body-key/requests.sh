# A first charge: 201.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"idempotency_key": "sale-1", "location_id": "north", "amount": 1200}'

# A retry: a replay.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"amount": 1200, "location_id": "north", "idempotency_key": "sale-1"}'

# Another location numbers its sales by itself: a second charge.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"idempotency_key": "sale-1", "location_id": "south", "amount": 700}'

# No key: 400 KeyMissing.
curl -i http://127.0.0.1:10000/v1/payments -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"location_id": "north", "amount": 1200}'

# The service has made two payments.
curl -i http://127.0.0.1:10000/v1/payments
