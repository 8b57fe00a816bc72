apiVersion: idemgate/v1
name: payments
defaults:
  # In production an earlier filter sets this header; examples/jwt shows how.
  scope: [{header: x-account-id}]
routes:
  create-payment:
    match: POST /v1/payments
    key: required
    fingerprint:
      version: 1
      include: [/amount, /currency, /customer/id]
  capture-payment:
    match: POST /v1/payments/{id}/capture
    key: required
