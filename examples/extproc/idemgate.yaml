# Settings for "idemgate serve" beside examples/extproc/envoy.yaml.
policies: examples/policies
relay: {service: "http://127.0.0.1:10001", cluster: service}
store:
  # For one process. Replicas need a shared store: see docs/stores.md.
  url: memory://
admin: 127.0.0.1:10002
