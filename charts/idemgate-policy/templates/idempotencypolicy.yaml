{{- /* Prints "true" if the platform's controller sets up the proxies, so that this chart renders only an IdempotencyPolicy. */ -}}
{{- define "idemgate-policy.usesController" -}}
{{- if or (eq .Values.attach "injected") (and (eq .Values.attach "envoyGateway") (not .Values.envoyGateway.standalone)) }}true{{ end -}}
{{- end -}}

{{- define "idemgate-policy.controllerNotes" -}}
{{- if eq .Values.attach "injected" -}}
Label the service's pods with {{ include "idemgate-policy.podLabels" . }}.
{{ end -}}
This command returns once every proxy enforces the policy:

  kubectl -n {{ .Release.Namespace }} wait --for=condition=Programmed idempotencypolicy/{{ .Values.resourceName | default .Release.Name }}
{{- end -}}

{{- if include "idemgate-policy.usesController" . }}
{{- $isGateway := eq .Values.attach "envoyGateway" }}
{{- $spec := omit (include "idemgate-policy.policy" . | fromJson) "apiVersion" }}
{{- if not $spec.routes }}{{ fail "policy has no routes: give the policy document as the value `policy`" }}{{ end }}
{{- $_ := set $spec "namespace" (.Values.namespace | default (printf "%s.%s.%s" .Release.Namespace .Release.Name (ternary "gateway" "service" $isGateway))) }}
{{- $targetRefs := list }}
{{- if $isGateway }}
  {{- include "idemgate-policy.validate.envoyGateway" . }}
  {{- range .Values.envoyGateway.targetRefs }}{{ $targetRefs = append $targetRefs (dict "kind" (.kind | default "HTTPRoute") "name" .name) }}{{ end }}
{{- else }}
  {{- range .Values.injected.targetRefs | default (list (dict "name" .Release.Name)) }}{{ $targetRefs = append $targetRefs (dict "kind" "Service" "name" .name) }}{{ end }}
  {{- $_ = set $spec "port" (int .Values.service.port) }}
  {{- $_ = set $spec "protocol" .Values.service.protocol }}
  {{- $_ = set $spec "drainSeconds" (int .Values.drainSeconds) }}
  {{- $_ = set $spec "completionSeconds" (int .Values.completionSeconds) }}
{{- end }}
{{- $_ = set $spec "targetRefs" $targetRefs }}
apiVersion: idemgate.io/v1alpha1
kind: IdempotencyPolicy
metadata:
  name: {{ .Values.resourceName | default .Release.Name | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
  annotations:
    {{- /* If this release ran without the controller, the webhook compares the policy with its objects and its Secret. */}}
    idemgate.io/replaces: {{ include "idemgate-policy.name" . | quote }}
    {{- with .Values.store.secret }}{{ if .name }}
    idemgate.io/previous-secret: {{ printf "%s/%s" .name .sealKey | quote }}
    {{- end }}{{ end }}
    {{- if .Values.check.allowForgettingKeys }}
    idemgate.io/allow-forgetting-keys: "true"
    {{- end }}
spec: {{ toJson $spec }}
{{- end }}
