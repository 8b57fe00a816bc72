# Where the policy is enforced:
#   sidecar       an Envoy container in the service's pods; needs no mesh
#   istio         the Istio proxy of the service's pods, on its inbound side
#   injected      a sidecar or Istio's proxy, set up by the platform's controller
#   envoyGateway  Envoy Gateway, on the service's HTTPRoutes
attach: sidecar

# The policy document, as `idemgate check` reads it. Required. For example:
#   policy:
#     apiVersion: idemgate/v1
#     name: payments
#     routes:
#       create-payment:
#         match: POST /v1/payments
#         scope: [{header: x-account-id}]
#         mode: observe
# One route is then rolled out by --set policy.routes.create-payment.mode=enforce.
# A null removes what an earlier values file set.
policy: {}

# Overrides the mode of every route: "observe" stops enforcement, and "off" disables the filter.
# It never enables a route whose own mode is off.
overrideMode: ""

# Separates this enforcement point's records from others in the same store. The default is
# <Kubernetes namespace>.<release>.service, or .gateway under envoyGateway. Give releases that
# serve the same clients (blue and green) the same value. The check rejects a change to it.
namespace: ""

store:
  # redis://, rediss:// or postgres://, without a password. Required.
  # memory:// is for evaluation only: it requires `replicas: 1`, and a restart loses every record.
  url: ""
  secret:
    # A Secret in this namespace with the keys below. Required, except for memory://.
    # Under envoyGateway, the one that the platform chart mounts into the gateway.
    name: ""
    # The key of the store's password. Empty for a store without one.
    passwordKey: password
    # The key of the secret that encrypts records and keys their hashes (store.secretsFile).
    sealKey: seal
    # The key of the CA certificates that verify the store. Empty for the system's.
    caKey: ""
  # Every other setting of the filter's `store` may be given too:
  # timeout: 500ms
  # allowEviction: false
  # allowVolatile: false
  # replicas: 1

# The filter's cache of finished records, such as {size: 64Mi, maxAge: 30s}.
cache: {}

# The filter's limit for all bodies, waiters and pending saves together.
# The container's memory limit is derived from it; see resources.
memory: 256Mi

# How many pods enforce the policy. Only memory:// requires it, and it must then be 1.
replicas: null

# A stopping pod exits as soon as nothing is in flight. The next three values limit that wait. They
# are not derived from the policy, so that a change of policy restarts no pod. Under envoyGateway,
# use the platform chart's envoyGateway.drainSeconds and envoyGateway.completionSeconds.

# How long a stopping pod accepts new connections, while load balancers remove its address.
shutdownDelaySeconds: 5
# How long it waits for clients' requests. It must be at least shutdownDelaySeconds + 5 + any route's wait + timeout.
drainSeconds: 75
# How much longer it waits for relayed attempts. It must be at least any route's completionTimeout.
completionSeconds: 600

service:
  # The port on which the service's container accepts cleartext HTTP from 127.0.0.1.
  # Not used under envoyGateway.
  port: 8080
  # The protocol that the service receives:
  #   http1   HTTP/1.1. Under istio, the protocol that Istio selects from the Service's port.
  #   http2   HTTP/2 for all requests. Use it for a gRPC server.
  #   client  The version that the client used, for a service that accepts both on one port.
  protocol: http1

# The port of the filter's /metrics, /readyz and /policies.
# Under envoyGateway, use the platform chart's envoyGateway.metricsPort.
metricsPort: 9464

# The port on which the kubelet reaches the lifecycle container, for readiness and preStop hooks.
lifecyclePort: 9465

# Environment variables for the process that runs the filter, in Kubernetes' form: OTEL_* for
# traces. In an Istio proxy only plain values work. Under envoyGateway the platform chart sets them.
env: []

# The image that `make dist` builds, wherever you pushed it.
image:
  repository: idemgate
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:...; replaces the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the check's pod. The service's own pods need them too.
imagePullSecrets: []

# How the module reaches Envoy's container: initContainer copies it on any cluster;
# imageVolume mounts the image, from Kubernetes 1.35.
delivery: initContainer
# Permits imageVolume on an earlier cluster that enables the ImageVolume feature gate.
imageVolumeFeatureGate: false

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

# For the container that runs the filter: the Envoy sidecar, Istio's proxy, or the ext_proc server.
# limits.memory defaults to the minimum that memory and cache.size require: 768Mi, or 1184Mi for
# Istio's proxy. Rendering stops if you set a lower limit.
resources:
  requests: {cpu: 100m, memory: 192Mi}
  limits: {}

# A Job that runs `idemgate check` before each install and upgrade, and stops it on a bad policy.
check:
  enabled: true
  # Permits an upgrade that changes namespace, store.url, the policy's name, or a route's scope or keyFrom.
  # Retries of requests made before such an upgrade run a second time.
  allowForgettingKeys: false
  nodeSelector: {}
  tolerations: []

sidecar:
  # Envoy 1.39 or later, with glibc.
  image: envoyproxy/envoy:distroless-v1.40.2
  # The address on which Envoy listens. Use "::" on an IPv6 cluster.
  address: 0.0.0.0
  port: 10000
  # Envoy's own admin interface, on 127.0.0.1 only.
  adminPort: 9901
  # Envoy's worker threads.
  concurrency: 2
  # Envoy closes new client connections above this number.
  maxConnections: 8192
  # Logs one line per request to standard output, with the fingerprint and the outcome.
  accessLog: true
  # Envoy HTTP filters to run before idemgate, such as a JWT filter that sets the scope
  # header, and the clusters they need. Both are written to a ConfigMap, so they must contain no secrets.
  filters: []
  clusters: []

istio:
  # The oldest Istio among the service's proxies, such as "1.31", in quotes. Required; from 1.29.
  version: ""
  # module runs in the proxy, from Istio 1.31. extProc runs in a container beside it.
  # auto selects the module if the version supports it.
  host: auto
  # Labels that a pod must have besides those of the podLabels helper.
  workloadSelector: {}
  # The ext_proc server's port, on 127.0.0.1 only.
  extProcPort: 9002
  # The podAnnotations helper writes three annotations that a pod can have only once.
  # Put the service's own values for them here:
  # proxy.istio.io/config
  proxyConfig: {}
  # sidecar.istio.io/userVolumeMount, keyed by volume name
  volumeMounts: {}
  # traffic.sidecar.istio.io/excludeInboundPorts
  excludeInboundPorts: []

# The name of the IdempotencyPolicy that the controller reads. Defaults to the release's name.
resourceName: ""

# With attach: injected, the platform sets the store, the image and the proxy's settings. Of this
# chart's other values, only policy, namespace, service, drainSeconds, completionSeconds,
# overrideMode and check.allowForgettingKeys apply.
injected:
  # The value of the label idemgate.io/inject that the podLabels helper prints: sidecar or istio.
  proxy: sidecar
  # The Services whose pods enforce the policy, such as [{name: payments}]. Defaults to the release's name.
  targetRefs: []

envoyGateway:
  # By default the chart renders only an IdempotencyPolicy, for the platform's controller. On a platform without
  # the controller, true renders the EnvoyExtensionPolicy itself, with this chart's store and mergeType.
  standalone: false
  # The service's HTTPRoutes in this namespace, such as [{name: payments}]. Required.
  # With recomputeRoute, also list the HTTPRoute that a request matches before it is rerouted.
  targetRefs: []
  # Keeps the extensions of a policy on the Gateway in effect on these routes. Empty replaces them.
  mergeType: StrategicMerge
