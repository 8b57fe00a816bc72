{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "idemgate.metadata" (list . "" $monitoring.podMonitor.labels) | nindent 2 }}
spec:
  namespaceSelector:
    any: true
  selector:
    matchExpressions:
      - {key: idemgate/metrics-port, operator: Exists}
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ quote $monitoring.podMonitor.interval }}
      # Istio's proxy and the gateway do not declare the filter's port, so it comes from a label.
      # Without the container's name, Prometheus merges a pod's targets into one.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_label_idemgate_metrics_port]
          regex: ([0-9.]+);([0-9]+)
          replacement: $1:$2
          targetLabel: __address__
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_label_idemgate_metrics_port]
          regex: (.*:.*);([0-9]+)
          replacement: "[$1]:$2"
          targetLabel: __address__
        - action: labeldrop
          regex: container
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "idemgate.metadata" (list . "" $monitoring.alerts.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "idemgate.metadata" (list . "-dashboard" $monitoring.dashboard.labels) | nindent 2 }}
data:
  idemgate.json: {{- .Files.Get "files/dashboard.json" | toYaml | indent 2 }}
{{- end }}
