apiVersion: idemgate/v1
name: payments
routes:
  create-payment:
    match: POST /v1/payments
    key: required
    keyFrom: {body: /idempotency_key}
    # Any client can write any location, so the account stays in the scope.
    scope: [{header: x-account-id}, {body: /location_id}]
