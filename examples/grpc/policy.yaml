apiVersion: idemgate/v1
name: payments
descriptorSetFile: demo/payments.binpb
routes:
  charge:
    match: POST /demo.Payments/Charge
    key: required
    keyFrom: {body: /request_id}
    # gRPC metadata arrives as headers.
    scope: [{header: x-account-id}]
    # A retry waits for a running first attempt, and so uses up fewer of the client's attempts.
    wait: 5s
    fingerprint:
      version: 1
      exclude: [/attempt]
