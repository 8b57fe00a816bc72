{{- /* Also rendered for envoyGateway: the check Job compares against both, and `idemgate record` reads the second. */ -}}
{{- if not (include "idemgate-policy.usesController" .) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "idemgate-policy.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
data:
  policy.json: {{- include "idemgate-policy.policy" . | toYaml | indent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "idemgate-policy.name" . }}-config
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
data: {{- include "idemgate-policy.configFiles" . | nindent 2 }}
{{- end }}
