apiVersion: v1
kind: ConfigMap
metadata: {{- include "idemgate.metadata" (list . "-service-values") | nindent 2 }}
data:
  values.yaml: | {{- include "idemgate.serviceValues" . | nindent 4 }}
