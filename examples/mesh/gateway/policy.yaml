apiVersion: idemgate/v1
name: shop
routes:
  create-order:
    match: POST /v1/orders
    scope: [{header: x-account-id}]
    correlate: {order: {body: /order_id}}
    # The gateway only reports. The sidecars behind it enforce.
    mode: observe
    fingerprint: {version: 1, include: [/order_id, /item, /amount]}
