{{/*
The policy and the settings. Both are rendered as JSON, which quotes every string
and writes integers without an exponent.
*/}}

{{/* Removes nulls from a map, in place, and restores each unquoted `off`, which YAML 1.1 parses as false. */}}
{{- define "idemgate-policy.normalize" -}}
{{- $map := . -}}
{{- range $key, $value := $map -}}
  {{- if kindIs "invalid" $value -}}
    {{- $_ := unset $map $key -}}
  {{- else if kindIs "map" $value -}}
    {{- include "idemgate-policy.normalize" $value -}}
  {{- else if and (kindIs "bool" $value) (not $value) (has $key (list "mode" "candidate" "duplicateWindow" "overrideMode")) -}}
    {{- $_ := set $map $key "off" -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* The policy, with overrideMode applied. */}}
{{- define "idemgate-policy.policy" -}}
{{- $values := pick .Values "policy" "overrideMode" | toJson | fromJson -}}
{{- include "idemgate-policy.normalize" $values -}}
{{- $policy := $values.policy | default dict -}}
{{- with $override := $values.overrideMode -}}
  {{- range $route := $policy.routes -}}
    {{- if ne ($route.mode | default (dig "defaults" "mode" "enforce" $policy)) "off" -}}
      {{- $_ := set $route "mode" $override -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toPrettyJson $policy -}}
{{- end -}}

{{- define "idemgate-policy.store" -}}
{{- $store := omit .Values.store "secret" | deepCopy -}}
{{- $secret := .Values.store.secret -}}
{{- if $secret.name -}}
  {{- range $setting, $key := dict "passwordFile" $secret.passwordKey "secretsFile" $secret.sealKey "caFile" $secret.caKey -}}
    {{- /* memory:// rejects the settings of a connection. */ -}}
    {{- if and $key (or (eq $setting "secretsFile") (not (hasPrefix "memory:" $store.url))) }}{{ $_ := set $store $setting (printf "/etc/idemgate/secret/%s" $key) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- toJson $store -}}
{{- end -}}

{{- define "idemgate-policy.settings" -}}
{{- include "idemgate-policy.validate" . -}}
{{- $isGateway := eq .Values.attach "envoyGateway" -}}
{{- $settings := dict
  "namespace" (.Values.namespace | default (printf "%s.%s.%s" .Release.Namespace .Release.Name (ternary "gateway" "service" $isGateway)))
  "store" (include "idemgate-policy.store" . | fromJson)
  "admin" (printf ":%d" (int .Values.metricsPort))
-}}
{{- with .Values.memory }}{{ $_ := set $settings "memory" . }}{{ end -}}
{{- with .Values.cache }}{{ $_ := set $settings "cache" (deepCopy .) }}{{ end -}}
{{- if $isGateway -}}
  {{- $_ := set $settings "policies" (list (include "idemgate-policy.policy" . | fromJson)) -}}
{{- else -}}
  {{- $_ := set $settings "policies" "/etc/idemgate/policy" -}}
  {{- $port := int .Values.service.port -}}
  {{- $cluster := eq .Values.attach "istio" | ternary (printf "inbound|%d||" $port) "service" -}}
  {{- $relay := dict "service" (printf "http://127.0.0.1:%d" $port) "cluster" $cluster -}}
  {{- if eq .Values.service.protocol "http2" }}{{ $_ := set $relay "protocol" "http2" }}{{ end -}}
  {{- $_ := set $settings "relay" $relay -}}
{{- end -}}
{{- include "idemgate-policy.normalize" $settings -}}
{{- toPrettyJson $settings -}}
{{- end -}}

{{/* Converts a size such as 1Mi to bytes. */}}
{{- define "idemgate-policy.parseBytes" -}}
{{- $text := toJson . | trimAll "\"" | trimSuffix "B" -}}
{{- $units := dict "" 1 "k" 1e3 "K" 1e3 "M" 1e6 "G" 1e9 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "T" 1e12 "Ti" 1099511627776 -}}
{{- mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text)) | int64 -}}
{{- end -}}

{{/* Converts a duration such as 1m30s to seconds, rounding up. Helm parses durations only as date offsets, and has no unit for days. */}}
{{- define "idemgate-policy.parseSeconds" -}}
{{- $days := regexFind "^[0-9]+d" . -}}
{{- $epoch := toDate "2006-01-02T15:04:05Z07:00" "1970-01-01T00:00:00.999999999Z" -}}
{{- add (trimSuffix "d" $days | atoi | mul 86400) ($epoch | mustDateModify (trimPrefix $days . | default "0s") | unixEpoch) -}}
{{- end -}}
