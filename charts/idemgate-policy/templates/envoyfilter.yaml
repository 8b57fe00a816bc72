{{- /*
One EnvoyFilter for each host that this Istio version supports. Each selects only the pods that
were rendered for that host, so no proxy is configured with a module or a server that its pod
lacks, and old pods stay guarded while a change of host rolls out.
*/ -}}
{{- if eq .Values.attach "istio" }}
{{- include "idemgate-policy.validate" . }}
{{- $name := include "idemgate-policy.name" . }}
{{- range $host := include "idemgate-policy.isIstioAtLeast" (list . 31) | empty | ternary (list "extproc") (list "module" "extproc") }}
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: {{ $name }}-{{ $host }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" $ | nindent 4 }}
spec:
  # Istio applies patches in ascending priority. The maximum makes this the last insertion before
  # the router, so a filter from another EnvoyFilter, such as JWT, runs before idemgate.
  priority: 2147483647
  workloadSelector:
    labels:
      idemgate/{{ $host }}: {{ quote $name }}
      {{- with $.Values.istio.workloadSelector }}{{ toYaml . | nindent 6 }}{{ end }}
  configPatches:
    {{- if eq $host "extproc" }}
    - applyTo: LISTENER
      match:
        context: SIDECAR_INBOUND
        listener:
          name: virtualInbound
      patch:
        operation: MERGE
        value:
          per_connection_buffer_limit_bytes: {{ include "idemgate-policy.istio.bufferBytes" $ }}
    - applyTo: CLUSTER
      match:
        context: SIDECAR_INBOUND
      patch:
        operation: ADD
        value: {{- include "idemgate-policy.istio.extProcCluster" $ | nindent 10 }}
    {{- end }}
    {{- if ne $.Values.service.protocol "http1" }}
    - applyTo: CLUSTER
      match:
        context: SIDECAR_INBOUND
        cluster:
          portNumber: {{ int $.Values.service.port }}
      patch:
        operation: MERGE
        value:
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              {{- include "idemgate-policy.serviceProtocol" (list $ dict) | nindent 14 }}
    {{- end }}
    - applyTo: HTTP_FILTER
      match:
        context: SIDECAR_INBOUND
        listener:
          portNumber: {{ int $.Values.service.port }}
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value: {{- include (ternary "idemgate-policy.moduleFilter" "idemgate-policy.istio.extProcFilter" (eq $host "module")) $ | nindent 10 }}
{{- end }}
{{- end }}
