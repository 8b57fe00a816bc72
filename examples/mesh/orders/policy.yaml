apiVersion: idemgate/v1
name: orders
routes:
  create-order:
    match: POST /v1/orders
    scope: [{header: x-account-id}]
    correlate: {order: {body: /order_id}}
    key: required
    fingerprint: {version: 1, include: [/order_id, /item, /amount]}
    # After a 503 the order may run again: it was not saved, and its charge has a key of its own.
    release: [503]
    unknown: [502, 504]
    duplicateWindow: 60s
