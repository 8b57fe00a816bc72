apiVersion: idemgate/v1
name: api
defaults:
  scope: [{header: x-account-id}]
  key: required
routes:
  # Patterns are the public paths: rewrites come after idemgate.
  billing:
    match: POST /billing/{rest...}
  returns:
    match: POST /returns/{rest...}
