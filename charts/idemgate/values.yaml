store:
  # An existing store: redis://, rediss:// or postgres://, without a password.
  # It needs valkey.enabled: false.
  url: ""
  # A Secret that you create; the chart never contains a secret's value. It must exist in this
  # namespace for the bundled Valkey, and in every namespace whose pods run the filter.
  secret:
    name: idemgate-store
    # The key of the store's password. Empty for an existing store without one.
    passwordKey: password
    # The key of the secret that encrypts records and keys their hashes (store.secretsFile).
    sealKey: seal
    # The key of the CA certificates that verify the store. Empty for the system's.
    caKey: ""

# One Valkey that syncs every write to its volume and evicts nothing. It has no replica: while
# it restarts, guarded requests get 503. For higher availability, use an existing store.
valkey:
  enabled: true
  # Needs sh, grep and sha256sum in addition to valkey-server and valkey-cli.
  image: valkey/valkey:9.1.0
  port: 6379
  # At this size Valkey rejects new keys. In Mi or Gi, and at most 40% of the memory limit:
  # responses can add an eighth, and a rewrite of the append-only file can copy all the data.
  maxMemory: 512Mi
  resources:
    requests: {cpu: 100m, memory: 640Mi}
    limits: {memory: 1280Mi}
  persistence:
    size: 4Gi
    # Empty for the cluster's default.
    storageClassName: ""
  networkPolicy:
    enabled: true
    # The peers that may connect. The policy chart's pods and the gateway's carry this label.
    from:
      - namespaceSelector: {}
        podSelector:
          matchLabels: {idemgate/store-client: "true"}
  podSecurityContext:
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# An EnvoyProxy for Envoy Gateway 1.10 or later, with the module mounted and ordered after
# authorisation and rate limits. Name it in a GatewayClass's parametersRef.
envoyGateway:
  enabled: false
  # Defaults to this release's own name for its objects.
  name: ""
  # The minimum drain time of a gateway pod. Services use the same value for drainSeconds.
  drainSeconds: 75
  # How much longer it waits for relayed attempts. Services use the same value for completionSeconds.
  completionSeconds: 600
  # The port of the filter's /metrics. Services use the same value for metricsPort.
  metricsPort: 9464
  # How the module reaches Envoy's container: initContainer copies it on any cluster;
  # imageVolume mounts the image, from Kubernetes 1.35.
  delivery: initContainer
  # Permits imageVolume on an earlier cluster that enables the ImageVolume feature gate.
  imageVolumeFeatureGate: false
  # Environment variables for Envoy's container, in Kubernetes' form: OTEL_* for traces.
  env: []
  # The rest of the EnvoyProxy's spec. idemgate's entries are added to its lists and maps.
  spec: {}

# The controller for IdempotencyPolicy and IdempotencyRequirement resources. It gives every proxy
# this chart's `store` and `image`, and creates the Secret store.secret.name if that does not exist.
controller:
  enabled: false
  # Overrides the mode of every route in the cluster: "observe" stops enforcement, and "off"
  # disables the filter. It never enables a route whose own mode is off.
  overrideMode: ""
  # The namespaces whose pods may be injected. Each receives a copy of the store's Secret.
  namespaceSelector:
    matchLabels: {idemgate.io/enabled: "true"}
  # Values of the idemgate-policy chart for every proxy, such as sidecar.image, resources,
  # memory, env and store.timeout. Pods can use Istio's proxy once istio.version is set.
  proxy: {}
  # The namespace of Envoy Gateway's proxy pods, with envoyGateway.enabled.
  gatewayNamespace: envoy-gateway-system
  # The controller's own image, as a full reference. Defaults to `image`.
  image: ""
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

monitoring:
  # A PodMonitor for every pod that runs the filter, in all namespaces. Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 30s
    # The labels by which your Prometheus selects monitors.
    labels: {}
  # A PrometheusRule with the alerts. Needs the Prometheus Operator.
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard.
  dashboard:
    enabled: true
    # The labels by which your Grafana discovers dashboards.
    labels: {grafana_dashboard: "1"}

# The image that `make dist` builds, wherever you pushed it.
image:
  repository: idemgate
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:...; replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For Valkey's pod and the gateway's.
imagePullSecrets: []

# For every container that this chart defines.
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault
