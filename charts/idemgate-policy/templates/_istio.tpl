{{- define "idemgate-policy.istio.annotations" -}}
{{- $istio := .Values.istio -}}
{{- $proxy := deepCopy ($istio.proxyConfig | default dict) -}}
{{- $_ := set $proxy "terminationDrainDuration" (printf "%ds" (include "idemgate-policy.maxDrainSeconds" . | int)) -}}
{{- $mounts := deepCopy ($istio.volumeMounts | default dict) -}}
{{- if eq (include "idemgate-policy.host" .) "module" -}}
  {{- range include "idemgate-policy.volumeMounts" . | fromYamlArray -}}
    {{- $_ := set $mounts .name (omit . "name") -}}
  {{- end -}}
  {{- range .Values.env -}}
    {{- $_ := set $proxy "proxyMetadata" (set ($proxy.proxyMetadata | default dict) .name (.value | default "")) -}}
  {{- end -}}
  {{- $resources := include "idemgate-policy.resources" . | fromYaml -}}
{{/* Istio discards all of its default resources if a pod has any of these four annotations. */ -}}
sidecar.istio.io/proxyCPU: {{ dig "requests" "cpu" "100m" $resources | toJson | trimAll "\"" | quote }}
sidecar.istio.io/proxyCPULimit: {{ dig "limits" "cpu" "2" $resources | toJson | trimAll "\"" | quote }}
sidecar.istio.io/proxyMemory: {{ dig "requests" "memory" "128Mi" $resources | toJson | trimAll "\"" | quote }}
sidecar.istio.io/proxyMemoryLimit: {{ toJson $resources.limits.memory | trimAll "\"" | quote }}
{{ if eq .Values.delivery "initContainer" -}}
{{/* A native sidecar would start before the init container copies the module, and never become ready. */ -}}
sidecar.istio.io/nativeSidecar: "false"
{{ end -}}
{{- end -}}
{{- with $mounts -}}
sidecar.istio.io/userVolumeMount: {{ toJson . | toJson }}
{{ end -}}
proxy.istio.io/config: {{ toJson $proxy | toJson }}
traffic.sidecar.istio.io/excludeInboundPorts: {{ concat ($istio.excludeInboundPorts | default list) (list .Values.metricsPort .Values.lifecyclePort) | join "," | quote }}
{{- end -}}

{{/*
The ext_proc server. It has no startup probe: Istio routes probes through its
proxy, which may be waiting for this container to start.
*/}}
{{- define "idemgate-policy.istio.container" -}}
{{ include "idemgate-policy.container" . }}
command: [/idemgate, serve, --config, /etc/idemgate/config/settings.json, --listen, "127.0.0.1:{{ int .Values.istio.extProcPort }}", --drain-timeout, {{ int .Values.drainSeconds }}s]
ports:
  - {name: idemgate-admin, containerPort: {{ int .Values.metricsPort }}}
readinessProbe:
  httpGet: {path: /readyz, port: {{ int .Values.metricsPort }}}
  periodSeconds: 2
{{- end -}}

{{/* Envoy buffers a guarded body for the server, so its limit must exceed the largest maxRequestBytes. */}}
{{- define "idemgate-policy.istio.bufferBytes" -}}
{{- add (include "idemgate-policy.maxRequestBytes" .) 1048576 -}}
{{- end -}}

{{- define "idemgate-policy.istio.extProcCluster" -}}
{{ include "idemgate-policy.localCluster" (list "idemgate" .Values.istio.extProcPort) }}
typed_extension_protocol_options:
  envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
    "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
    explicit_http_config:
      http2_protocol_options: {}
{{- end -}}

{{- define "idemgate-policy.istio.extProcFilter" -}}
name: idemgate
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
  grpc_service:
    envoy_grpc: {cluster_name: idemgate}
  failure_mode_allow: false
  processing_mode:
    request_header_mode: SEND
    response_header_mode: SEND
  allow_mode_override: true
  message_timeout: 10s
  max_message_timeout: 3600s
  mutation_rules:
    allow_expression: {regex: "x-envoy-(max-retries|upstream-rq-per-try-timeout-ms)"}
  request_attributes:
    - xds.cluster_name
    - has(xds.cluster_name)
    - xds.node.user_agent_build_version.version.minor_number
    - xds.node.user_agent_build_version.version.patch
    - connection.uri_san_peer_certificate
    - connection.dns_san_peer_certificate
    - connection.subject_peer_certificate
  response_attributes:
    - response.code_details
    - upstream.request_attempt_count
  metadata_options:
    receiving_namespaces:
      untyped: [idemgate]
{{- end -}}
