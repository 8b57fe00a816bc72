{{/* The module's entry in an Envoy filter chain. */}}
{{- define "idemgate-policy.moduleFilter" -}}
name: idemgate
typed_config:
  "@type": type.googleapis.com/envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter
  dynamic_module_config:
    module:
      local:
        filename: /opt/idemgate/libidemgate.so
    do_not_close: true
  filter_name: idemgate
  filter_config:
    "@type": type.googleapis.com/google.protobuf.StringValue
    value: |- {{- include "idemgate-policy.settings" . | nindent 6 }}
{{- end -}}

{{/* A cluster with one loopback endpoint. Takes (list NAME PORT). */}}
{{- define "idemgate-policy.localCluster" -}}
name: {{ first . }}
connect_timeout: 5s
load_assignment:
  cluster_name: {{ first . }}
  endpoints:
    - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: {{ last . | int }}}
circuit_breakers:
  thresholds:
    - {max_connections: 100000, max_pending_requests: 100000, max_requests: 100000}
{{- end -}}

{{/* The protocol between Envoy and the service, as fields of HttpProtocolOptions. Takes (list $ HTTP2-OPTIONS). */}}
{{- define "idemgate-policy.serviceProtocol" -}}
{{- $protocol := (first .).Values.service.protocol -}}
{{ eq $protocol "client" | ternary "use_downstream_protocol_config" "explicit_http_config" }}:
  {{- if ne $protocol "http2" }}
  http_protocol_options: {enable_trailers: true}
  {{- end }}
  {{- if ne $protocol "http1" }}
  http2_protocol_options: {{ last . | toJson }}
  {{- end }}
{{- end -}}

{{/* The filter reserves a stream's buffer limit for each streamed response, so the sidecar's buffers are small. */}}
{{- define "idemgate-policy.sidecar.bootstrap" -}}
{{- $sidecar := .Values.sidecar -}}
admin:
  address:
    socket_address: {address: 127.0.0.1, port_value: {{ int $sidecar.adminPort }}}
  ignore_global_conn_limit: true
overload_manager: {{- include "idemgate-policy.sidecar.overloadManager" . | nindent 2 }}
static_resources:
  listeners:
    - name: service
      address:
        socket_address:
          address: {{ quote $sidecar.address }}
          port_value: {{ int $sidecar.port }}
          ipv4_compat: {{ eq $sidecar.address "::" }}
      per_connection_buffer_limit_bytes: 32768
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config: {{- include "idemgate-policy.sidecar.manager" . | nindent 16 }}
  clusters:
    - {{- include "idemgate-policy.localCluster" (list "service" .Values.service.port) | nindent 6 }}
      per_connection_buffer_limit_bytes: 32768
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          # Envoy closes idle connections first: a request that races with the upstream's close has an unknown outcome.
          common_http_protocol_options: {idle_timeout: 1s}
          {{- include "idemgate-policy.serviceProtocol" (list . (dict "initial_stream_window_size" 65536)) | nindent 10 }}
    {{- range $sidecar.clusters }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}

{{/*
Limits Envoy's own heap and connections. The injected resource is the file that `idemgate-pod begin-drain`
sets to 1: Envoy then closes idle connections, which a listener drain leaves open.
*/}}
{{- define "idemgate-policy.sidecar.overloadManager" -}}
refresh_interval: 0.25s
resource_monitors:
  - name: envoy.resource_monitors.fixed_heap
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
      max_heap_size_bytes: {{ include "idemgate-policy.parseBytes" .Values.memory | add (mul 64 1048576) }}
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: {{ int .Values.sidecar.maxConnections }}
  - name: envoy.resource_monitors.injected_resource
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.injected_resource.v3.InjectedResourceConfig
      filename: /etc/idemgate/drain/pressure
actions:
  - name: envoy.overload_actions.shrink_heap
    triggers:
      - {name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.85}}
  - name: envoy.overload_actions.stop_accepting_requests
    triggers:
      - {name: envoy.resource_monitors.fixed_heap, threshold: {value: 0.95}}
  - name: envoy.overload_actions.disable_http_keepalive
    triggers:
      - {name: envoy.resource_monitors.injected_resource, threshold: {value: 1}}
  - name: envoy.overload_actions.reduce_timeouts
    triggers:
      - {name: envoy.resource_monitors.injected_resource, threshold: {value: 1}}
    typed_config:
      "@type": type.googleapis.com/envoy.config.overload.v3.ScaleTimersOverloadActionConfig
      timer_scale_factors:
        # A new connection has this long to send its first request.
        - {timer: HTTP_DOWNSTREAM_CONNECTION_IDLE, min_timeout: 1s}
{{- end -}}

{{- define "idemgate-policy.sidecar.manager" -}}
"@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
stat_prefix: service
http_protocol_options: {enable_trailers: true}
http2_protocol_options: {initial_stream_window_size: 65536}
drain_timeout: 1s
stream_idle_timeout: {{ max 300 (int .Values.drainSeconds) }}s
{{- if .Values.sidecar.accessLog }}
access_log:
  - name: envoy.access_loggers.stdout
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog
      log_format:
        text_format_source:
          inline_string: "%START_TIME% %REQ(:METHOD)% %PATH(NQ:PATH)% %RESPONSE_CODE% %RESPONSE_FLAGS% %DURATION%ms request_fingerprint=%DYNAMIC_METADATA(idemgate:fingerprint)% outcome=%DYNAMIC_METADATA(idemgate:outcome)%\n"
{{- end }}
route_config:
  virtual_hosts:
    - name: service
      domains: ["*"]
      routes:
        - match: {prefix: /}
          route: {cluster: service, timeout: 0s}
http_filters:
  {{- range .Values.sidecar.filters }}
  - {{ toJson . }}
  {{- end }}
  - {{- include "idemgate-policy.moduleFilter" . | nindent 4 }}
  - name: envoy.filters.http.router
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
{{- end -}}

{{- define "idemgate-policy.sidecar.container" -}}
{{- $sidecar := .Values.sidecar -}}
image: {{ quote $sidecar.image }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
command: [envoy]
args:
  - --config-path
  - /etc/idemgate/config/envoy.yaml
  - --concurrency
  - {{ int $sidecar.concurrency | quote }}
  - --disable-hot-restart
ports:
  - {name: idemgate, containerPort: {{ int $sidecar.port }}}
  - {name: idemgate-admin, containerPort: {{ int .Values.metricsPort }}}
readinessProbe:
  tcpSocket: {port: {{ int $sidecar.port }}}
  periodSeconds: 2
{{- end -}}
