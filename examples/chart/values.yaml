# The service. It listens on idemgate.service.port.
image: payments:1.0.0
replicas: 2

# The Gateway for the service's HTTPRoute, which is rendered under idemgate.attach: envoyGateway.
gateway: {name: public, namespace: gateways}

idemgate:
  attach: sidecar
  service:
    port: 8080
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
