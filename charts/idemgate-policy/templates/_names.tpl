{{/* The prefix of every object's name, short enough for a suffix. A truncated name ends in a hash, to stay unique. */}}
{{- define "idemgate-policy.name" -}}
{{- $name := printf "%s-%s" .Release.Name .Chart.Name | lower | replace "_" "-" -}}
{{- if gt (len $name) 52 -}}
{{- $name = printf "%s-%s" (trunc 43 $name | trimAll "-.") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "idemgate-policy.labels" -}}
app.kubernetes.io/name: idemgate-policy
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end -}}

{{- define "idemgate-policy.image" -}}
{{- with .Values.image -}}
{{- if .digest }}{{ .repository }}@{{ .digest }}{{ else }}{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* Prints "true" if istio.version is at least 1.MINOR. Takes (list $ MINOR). */}}
{{- define "idemgate-policy.isIstioAtLeast" -}}
{{- $version := semver (first .).Values.istio.version -}}
{{- if or (gt $version.Major 1) (ge $version.Minor (last . | int64)) }}true{{ end -}}
{{- end -}}

{{/* Prints the filter's host: module or extProc. */}}
{{- define "idemgate-policy.host" -}}
{{- if ne .Values.attach "istio" -}}
module
{{- else if ne .Values.istio.host "auto" -}}
{{ .Values.istio.host }}
{{- else if include "idemgate-policy.isIstioAtLeast" (list . 31) -}}
module
{{- else -}}
extProc
{{- end -}}
{{- end -}}
