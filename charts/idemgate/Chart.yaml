apiVersion: v2
name: idemgate
description: What a platform provides once for idemgate - the store, Envoy Gateway's proxy settings, and monitoring.
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [envoy, idempotency, envoy-gateway, valkey]
