apiVersion: idemgate/v1
name: payments
routes:
  create-payment:
    match: POST /v1/payments
    scope: [{header: x-account-id}]
    correlate: {order: {body: /order_id}}
    key: required
    fingerprint: {version: 1, include: [/order_id, /amount]}
    duplicateWindow: 60s
    # Ten seconds suit a demonstration. In production, allow for the longest delay on the way to the service.
    resolver: {path: "/v1/payments/by-key/{key}", after: 10s}
