apiVersion: v2
name: payments
description: A service that ships its own idemgate policy.
type: application
version: 1.0.0
dependencies:
  - name: idemgate-policy
    alias: idemgate
    version: ">=0.2.0"
    repository: file://../../charts/idemgate-policy
