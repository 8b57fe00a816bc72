{{/* The bytes that Go's heap retains outside the memory budget: the cache, and a memory:// store. */}}
{{- define "idemgate-policy.retainedBytes" -}}
{{- $bytes := dig "size" "64Mi" (.Values.cache | default dict) | include "idemgate-policy.parseBytes" | int64 -}}
{{- if hasPrefix "memory:" .Values.store.url -}}
  {{- $size := regexFind "size=.*" .Values.store.url | trimPrefix "size=" | default "256Mi" -}}
  {{- $bytes = add $bytes (include "idemgate-policy.parseBytes" $size) -}}
{{- end -}}
{{- $bytes -}}
{{- end -}}

{{/* The largest maxRequestBytes among the routes. */}}
{{- define "idemgate-policy.maxRequestBytes" -}}
{{- $policy := include "idemgate-policy.policy" . | fromJson -}}
{{- $maxBytes := 0 -}}
{{- range $policy.routes -}}
  {{- $limit := .maxRequestBytes | default (dig "defaults" "maxRequestBytes" "1Mi" $policy) -}}
  {{- $maxBytes = max $maxBytes (include "idemgate-policy.parseBytes" $limit) -}}
{{- end -}}
{{- $maxBytes -}}
{{- end -}}

{{/* Prints "true" if the filter runs inside Istio's proxy. */}}
{{- define "idemgate-policy.isInIstioProxy" -}}
{{- if and (eq .Values.attach "istio") (eq (include "idemgate-policy.host" .) "module") }}true{{ end -}}
{{- end -}}

{{/* The minimum memory limit of the filter's container in MiB, by the formula in docs/settings.md. */}}
{{- define "idemgate-policy.minMemoryMiB" -}}
{{- $budget := include "idemgate-policy.parseBytes" .Values.memory | int64 -}}
{{- $retained := include "idemgate-policy.retainedBytes" . | int64 -}}
{{- $bytes := add (mul 2 $budget) $retained (mul 192 1048576) -}}
{{- $maxRequestBytes := include "idemgate-policy.maxRequestBytes" . | int64 -}}
{{- if gt $maxRequestBytes (mul 4 1048576) }}{{ $bytes = add $bytes (mul 5 $maxRequestBytes) }}{{ end -}}
{{- if include "idemgate-policy.isInIstioProxy" . -}}
  {{- /* Istio sets GOMEMLIMIT to the container's limit, so Go's heap can grow to twice its live size. */ -}}
  {{- $bytes = add $bytes $budget $retained (mul 96 1048576) -}}
{{- end -}}
{{- div (add $bytes 1048575) 1048576 -}}
{{- end -}}

{{/* The resources of the filter's container, with the minimum as the default memory limit. */}}
{{- define "idemgate-policy.resources" -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- $limits := $resources.limits | default dict -}}
{{- $_ := set $limits "memory" ($limits.memory | default (printf "%sMi" (include "idemgate-policy.minMemoryMiB" .))) -}}
{{- set $resources "limits" $limits | toYaml -}}
{{- end -}}
