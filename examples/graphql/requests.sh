# The service is throttled: the status is 200, but its Idempotency-Outcome header releases the key.
curl -i http://127.0.0.1:10000/graphql -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' -H 'X-Demo-Throttle: yes' \
  -d '{"operationName": "Charge", "variables": {"requestId": "order-1", "amount": 1200}}'

# The retry is executed.
curl -i http://127.0.0.1:10000/graphql -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"operationName": "Charge", "variables": {"requestId": "order-1", "amount": 1200}}'

# Another retry, with the key in the header, gets the stored response.
curl -i http://127.0.0.1:10000/graphql -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' -H 'Idempotency-Key: order-1' \
  -d '{"operationName": "Charge", "variables": {"amount": 1200}}'

# The same key with another amount: 422, naming /variables/amount.
curl -i http://127.0.0.1:10000/graphql -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"operationName": "Charge", "variables": {"requestId": "order-1", "amount": 9900}}'

# A query needs no key. The service has made one charge.
curl -i http://127.0.0.1:10000/graphql -H 'X-Account-Id: acct_1' -H 'Content-Type: application/json' \
  -d '{"operationName": "ChargeCount"}'
