apiVersion: idemgate/v1
name: graphql
routes:
  graphql:
    match: POST /graphql
    scope: [{header: x-account-id}]
    # Queries share the path with mutations, and need no key.
    key: optional
    # A client may send the key in either source.
    keyFrom: [{header: Idempotency-Key}, {body: /variables/requestId}]
    fingerprint:
      version: 1
      # Tracing data changes from one attempt to the next.
      exclude: [/extensions/tracing]
