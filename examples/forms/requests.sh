# A first charge: 201.
curl -i http://127.0.0.1:10000/v1/payments -u key_one: -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -d amount=1200 -d currency=usd -d 'card[token]=tok_1' -d 'metadata[attempt]=1'

# A retry in another order, with other metadata: a replay.
curl -i http://127.0.0.1:10000/v1/payments -u key_one: -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -d 'metadata[attempt]=2' -d 'card%5Btoken%5D=tok_1' -d currency=USD -d amount=1200

# Another card: 422, naming /card/token.
curl -i http://127.0.0.1:10000/v1/payments -u key_one: -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -d amount=1200 -d currency=usd -d 'card[token]=tok_2'

# Another API key: 409 CallerChanged, with no second charge and no sight of the first.
curl -i http://127.0.0.1:10000/v1/payments -u key_two: -H 'X-Account-Id: acct_1' -H 'Idempotency-Key: order-1' \
  -d amount=1200 -d currency=usd -d 'card[token]=tok_1'

# The service has made one payment.
curl -i http://127.0.0.1:10000/v1/payments
