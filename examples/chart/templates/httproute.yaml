{{- if eq .Values.idemgate.attach "envoyGateway" }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ quote .Release.Name }}
spec:
  parentRefs:
    - {{ toJson .Values.gateway }}
  rules:
    - backendRefs:
        - {name: {{ quote .Release.Name }}, port: 8080}
{{- end }}
