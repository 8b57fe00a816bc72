# Every setting, at a value other than its default.
apiVersion: idemgate/v1
name: payments
hosts: [API.example.com., "[::1]"]
defaults:
  scope: [{header: X-Account-Id}]
  retention: 7d
  candidate: {exclude: [/metadata]}
routes:
  create:
    match: POST /v1/payments
    scope: [peer, {header: x-tenant}, {credential: Authorization}, path, {body: /account}, host]
    key: required
    keyFrom: {body: /key}
    mode: observe
    enforcePercent: 10
    fingerprint:
      version: 2
      include: [/amount, /items/*]
      exclude: [/items/*/note]
      headers: [Stripe-Account]
      ignoreQuery: [trace]
      missing: distinct
      numbers: double
      normalize: {/amount: decimal}
    candidate: off
    retention: 1h
    lease: 5s
    wait: 1s
    release: [4xx, 307]
    unknown: ["500"]
    onUnknown: retry
    failurePolicy: Ignore
    relay: false
    timeout: 10s
    maxRequestBytes: 64Ki
    maxResponseBytes: 2048
    replayCookies: true
    duplicateWindow: 1m
  refund:
    match: POST /v1/refunds
