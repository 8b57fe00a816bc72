# The schemas of the charts' values; each value is explained in its chart's values.yaml.
# `make schemas` writes them out, and adds three things: an object with `properties` accepts no
# others, a value with a default cannot be removed unless it is `optional`, and the
# definition "policy" comes from schema/policy.schema.json.
shared:
  - &text {type: string}
  - &flag {type: boolean}
  - &object {type: object, optional: true}
  - &objects {type: array, items: {type: object}}
  - &labels {type: object, optional: true, additionalProperties: {type: string}}
  - &port {type: integer, minimum: 1, maximum: 65535}
  - &drain {type: integer, minimum: 11, maximum: 7210}
  - &seconds {type: integer, minimum: 0, maximum: 86400}
  - &delivery {enum: [initContainer, imageVolume]}
  - &reference {type: string, pattern: '^\S+$'}
  - &name {type: string, maxLength: 253, pattern: '^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$'}
  - &url {type: string, pattern: '^((memory|rediss?|valkeys?|postgres|postgresql)://\S*)?$'}
  - &size {type: [string, integer], minimum: 0, pattern: '^([0-9]+|[0-9]+(\.[0-9]+)? ?([KMG]i|[kKMG]))B?$'}
  - &duration {type: string, pattern: '^(0|([0-9]+(\.[0-9]+)?(h|ms|m|s))+)$'}
  - &key {type: string, pattern: '^(\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*)?$'}
  - &secret
    properties: {name: *name, passwordKey: *key, sealKey: *key, caKey: *key}
  - &image
    properties:
      repository: *reference
      tag: {type: string, pattern: '^(\w[\w.-]{0,127})?$'}
      digest: {type: string, pattern: '^(sha256:[0-9a-f]{64})?$'}
      pullPolicy: {enum: [Always, IfNotPresent, Never]}
  - &pullSecrets
    type: array
    items: {required: [name], properties: {name: *name}}
  - &env
    type: array
    items: {required: [name], properties: {name: *text, value: *text, valueFrom: {type: object}}}
  - &resources
    optional: true
    properties: {requests: *object, limits: *object}
  - &securityContext
    optional: true
    properties:
      allowPrivilegeEscalation: *flag
      appArmorProfile: *object
      capabilities: *object
      readOnlyRootFilesystem: *flag
      runAsGroup: {type: integer, optional: true}
      runAsNonRoot: *flag
      runAsUser: {type: integer, optional: true}
      seLinuxOptions: *object
      seccompProfile: *object

charts:
  idemgate-policy:
    properties:
      # Helm adds global to a subchart's values, and enabled is a dependency's usual condition.
      global: *object
      enabled: *flag
      attach: {enum: [sidecar, istio, injected, envoyGateway]}
      # A template rejects the empty default, with a clearer message than a schema gives.
      policy:
        type: object
        if: {minProperties: 1}
        then: {$ref: '#/definitions/policy'}
      overrideMode: {enum: ['', observe, 'off', false]}
      namespace: {type: string, pattern: '^([A-Za-z0-9][A-Za-z0-9._:/-]{0,127})?$'}
      store:
        properties:
          url: *url
          secret: *secret
          timeout: *duration
          allowEviction: *flag
          allowVolatile: *flag
          replicas: {type: integer, minimum: 0}
      cache:
        properties: {size: *size, maxAge: *duration}
      memory: *size
      replicas: {type: [integer, 'null'], minimum: 0}
      shutdownDelaySeconds: *seconds
      drainSeconds: *drain
      completionSeconds: *seconds
      service:
        properties: {port: *port, protocol: {enum: [http1, http2, client]}}
      metricsPort: *port
      lifecyclePort: *port
      env: *env
      image: *image
      imagePullSecrets: *pullSecrets
      delivery: *delivery
      imageVolumeFeatureGate: *flag
      securityContext: *securityContext
      resources: *resources
      check:
        properties: {enabled: *flag, allowForgettingKeys: *flag, nodeSelector: *labels, tolerations: *objects}
      sidecar:
        properties:
          image: *reference
          address: {type: string, pattern: '^[0-9a-fA-F.:]+$'}
          port: *port
          adminPort: *port
          concurrency: {type: integer, minimum: 1, maximum: 256}
          maxConnections: {type: integer, minimum: 1}
          accessLog: *flag
          filters: *objects
          clusters: *objects
      istio:
        properties:
          version: {type: string, pattern: '^(v?[0-9]+\.[0-9]+(\.[0-9]+([-+][0-9A-Za-z.+-]+)?)?)?$'}
          host: {enum: [auto, module, extProc]}
          workloadSelector: *labels
          extProcPort: *port
          proxyConfig: *object
          volumeMounts: {type: object, additionalProperties: {type: object, required: [mountPath]}}
          excludeInboundPorts: {type: array, items: *port}
      resourceName: *name
      injected:
        properties:
          proxy: {enum: [sidecar, istio]}
          targetRefs:
            type: array
            items: {required: [name], properties: {kind: {enum: [Service]}, name: *name}}
      envoyGateway:
        properties:
          targetRefs:
            type: array
            items:
              required: [name]
              properties:
                group: {enum: [gateway.networking.k8s.io]}
                kind: {enum: [HTTPRoute, GRPCRoute]}
                name: *name
                # A template rejects sectionName and relay, with a message that gives the alternative.
                sectionName: *name
          standalone: *flag
          mergeType: {enum: ['', StrategicMerge, JSONMerge]}
          relay: {}

  idemgate:
    properties:
      global: *object
      enabled: *flag
      store:
        properties: {url: *url, secret: *secret}
      valkey:
        properties:
          enabled: *flag
          image: *reference
          port: *port
          maxMemory: {type: string, pattern: '^[1-9][0-9]*[MG]i$'}
          resources: *resources
          persistence:
            properties:
              size: {type: string, pattern: '^[0-9.]+[MGT]i?$'}
              storageClassName: *name
          networkPolicy:
            properties:
              enabled: *flag
              from:
                type: array
                items:
                  properties: {namespaceSelector: *object, podSelector: *object, ipBlock: *object}
          podSecurityContext: *object
          nodeSelector: *labels
          tolerations: *objects
          affinity: *object
          priorityClassName: *name
      envoyGateway:
        properties:
          enabled: *flag
          name: *name
          drainSeconds: *drain
          completionSeconds: *seconds
          metricsPort: *port
          delivery: *delivery
          imageVolumeFeatureGate: *flag
          env: *env
          spec: *object
      controller:
        properties:
          enabled: *flag
          overrideMode: {enum: ['', observe, 'off', false]}
          namespaceSelector:
            optional: true
            properties: {matchLabels: *labels, matchExpressions: *objects}
          # The policy chart's schema checks these when the controller starts.
          proxy: *object
          gatewayNamespace: *name
          image: *text
          replicas: {type: integer, minimum: 0}
          resources: *resources
          nodeSelector: *labels
          tolerations: *objects
          priorityClassName: *name
      monitoring:
        properties:
          podMonitor:
            properties: {enabled: *flag, interval: *duration, labels: *labels}
          alerts:
            properties: {enabled: *flag, labels: *labels}
          dashboard:
            properties: {enabled: *flag, labels: *labels}
      image: *image
      imagePullSecrets: *pullSecrets
      securityContext: *securityContext
