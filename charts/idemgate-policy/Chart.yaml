apiVersion: v2
name: idemgate-policy
description: Ships one service's Idempotency-Key policy, and attaches idemgate to that service.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [envoy, idempotency, istio, envoy-gateway]
