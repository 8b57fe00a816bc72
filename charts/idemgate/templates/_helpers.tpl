{{/* The prefix of every object's name: a DNS label, short enough for a StatefulSet's suffixes. */}}
{{- define "idemgate.name" -}}
{{- $name := hasPrefix "idemgate" .Release.Name | ternary .Release.Name (printf "idemgate-%s" .Release.Name) -}}
{{- if or (gt (len $name) 44) (contains "." $name) -}}
{{- $name = printf "%s-%s" (replace "." "-" $name | trunc 35 | trimAll "-") (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end -}}

{{- define "idemgate.selectorLabels" -}}
app.kubernetes.io/name: idemgate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{/* An object's metadata. Takes (list $ NAME-SUFFIX) or (list $ NAME-SUFFIX LABELS). */}}
{{- define "idemgate.metadata" -}}
{{- $root := first . -}}
name: {{ include "idemgate.name" $root }}{{ index . 1 }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "idemgate.selectorLabels" $root | nindent 2 }}
  app.kubernetes.io/version: {{ quote $root.Chart.AppVersion }}
  app.kubernetes.io/managed-by: {{ quote $root.Release.Service }}
  {{- range slice . 2 }}{{ with . }}{{ toYaml . | nindent 2 }}{{ end }}{{ end }}
{{- end -}}

{{- define "idemgate.image" -}}
{{- $version := printf ":%s" (.Values.image.tag | default .Chart.AppVersion) -}}
{{- with .Values.image.digest }}{{ $version = printf "@%s" . }}{{ end -}}
{{- .Values.image.repository }}{{ $version -}}
{{- end -}}

{{/* The values that connect a service's idemgate-policy to this platform. */}}
{{- define "idemgate.serviceValues" -}}
{{- $url := .Values.store.url -}}
{{- if .Values.valkey.enabled -}}
  {{- $url = printf "redis://%s-valkey.%s.svc:%d" (include "idemgate.name" .) .Release.Namespace (int .Values.valkey.port) -}}
{{- end -}}
{{- $values := merge (dict "store" (dict "url" $url "secret" .Values.store.secret)) (pick .Values "image" "imagePullSecrets") -}}
{{- if .Values.envoyGateway.enabled -}}
  {{- $values = merge $values (pick .Values.envoyGateway "drainSeconds" "completionSeconds" "metricsPort") -}}
{{- end -}}
{{- toYaml $values -}}
{{- end -}}

{{/* Converts a Kubernetes memory quantity to bytes. */}}
{{- define "idemgate.parseBytes" -}}
{{- $text := toJson . | trimAll "\"" -}}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 -}}
{{- mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]*$" $text)) | int64 -}}
{{- end -}}
