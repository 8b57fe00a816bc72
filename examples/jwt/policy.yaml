apiVersion: idemgate/v1
name: payments
routes:
  create-payment:
    match: POST /v1/payments
    key: required
    # Envoy's JWT filter sets this header from the verified token.
    scope: [{header: x-jwt-account}]
