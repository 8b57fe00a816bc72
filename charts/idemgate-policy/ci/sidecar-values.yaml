attach: sidecar
store:
  url: redis://idemgate-valkey.idemgate.svc:6379
  secret: {name: idemgate-store}
policy:
  apiVersion: idemgate/v1
  name: payments
  defaults:
    scope: [{header: x-account-id}]
  routes:
    create-payment:
      match: POST /v1/payments
      mode: observe
      fingerprint:
        version: 1
        include: [/amount, /currency]
    webhook:
      match: POST /hooks/{provider}
      keyFrom: {body: /id}
      scope: [path]
      release: [4xx, 5xx]
