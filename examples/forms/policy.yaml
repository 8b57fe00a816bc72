apiVersion: idemgate/v1
name: charges
routes:
  any-post:
    match: POST /v1/{rest...}
    # The account names the caller. The API key may rotate, so it is checked inside the record.
    scope: [{header: x-account-id}, {credential: authorization}]
    wait: 5s
    fingerprint:
      version: 1
      # metadata[trace]=... in a form is /metadata/trace.
      exclude: [/metadata]
      normalize: {/currency: lowercase}
