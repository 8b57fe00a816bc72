{{- if and (eq .Values.attach "envoyGateway") .Values.envoyGateway.standalone }}
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyExtensionPolicy
metadata:
  name: {{ include "idemgate-policy.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
spec:
  targetRefs:
    {{- range .Values.envoyGateway.targetRefs }}
    - {{ merge (dict "group" "gateway.networking.k8s.io" "kind" "HTTPRoute") . | toJson }}
    {{- end }}
  {{- with .Values.envoyGateway.mergeType }}
  mergeType: {{ . }}
  {{- end }}
  dynamicModule:
    - name: idemgate
      filterName: idemgate
      config: {{- include "idemgate-policy.settings" . | fromJson | toYaml | nindent 8 }}
{{- end }}
