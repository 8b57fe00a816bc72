attach: envoyGateway
envoyGateway:
  standalone: true
  targetRefs: [{name: payments}]
store:
  url: redis://idemgate-valkey.idemgate.svc:6379
  secret: {name: idemgate-store}
policy:
  apiVersion: idemgate/v1
  name: payments
  routes:
    create-payment:
      match: POST /v1/payments
      scope: [{header: x-account-id}]
      mode: observe
      fingerprint: {version: 1, include: [/amount, /currency]}
